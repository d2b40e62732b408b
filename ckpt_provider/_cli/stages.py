"""``ckpt upload`` and ``ckpt eval``."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ckpt_provider._cli.aws import Aws
from ckpt_provider._cli.cluster import Cluster
from ckpt_provider._cli.exit_codes import Exit
from ckpt_provider._cli.options import Config, Given, OptionsOf, PathOrRun, PollInterval, ProofOptions, refuse_blanks
from ckpt_provider._cli.output import Output
from ckpt_provider._engine.checkpoints.fields import EvalFields, UploadFields
from ckpt_provider._engine.config.fields import argument
from ckpt_provider._engine.slurm.fields import ScriptFields
from ckpt_provider.errors import InputError

if TYPE_CHECKING:
    from ckpt_provider._cli.each_run import EachRun

_STYLES = {"proven": "green", "done": "green", "failed": "red"}
_PATHS = ("script_path", "workdir")


class _UploadFields(PathOrRun, UploadFields):
    endpoint_url: str | None = argument(None, alias="cluster_endpoint_url", metavar="URL")


class _EvalFields(PathOrRun, EvalFields):
    evals: Any = argument(None, metavar="JSON")
    """Several evals by name, each with the keys that it has in checkpoints.yaml."""
    name: str | None = argument(None, metavar="NAME")
    """The name of the one eval whose script the other options give."""


async def upload(
    context: typer.Context,
    target: Annotated[Given, OptionsOf(_UploadFields)],
    proof: ProofOptions,
    *,
    config: Config = None,
    poll_interval: PollInterval = 30,
    aws: Aws,
    cluster: Cluster,
    output: Output,
) -> Exit:
    """
    Copy each complete checkpoint that has no proven copy, and wait until the copies are proven.

    Ctrl-C leaves the jobs running. The same command, or the checkpoint_lifecycle DAG, goes on from there.
    """
    from ckpt_provider._engine.checkpoints.stages.uploads import UploadRequest, Uploads

    each_run = _waiting("upload", UploadRequest, Uploads, _show_uploads, poll_interval, aws, cluster, output)
    return await each_run.run(context, config, target | proof)


async def eval(
    context: typer.Context,
    target: Annotated[Given, OptionsOf(_EvalFields)],
    script: Annotated[Given, OptionsOf(ScriptFields)],
    *,
    config: Config = None,
    poll_interval: PollInterval = 30,
    cluster: Cluster,
    output: Output,
) -> Exit:
    """
    Run evals on each complete checkpoint that has not had them, and wait until they have ended.

    Ctrl-C leaves the jobs running. The same command, or the checkpoint_lifecycle DAG, goes on from there.
    """
    from ckpt_provider._cli import requests
    from ckpt_provider._engine.checkpoints.stages.evals import Eval, EvalRequest, Evals

    name = target.pop("name")
    has_script = any(script[each] is not None for each in ("script_path", "local_script", "command"))
    if [config is not None, target["evals"] is not None, has_script].count(True) != 1 or has_script != bool(name):
        raise InputError("give one of --config, --evals, or --name with --script-path, --local-script or --command")
    if has_script:
        for each in _PATHS:
            refuse_blanks(each, script[each])
        target["evals"] = {name: requests.read(Eval, script | {"workdir": cluster.path(script["workdir"] or "")})}
    elif stray := [each for each in script if getattr(context.get_parameter_source(each), "name", "") != "DEFAULT"]:
        raise InputError(f"--{stray[0].replace('_', '-')} goes with --name; give it as a key of each eval")
    target["forget_other_evals"] = config is not None  # only the file lists all of a training run's evals
    each_run = _waiting("eval", EvalRequest, Evals, _show_evals, poll_interval, Aws(), cluster, output)
    return await each_run.run(context, config, target)


def _waiting(
    role: Any, kind: Any, stage_type: Any, show: Any, seconds: float, aws: Aws, cluster: Cluster, output: Output
) -> "EachRun[Any]":
    from ckpt_provider._cli import loop
    from ckpt_provider._cli.each_run import EachRun
    from ckpt_provider._engine.checkpoints.stages.base import StageState

    interval = loop.interval(seconds)

    async def work(clients: Any, request: Any, log: Output) -> Any:
        if aws.profile and not cluster.ssh:  # the transfer tool reads the same ~/.aws as we do
            request.env = {"AWS_PROFILE": aws.profile} | request.env
        stage = stage_type(clients, StageState(caller=loop.caller(), poll_interval=interval), log)

        async def step() -> Any:  # a step scans the folder, so it waits until a job has ended
            return await stage.step(request) if not stage.memory.under_way or await stage.watch() else None

        with loop.if_stopped(stage, "The jobs go on. Run this again to record them and start the rest."):
            return await loop.drive(stage, step)

    return EachRun(role, kind, work, show, aws, cluster, output)


def _show_uploads(output: Output, report: Any) -> None:
    rows = [
        (name, (state, _STYLES.get(state, "yellow")), text)
        for state in ("proven", "pending", "failed")
        for name, text in report[state].items()
    ]
    output.table(("Name", "State", "Place or reason"), rows)


def _show_evals(output: Output, report: Any) -> None:
    def outcome(job: Mapping[str, Any]) -> str:
        return ", ".join(f"{key} {value}" for key, value in list(job["metrics"].items())[:10]) or job["detail"]

    rows = [
        (job["checkpoint"], job["name"], (job["state"], _STYLES.get(job["state"], "yellow")), outcome(job))
        for job in report["evals"]
    ]
    output.table(("Name", "Eval", "State", "Metrics or reason"), rows)
