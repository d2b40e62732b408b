"""``ckpt doctor``."""

from dataclasses import asdict
from typing import Annotated, Any

import typer

from ckpt_provider._cli.aws import Aws
from ckpt_provider._cli.checks.finding import Finding, State
from ckpt_provider._cli.cluster import Cluster
from ckpt_provider._cli.exit_codes import Exit
from ckpt_provider._cli.output import Output

_STYLES = {State.OK: "green", State.WARNING: "yellow", State.FAILED: "bold red", State.SKIPPED: "dim"}


async def doctor(
    paths: Annotated[
        list[str] | None,
        typer.Argument(help="Folders of outputs or checkpoints. By default the current one."),
    ] = None,
    s3_root: Annotated[
        str | None, typer.Option("--s3-root", "--s3-uri", metavar="URI", help="Also check this s3://bucket/prefix.")
    ] = None,
    archive_root: Annotated[
        str | None, typer.Option(metavar="DIR|URI", help="Also check this archive, which is a folder or in S3.")
    ] = None,
    *,
    aws: Aws,
    cluster: Cluster,
    output: Output,
) -> Exit:
    """Check SSH, Python, Slurm and its limits, paths, clocks, and an archive."""
    import asyncio

    from ckpt_provider._cli.checks import archive, clocks, folders, login, proof, s3, slurm
    from ckpt_provider._engine.storage.archive import is_s3
    from ckpt_provider.errors import InputError

    if archive_root is not None and (s3_root is not None or not archive_root.strip()):
        raise InputError("give one folder or s3:// URI, with either --archive-root or --s3-root")
    if archive_root and is_s3(archive_root):
        s3_root, archive_root = archive_root, None
    target = s3.Target.parse(s3_root, aws)
    async with cluster.host() as host:
        findings = await login.check(host, cluster)
        if any(each.state is State.FAILED for each in findings):
            skipped = ["Slurm", "Accounting", "Path", *(["Archive"] if archive_root else [])]
            findings += [Finding(name, State.SKIPPED, "needs the login") for name in skipped]
        else:
            findings += await slurm.check(host)
            skews: dict[str, float] = {}
            for path in paths or ["."]:
                findings.append(await folders.check(host, cluster.path(path), skews))
            if archive_root:
                root = cluster.path(archive_root)
                root = root if root.startswith(("/", "~")) else f"~/{root}"
                findings.append(await archive.check(host, root, list(map(cluster.path, paths or ()))))
            findings.append(await clocks.check(host, skews))
    findings.append(await asyncio.to_thread(s3.check, target))
    if target and findings[-1].state is State.OK:
        findings.append(await proof.check(target))
    ok = all(each.state is not State.FAILED for each in findings)
    output.result({"ok": ok, "checks": [asdict(each) for each in findings]}, _show)
    return Exit.OK if ok else Exit.FAILED


def _show(output: Output, result: dict[str, Any]) -> None:
    rows = [
        (
            each["name"],
            (each["state"], _STYLES[each["state"]]),
            each["found"] + (each["fix"] and f"\nFix: {each['fix']}"),
        )
        for each in result["checks"]
    ]
    output.table(("Check", "State", "Found"), rows)
