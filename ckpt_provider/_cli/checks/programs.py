"""Run a check's program on the cluster."""

from ckpt_provider._engine.slurm.exit_status import Result
from ckpt_provider._engine.transport.host import Host

_SECONDS = 30


async def run(host: Host, *argv: str) -> Result:
    result: Result = await host.one("run", argv=argv, seconds=_SECONDS, unset=[], env={"LC_ALL": "C"})
    return result
