"""Run a check's program on the cluster."""

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.slurm.exit_status import Result
from ckpt_provider._engine.transport.host import Host

_SECONDS = 30


async def run(host: Host, *argv: str) -> Result:
    return await host.one(api.run, argv=list(argv), seconds=_SECONDS, unset=[], env={"LC_ALL": "C"})
