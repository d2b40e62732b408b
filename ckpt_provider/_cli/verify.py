"""``ckpt verify``."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from ckpt_provider._cli.aws import Aws
from ckpt_provider._cli.checkpoint_options import Exclude, Layout, PollInterval, Proving
from ckpt_provider._cli.cluster import Cluster
from ckpt_provider._cli.exit_codes import Exit, reworded
from ckpt_provider._cli.output import Cell, Output, Terse
from ckpt_provider._engine.agent import api
from ckpt_provider.errors import InputError, SetupError

if TYPE_CHECKING:
    from ckpt_provider._engine.checkpoints.sync_check import SyncCheck, SyncRequest
    from ckpt_provider._engine.transport.host import Host


async def verify(
    path: Annotated[str, Argument(metavar="PATH", help="A folder, a file, or the folder of a run.")],
    *,
    s3_uri: Annotated[str | None, Option(metavar="URI", help="The copy of PATH, such as s3://b/run/step-9.")] = None,
    each_checkpoint: Annotated[
        bool, Option("--each-checkpoint", help="PATH is a run, and --s3-uri holds its complete checkpoints by name.")
    ] = False,
    s3_root: Annotated[str | None, Option(metavar="URI", help="In place of the two above, as for gc.")] = None,
    layout: Layout = "auto",
    check_finished: Annotated[bool, Option(help="Whether a checkpoint that looks unfinished is unproven.")] = True,
    state_dir: Annotated[
        str | None, Option(metavar="DIR", help="The folder for .ckpt, with the receipts. By default the checkpoints'.")
    ] = None,
    exclude: Exclude = None,
    proving: Proving,
    poll_interval: PollInterval = 30,
    aws: Aws,
    cluster: Cluster,
    output: Output,
) -> Exit:
    """
    Prove that a folder, a file or a run's checkpoints are in S3.

    Nothing is downloaded. It waits for hashing, and exits 1 if anything is unproven.
    """
    from ckpt_provider._cli import checkpoint_request, loop
    from ckpt_provider._engine.checkpoints.retention.config import RetentionPolicy
    from ckpt_provider._engine.checkpoints.sync_check import SyncCheck, SyncRequest, SyncState

    if (s3_uri is None) == (s3_root is None):
        raise InputError("give either --s3-uri, for one folder or file, or --s3-root, for each checkpoint of a run")
    if s3_root is not None:
        s3_uri, each_checkpoint = checkpoint_request.read(RetentionPolicy, cluster, s3_root=s3_root).s3_root, True
    request = checkpoint_request.read(
        SyncRequest,
        cluster,
        proving,
        path=path,
        s3_uri=s3_uri,
        each_checkpoint=each_checkpoint,
        layout=layout,
        check_finished=check_finished,
        state_dir=state_dir,
        exclude=exclude,
    )
    memory = SyncState(request=request, poll_interval=loop.interval(poll_interval))
    async with aws.reach(cluster) as reach:
        real = await _find(reach.cluster, request)
        work = SyncCheck(reach, memory, Terse())
        with loop.if_stopped(work, "Hashing that has begun goes on. Run this again for its result."):
            proof = await loop.drive(work, lambda: _once_hashed(work, output))
    ok = not proof["unproven"]
    about = {"ok": ok, "path": real, "s3_uri": request.s3_uri, "proof": request.proof}
    output.result(about | {name: proof[name] for name in ("proven", "unproven")}, _show)
    return Exit.OK if ok else Exit.FAILED


async def _find(host: "Host", request: "SyncRequest") -> str:
    """The sensor would wait for what is not there."""
    if request.state_dir:
        await host.resolve("--state-dir", request.state_dir, "folder")
    path = await host.resolve("the path", request.path, None)
    if not (await host.one(api.locate, path=path, base="/"))["kind"]:
        raise SetupError(f"{path} does not exist on {host.where}")
    return path


async def _once_hashed(work: "SyncCheck", output: Output) -> dict[str, Any] | None:
    await work.step()
    proof: dict[str, Any] = work.published["proof"]
    # The sensor waits for an upload too; a person wants an answer.
    waiting = [f"{name}: {proof['unproven'][name]}" for name in proof["hashing"]]
    if not waiting:
        return proof
    news = f"Waiting for {waiting[0]}" + (f" (and {len(waiting) - 1:,} more)" if waiting[1:] else "")
    if news != work.published.get("news"):
        output.info(news)
    work.published["news"] = news
    return None


def _show(output: Output, result: dict[str, Any]) -> None:
    proven, unproven = result["proven"], result["unproven"]
    how = "the same content" if result["proof"] == "content" else "by size alone"
    rows: list[tuple[Cell, ...]] = [(name, ("proven", "green"), how) for name in proven]
    rows += [(name, ("unproven", "bold red"), reworded(reason)) for name, reason in unproven.items()]
    output.line(f"{result['path']} against {result['s3_uri']}", "bold")
    output.table(("Name", "Verdict", "Reason"), rows)
    output.line(f"{len(proven):,} proven, {len(unproven):,} unproven", "bold")
