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
    *,
    aws: Aws,
    cluster: Cluster,
    output: Output,
) -> Exit:
    """Check SSH, Python, Slurm and its limits, paths, clocks, and what S3 can prove."""
    import asyncio

    from ckpt_provider._cli.checks import clocks, folders, login, proof, s3, slurm

    target = s3.Target.parse(s3_root, aws)
    async with cluster.host() as host:
        findings = await login.check(host, cluster)
        if any(each.state is State.FAILED for each in findings):
            findings += [Finding(name, State.SKIPPED, "needs the login") for name in ("Slurm", "Accounting", "Path")]
        else:
            findings += await slurm.check(host)
            skews: dict[str, float] = {}
            for path in paths or ["."]:
                findings.append(await folders.check(host, cluster.path(path), skews))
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
