"""Whether the clocks of this machine, the login node and the file systems agree."""

import time

from ckpt_provider._cli.checks.finding import Finding, State
from ckpt_provider._engine.config.parsing import duration_text
from ckpt_provider._engine.transport.host import Host
from ckpt_provider.errors import CkptError

_NOTABLE_SECONDS = 2
_HARMFUL_SECONDS = 30


async def check(host: Host, folders: dict[str, float]) -> Finding:
    """:param folders: For each, how far its file system's clock is ahead of the login node's."""
    asked = time.time()
    try:
        await host.call()
    except CkptError as error:
        return Finding("Clocks", State.SKIPPED, f"needs the login: {error}")
    ahead = host.now - min(max(host.now, asked), time.time())  # it read its clock at some time during the call
    skews = {("the login node", "this machine"): ahead}
    skews |= {(f"the file system of {folder}", "the login node"): skew for folder, skew in folders.items()}
    found = "\n".join(
        f"{one} is {duration_text(abs(skew))} {'ahead of' if skew > 0 else 'behind'} {other}"
        for (one, other), skew in skews.items()
        if abs(skew) > _NOTABLE_SECONDS
    )
    if max(map(abs, skews.values())) > _HARMFUL_SECONDS:
        fix = "Have the admins check NTP. Times in logs and reports are off by that much, and S3 refuses at 15 minutes."
        return Finding("Clocks", State.WARNING, found, fix)
    return Finding("Clocks", State.OK, found or f"they agree to within {_NOTABLE_SECONDS} s")
