"""``ckpt verify``."""

from typing import TYPE_CHECKING, Annotated, Any

from ckpt_provider._cli.aws import Aws
from ckpt_provider._cli.cluster import Cluster
from ckpt_provider._cli.exit_codes import Exit
from ckpt_provider._cli.options import Given, OptionsOf, PollInterval, ProofOptions
from ckpt_provider._cli.output import Cell, Output, Terse
from ckpt_provider._engine.checkpoints.fields import SyncFields
from ckpt_provider._engine.config.fields import argument
from ckpt_provider.errors import InputError, SetupError

if TYPE_CHECKING:
    from ckpt_provider._engine.checkpoints.sync_check import SyncCheck, SyncRequest
    from ckpt_provider._engine.transport.host import Host


class _VerifyFields(SyncFields):
    s3_root: str | None = argument(None, metavar="URI")
    """Another name for an ``archive_root`` in S3."""


async def verify(
    target: Annotated[Given, OptionsOf(_VerifyFields)],
    proof: ProofOptions,
    *,
    poll_interval: PollInterval = 30,
    aws: Aws,
    cluster: Cluster,
    output: Output,
) -> Exit:
    """
    Verify that a folder, a file or a training run's checkpoints have a copy, in S3 or in a folder.

    Nothing is downloaded. It waits for hashing, and exits 1 if anything is unproven.
    """
    from ckpt_provider._cli import loop, requests
    from ckpt_provider._engine.checkpoints.retention.config import RetentionPolicy
    from ckpt_provider._engine.checkpoints.sync_check import SyncCheck, SyncRequest, SyncState

    s3_root = target.pop("s3_root")
    if [target["s3_uri"], target["archive_root"], s3_root].count(None) != 2:
        raise InputError(
            "give either --s3-uri, for one folder or file, or --archive-root or --s3-root, for each checkpoint of a run"
        )
    if s3_root is not None:
        policy = requests.read_for_checkpoints(RetentionPolicy, cluster, {"s3_root": s3_root})
        target |= {"s3_uri": policy.s3_root, "each_checkpoint": True}
    request = requests.read_for_checkpoints(SyncRequest, cluster, target | proof)
    state = SyncState(request=request, poll_interval=loop.interval(poll_interval))
    async with aws.clients(cluster) as clients:
        real = await _find(clients.cluster, request)
        check = SyncCheck(clients, state, Terse())
        with loop.if_stopped(check, "Hashing that has begun goes on. Run this again for its result."):
            result = await loop.drive(check, lambda: _once_hashed(check, output))
    ok = not result["unproven"]
    about = {"ok": ok, "path": real, "s3_uri": request.s3_uri, "proof": request.proof}
    output.result(about | {name: result[name] for name in ("proven", "unproven")}, _show)
    return Exit.OK if ok else Exit.FAILED


async def _find(host: "Host", request: "SyncRequest") -> str:
    """Fail if the path is missing. The sensor, whose check this command shares, would wait for it."""
    from ckpt_provider._engine.agent import api

    if request.state_dir:
        await host.resolve("--state-dir", request.state_dir, "folder")
    path = await host.resolve("the path", request.path, None)
    if not (await host.one(api.locate, path=path, base="/"))["kind"]:
        raise SetupError(f"{path} does not exist on {host.where}")
    return path


async def _once_hashed(check: "SyncCheck", output: Output) -> dict[str, Any] | None:
    await check.step()
    proof: dict[str, Any] = check.published["proof"]
    # Wait only for hashing. The sensor also waits for an upload, but a person wants an answer.
    waiting = [f"{name}: {proof['unproven'][name]}" for name in proof["hashing"]]
    if not waiting:
        return proof
    news = f"Waiting for {waiting[0]}" + (f" (and {len(waiting) - 1:,} more)" if waiting[1:] else "")
    if news != check.published.get("news"):
        output.info(news)
    check.published["news"] = news
    return None


def _show(output: Output, result: dict[str, Any]) -> None:
    proven, unproven = result["proven"], result["unproven"]
    how = "the same content" if result["proof"] == "content" else "by size alone"
    rows: list[tuple[Cell, ...]] = [(name, ("proven", "green"), how) for name in proven]
    rows += [(name, ("unproven", "bold red"), reason) for name, reason in unproven.items()]
    output.line(f"{result['path']} against {result['s3_uri']}", "bold")
    output.table(("Name", "Verdict", "Reason"), rows)
    output.line(f"{len(proven):,} proven, {len(unproven):,} unproven", "bold")
