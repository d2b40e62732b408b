"""The options of the checkpoint commands. They have the names and the defaults of the operators' arguments."""

from dataclasses import dataclass
from typing import Annotated

from typer import Argument, Option

Layout = Annotated[str, Option(metavar="NAME", help="A trainer's layout, such as hf, or a pattern: model_{step}.pt.")]
Name = Annotated[str, Argument(metavar="CHECKPOINT", help="Its name or step.")]
Note = Annotated[str | None, Option(metavar="TEXT", help="Why, for the plans and the audit log.")]
Exclude = Annotated[
    list[str] | None, Option(metavar="GLOB", help="Files or folders that need not be in S3. May be repeated.")
]
PollInterval = Annotated[float, Option(metavar="SECONDS", help="The longest pause between polls.")]


@dataclass(frozen=True)
class Run:
    path: Annotated[str, Argument(metavar="PATH", help="The folder that the trainer saves its checkpoints in.")]
    layout: Layout = "auto"


@dataclass(frozen=True)
class Keeping:
    keep_last: Annotated[int, Option(metavar="N", help="Keep this many of the newest complete checkpoints.")] = 2
    keep_steps: Annotated[
        list[str] | None, Option(metavar="RANGES", help="Keep these steps, such as 45,90,100-200. May be repeated.")
    ] = None
    keep_every: Annotated[int | None, Option(metavar="N", help="Keep the steps that are a multiple of this.")] = None
    keep_best: Annotated[
        list[str] | None, Option(metavar="RULE", help="Keep the best by one metric, such as eval_loss:min:3.")
    ] = None
    keep_within: Annotated[
        str | None, Option(metavar="DURATION", help="Keep what was saved within this long of the newest, such as 36h.")
    ] = None


@dataclass(frozen=True)
class DeleteConditions:
    require_markers: Annotated[
        list[str] | None, Option(metavar="FILE", help="What a checkpoint must hold before it goes. May be repeated.")
    ] = None
    require_evals: Annotated[
        list[str] | None,
        Option(metavar="NAME[=EVERY]", help="An eval that must have run, on multiples of EVERY. May be repeated."),
    ] = None
    skip_evals: Annotated[
        bool,
        Option("--skip-evals", "--skip-evals-check", help="Wait for no evals: m4's, the required or the failed."),
    ] = False
    s3_root: Annotated[
        str | None, Option(metavar="URI", help="Delete only what is proven to be in URI/<checkpoint name>.")
    ] = None
    trust_upload_marker: Annotated[
        bool, Option("--trust-upload-marker", help="For m4, take finished-upload-checkpoint in place of that proof.")
    ] = False
    exclude: Exclude = None


@dataclass(frozen=True)
class Deleting:
    delete: Annotated[bool, Option("--delete", help="Carry the plan out. Without this, nothing is deleted.")] = False
    undo_window: Annotated[
        str, Option(metavar="DURATION", help="How long what is deleted stays in the trash, where it still takes room.")
    ] = "0"
    max_deletions: Annotated[int | None, Option(metavar="N", help="The most checkpoints to delete.")] = None
    remove_incomplete_after: Annotated[
        str | None, Option(metavar="DURATION", help="Also delete broken saves this old, if a good one came later.")
    ] = None
    warn_free_percent: Annotated[
        float, Option(metavar="PERCENT", help="Warn when less than this of the disk's bytes or inodes is free.")
    ] = 5
    warn_blocked_after: Annotated[
        str, Option(metavar="DURATION", help="Warn when a checkpoint that was saved this long ago is blocked.")
    ] = "24h"


@dataclass(frozen=True)
class Proving:
    proof: Annotated[str, Option(metavar="content|size", help="What must be the same in S3.")] = "content"
    hash_threads: Annotated[int, Option(metavar="N", help="The most threads that hash at once.")] = 4
    hash_on_login: Annotated[
        str, Option(metavar="SIZE", help="More unhashed bytes than this are hashed in a Slurm job, if there is Slurm.")
    ] = "16G"
    hash_options: Annotated[
        list[str] | None, Option(metavar="NAME[=VALUE]", help="An option of sbatch for that job. May be repeated.")
    ] = None
    hash_wait: Annotated[
        str, Option(metavar="DURATION", help="How long one look waits for hashing on the login node, which goes on.")
    ] = "30s"


@dataclass(frozen=True)
class Resuming:
    start_fresh: Annotated[bool, Option("--start-fresh", help="A folder with no checkpoint means step 0.")] = False
    fallback_path: Annotated[
        str | None, Option(metavar="TEXT", help="The path to give then, such as pretrained weights. It implies that.")
    ] = None
    order: Annotated[
        str | None, Option(metavar="step|time", help="Which counts if the two disagree. By default the pointer.")
    ] = None


@dataclass(frozen=True)
class Source:
    s3_root: Annotated[str | None, Option(metavar="URI", help="Where to restore from, if no copy is on record.")] = None
    save: Annotated[
        str | None, Option(metavar="ID", help="Which save, if the step was saved more than once. By default the last.")
    ] = None
    as_is: Annotated[bool, Option("--as-is", help="Restore what S3 holds, even if that is not what was proven.")] = (
        False
    )


@dataclass(frozen=True)
class Download:
    tool: Annotated[str, Option(metavar="s5cmd|rclone|aws", help="What downloads. auto takes the first there.")] = (
        "auto"
    )
    run_on: Annotated[str, Option(metavar="slurm|login", help="Where. auto is Slurm, if there is Slurm.")] = "auto"
    options: Annotated[
        list[str] | None, Option(metavar="NAME[=VALUE]", help="An option of sbatch for the download. May be repeated.")
    ] = None
    env: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="A variable for the tool. May be repeated.")] = (
        None
    )
    cluster_endpoint_url: Annotated[
        str | None, Option(metavar="URL", help="S3's address as the cluster sees it. By default the same as here.")
    ] = None
    rclone_remote: Annotated[
        str | None, Option(metavar="NAME", help="A remote of the cluster's rclone.conf, in place of AWS credentials.")
    ] = None
