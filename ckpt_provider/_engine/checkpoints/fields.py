"""The arguments of the checkpoint commands and operators. Those of garbage collection are in retention/fields.py."""

from typing import Any, Literal

from ckpt_provider._engine.config.fields import Fields, argument
from ckpt_provider._engine.config.parsing import FreeText
from ckpt_provider._engine.storage.fields import Location, S3Uri


class RunFields(Fields):
    path: str
    """The folder on the cluster in which the trainer saves its checkpoints."""
    layout: Any = argument("auto", metavar="NAME")
    """How the trainer names and finishes its checkpoints: ``auto``, ``any``, a layout's name such as ``hf``, or a
    pattern such as ``model_{step}.pt``. See docs/layouts.md."""


class LatestFields(RunFields):
    path: str
    """The folder on the cluster in which the trainer saves, or a file pattern such as ``run/model_{step}.pt``."""
    start_fresh: bool = False
    """Start from step 0 if the folder holds no checkpoint. A folder with only broken checkpoints is still an error."""
    fallback_path: str | None = None
    """The path to load when starting from step 0, such as pretrained weights. It implies ``start_fresh``."""
    order: Literal["step", "time"] | None = None
    """Whether the highest ``step`` or the latest ``time`` counts, if they are different checkpoints. By default the
    trainer's pointer file decides, and without one it is an error."""


class SyncFields(RunFields):
    path: str
    """The folder or file on the cluster whose copy is verified."""
    s3_uri: Location = ""
    """Where its copy is, such as ``s3://bucket/run/step-100``. It may also be a path on the cluster."""
    archive_root: Location = ""
    """The folder or ``s3://`` URI that holds a training run's copies. Short for ``s3_uri`` with ``each_checkpoint``."""
    archive_every: int | None = argument(None, ge=1)
    """Of a training run's checkpoints, verify only those whose step is a multiple of this number."""
    each_checkpoint: bool = False
    """Take the path for a training run's folder. ``s3_uri`` must then hold each complete checkpoint, by its name."""
    check_finished: bool = True
    """Whether a checkpoint that looks unfinished counts as unproven. Turn it off to compare its files anyway."""
    state_dir: str | None = argument(None, metavar="DIR")
    """The folder for ``.ckpt/``, which caches the checksums. By default it is the one that holds the checkpoints."""


class TransferFields(Fields):
    tool: Literal["auto", "s5cmd", "rclone", "aws"] = "auto"
    """The program that copies to and from S3: ``s5cmd``, ``rclone`` or ``aws``. ``auto`` takes the first that the
    cluster has. An archive that is a folder needs none."""
    run_on: Literal["auto", "slurm", "login"] = "auto"
    """Where the copying runs: in a ``slurm`` job or on the ``login`` node. ``auto`` uses Slurm if it is there."""
    options: Any = argument(None, metavar="NAME[=VALUE]")
    """Options of sbatch for the job that copies."""
    env: Any = argument(None, metavar="NAME=VALUE")
    """Environment variables for that program, such as ``AWS_PROFILE``. It uses the cluster's own credentials."""
    endpoint_url: str | None = argument(None, metavar="URL")
    """The address of S3 as the cluster sees it. By default it is the address at which copies are verified."""
    rclone_remote: str | None = argument(None, metavar="NAME")
    """A remote of the cluster's rclone.conf, to use in place of its AWS credentials."""


class UploadFields(TransferFields, RunFields):
    archive_root: Location = ""
    """A folder on the cluster, or an ``s3://`` URI. A checkpoint goes to ``<root>/<its name>``, or under
    ``<root>/resaved/`` if that place is taken."""
    archive_every: int | None = argument(None, ge=1)
    """Copy only the checkpoints whose step is a multiple of this number, unless ``checkpoint`` names another."""
    s3_root: S3Uri | None = None
    """Another name for an ``archive_root`` in S3."""
    checkpoint: str | None = None
    """Upload only this checkpoint, given by its name or step."""
    max_running: int = argument(2, ge=1)
    """The most uploads of this training run that go on at once."""
    max_attempts: int = argument(3, ge=1)
    """How many times a checkpoint's upload may be tried before it is reported as failed."""
    share_s3_root: bool = False
    """Upload although another training run has used this archive, as when this one continues it."""


class EvalFields(RunFields):
    every: Any = argument("all", metavar="all|latest|N")
    """Which checkpoints are evaluated: ``all``, the ``latest``, or those whose step is a multiple of a number."""
    checkpoint: str | None = None
    """Evaluate only this checkpoint, given by its name or step, even if its eval has failed before."""
    results_dir: str | None = argument(None, metavar="DIR")
    """The folder in which each job gets a folder of its own. By default it is ``.ckpt/evals`` in ``path``."""
    max_running: int = argument(4, ge=1)
    """The most eval jobs of this training run that are queued or running at once."""
    max_attempts: int = argument(3, ge=1)
    """How many times an eval may be tried. A try that ends in preemption or a node failure does not count."""
    retry_failed: bool = False
    """Run again the evals that have failed for good, or whose metrics could not be read."""


class RestoreFields(TransferFields, RunFields):
    checkpoint: str
    """The checkpoint's name or step."""
    note: FreeText = ""
    """The reason for this action. Plans show it, and the audit log keeps it."""
    by: FreeText = ""
    """Who asks for this action. Plans show it, and the audit log keeps it."""
    archive_root: Location = ""
    """The folder or ``s3://`` URI to restore from, if no copy is on record."""
    s3_root: S3Uri | None = None
    """Another name for an ``archive_root`` in S3."""
    save: str | None = argument(None, metavar="ID")
    """Which save to restore, if the step was saved more than once. By default it is the last one's fullest copy."""
    as_is: bool = False
    """Restore what the archive holds, even if that differs from what was proven."""
