"""``ckpt pin``, ``unpin``, ``release``, ``restore`` and ``accept-loss``."""

import dataclasses
from typing import Any

from ckpt_provider._cli.aws import Aws
from ckpt_provider._cli.checkpoint_options import Download, Name, Note, PollInterval, Proving, Run, Source
from ckpt_provider._cli.cluster import Cluster
from ckpt_provider._cli.output import Output, Terse

_DONE = {
    "pin": "{checkpoint} in {path} is pinned.",
    "unpin": "{checkpoint} in {path} is not pinned.",
    "release": "{checkpoint} in {path} is released. A pin, or a job that runs, still holds it.",
    "restore": "{checkpoint} is in {path}, from {source}. It is pinned until `ckpt unpin`.",
}


async def pin(run: Run, checkpoint: Name, note: Note = None, *, cluster: Cluster, output: Output) -> None:
    """Keep a checkpoint, whatever any policy says."""
    await _act("pin", cluster, output, run, checkpoint=checkpoint, note=note)


async def unpin(run: Run, checkpoint: Name, note: Note = None, *, cluster: Cluster, output: Output) -> None:
    """Leave a pinned checkpoint to the policy again."""
    await _act("unpin", cluster, output, run, checkpoint=checkpoint, note=note)


async def release(run: Run, checkpoint: Name, note: Note = None, *, cluster: Cluster, output: Output) -> None:
    """Forget a checkpoint's failed and waiting evals and uploads."""
    await _act("release", cluster, output, run, checkpoint=checkpoint, note=note)


async def restore(
    run: Run,
    checkpoint: Name,
    note: Note = None,
    *,
    source: Source,
    download: Download,
    proving: Proving,
    poll_interval: PollInterval = 15,
    aws: Aws,
    cluster: Cluster,
    output: Output,
) -> None:
    """
    Bring a checkpoint back from the trash or S3, and pin it.

    Ctrl-C leaves a download running. The same command, or the checkpoint_admin DAG, finishes the restore.
    """
    if aws.profile and not cluster.ssh:  # the tool reads the same ~/.aws as we do
        download = dataclasses.replace(download, env=[f"AWS_PROFILE={aws.profile}", *(download.env or ())])
    groups = run, source, download, proving
    await _act("restore", cluster, output, *groups, aws=aws, pause=poll_interval, checkpoint=checkpoint, note=note)


async def accept_loss(run: Run, note: Note = None, *, cluster: Cluster, output: Output) -> None:
    """
    Let gc delete again after a run's catalog has gone.

    Pin what must stay first: the pins were in the catalog. Those that the audit log still shows are put back.
    """
    await _act("accept_loss", cluster, output, run, note=note)


def _outcome(action: str, result: dict[str, Any]) -> str:
    if action != "accept_loss":
        return _DONE[action].format_map(result)
    if not result["was_lost"]:
        return f"The catalog of {result['path']} was not lost, so nothing has changed."
    return f"Collections may delete in {result['path']} again. Pinned: {', '.join(result['pins']) or 'nothing'}."


async def _act(
    action: str, cluster: Cluster, output: Output, *groups: Any, aws: Aws | None = None, pause: float = 1, **more: Any
) -> None:
    from ckpt_provider._cli import checkpoint_request, loop
    from ckpt_provider._engine.checkpoints.stages.admin import Admin, AdminRequest
    from ckpt_provider._engine.checkpoints.stages.base import StageState

    request = checkpoint_request.read(AdminRequest, cluster, *groups, action=action, by=loop.user(), **more)
    memory = StageState(caller=loop.caller(), poll_interval=loop.interval(pause))
    async with (aws or Aws()).reach(cluster) as reach:
        work = Admin(reach, memory, output if action == "restore" else Terse())
        with loop.if_stopped(work, "The download goes on. Run this again to finish the restore."):
            result = await loop.drive(work, lambda: work.step(request))
    output.result(result, lambda *_: output.line(_outcome(action, result)))
