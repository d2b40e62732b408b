"""``ckpt pin``, ``unpin``, ``release``, ``restore`` and ``accept-loss``."""

from collections.abc import Mapping
from typing import Annotated, Any

from ckpt_provider._cli.aws import Aws
from ckpt_provider._cli.cluster import Cluster
from ckpt_provider._cli.options import Given, OptionsOf, PollInterval
from ckpt_provider._cli.output import Output, Terse
from ckpt_provider._engine.checkpoints.fields import RestoreFields
from ckpt_provider._engine.config.fields import argument
from ckpt_provider._engine.storage.fields import ProofFields

_DONE = {
    "pin": "{checkpoint} in {path} is pinned.",
    "unpin": "{checkpoint} in {path} is not pinned.",
    "release": "{checkpoint} in {path} is released. A pin, or a job that runs, still holds it.",
    "restore": "{checkpoint} is in {path}, from {source}. It is pinned until `ckpt unpin`.",
}


class _RestoreFields(RestoreFields):
    endpoint_url: str | None = argument(None, alias="cluster_endpoint_url", metavar="URL")


_Checkpoint = Annotated[Given, OptionsOf(RestoreFields, only=["path", "layout", "checkpoint", "note"])]


async def pin(checkpoint: _Checkpoint, cluster: Cluster, output: Output) -> None:
    """Keep a checkpoint, whatever the keep rules say."""
    await _act("pin", checkpoint, cluster, output)


async def unpin(checkpoint: _Checkpoint, cluster: Cluster, output: Output) -> None:
    """Let the keep rules decide about a pinned checkpoint again."""
    await _act("unpin", checkpoint, cluster, output)


async def release(checkpoint: _Checkpoint, cluster: Cluster, output: Output) -> None:
    """Forget a checkpoint's failed and waiting evals and uploads."""
    await _act("release", checkpoint, cluster, output)


async def restore(
    source: Annotated[Given, OptionsOf(_RestoreFields, without=["by"])],
    proof: Annotated[Given, OptionsOf(ProofFields, without=["aws_conn_id", "exclude"])],
    *,
    poll_interval: PollInterval = 15,
    aws: Aws,
    cluster: Cluster,
    output: Output,
) -> None:
    """
    Bring a checkpoint back from the trash or the archive, and pin it.

    Ctrl-C leaves a download running. The same command, or the checkpoint_admin DAG, finishes the restore.
    """
    if aws.profile and not cluster.ssh:  # the transfer tool reads the same ~/.aws as we do
        source["env"] = [f"AWS_PROFILE={aws.profile}", *(source["env"] or ())]
    await _act("restore", source | proof, cluster, output, aws, poll_interval)


async def accept_loss(
    run: Annotated[Given, OptionsOf(RestoreFields, only=["path", "layout", "note"])], cluster: Cluster, output: Output
) -> None:
    """
    Let gc delete again after a training run's catalog was lost.

    The pins were in the catalog, so first pin what must stay. Pins that the audit log still shows are put back.
    """
    await _act("accept_loss", run, cluster, output)


def _outcome(action: str, result: Mapping[str, Any]) -> str:
    if action != "accept_loss":
        return _DONE[action].format_map(result)
    if not result["was_lost"]:
        return f"The catalog of {result['path']} was not lost, so nothing has changed."
    return f"Collections may delete in {result['path']} again. Pinned: {', '.join(result['pins']) or 'nothing'}."


async def _act(
    action: str, given: Given, cluster: Cluster, output: Output, aws: Aws | None = None, poll_interval: float = 1
) -> None:
    from ckpt_provider._cli import loop, requests
    from ckpt_provider._engine.checkpoints.stages.admin import Admin, AdminRequest
    from ckpt_provider._engine.checkpoints.stages.base import StageState

    request = requests.read_for_checkpoints(AdminRequest, cluster, given | {"action": action, "by": loop.user()})
    state = StageState(caller=loop.caller(), poll_interval=loop.interval(poll_interval))
    async with (aws or Aws()).clients(cluster) as clients:
        admin = Admin(clients, state, output if action == "restore" else Terse())
        with loop.if_stopped(admin, "The download goes on. Run this again to finish the restore."):
            result = await loop.drive(admin, lambda: admin.step(request))
    output.result(dict(result), lambda *_: output.line(_outcome(action, result)))
