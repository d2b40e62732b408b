"""Run a check's program on the cluster."""

import re
from collections.abc import Sequence

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.agent.replies import CommandResult
from ckpt_provider._engine.slurm import exit_status
from ckpt_provider._engine.transport.host import Host

Record = dict[str, str]
_SECONDS = 30
_UNSET = ["SCONTROL_*", "SINFO_*", "SLURM_CLUSTERS", "SLURM_TIME_FORMAT"]


async def run(host: Host, *argv: str) -> CommandResult:
    return await host.one(api.run, argv=list(argv), seconds=_SECONDS, unset=_UNSET, env={"LC_ALL": "C"})


async def scontrol(host: Host, entity: str) -> list[Record]:
    """The fields of each partition or reservation."""
    shown = exit_status.stdout("scontrol", await run(host, "scontrol", "--all", "--oneliner", "show", entity))
    return [dict(re.findall(r"(\w+)=(\S*)", line)) for line in re.findall(r"^\w+Name=.*", shown, re.M)]


async def sacctmgr(host: Host, query: Sequence[str], fields: Sequence[str]) -> list[Record]:
    """There are no records if the site has no accounting, or hides it."""
    shown = await run(host, "sacctmgr", "--noheader", "--parsable2", "show", *query, f"format={','.join(fields)}")
    rows = (line.split("|") for line in shown["stdout"].splitlines())
    return [dict(zip(fields, row, strict=True)) for row in rows if len(row) == len(fields)]
