"""Whether a folder can hold a ledger, and has room."""

import re

from ckpt_provider._cli.checks import programs
from ckpt_provider._cli.checks.finding import Finding, State, failed
from ckpt_provider._engine.slurm import exit_status
from ckpt_provider._engine.state.store import STATE_FOLDER
from ckpt_provider._engine.transport.host import Host
from ckpt_provider.errors import CkptError

_LITTLE_GIB = 1
_NO_LINKS = 4
_PROBE = f"""
cd "$1" || exit
[ -d {STATE_FOLDER} ] && cd {STATE_FOLDER}
probe=$(mktemp -d .ckpt-doctor.XXXXXX) || exit
trap 'rm -rf "$probe"' EXIT
(echo probe > "$probe/file") || exit
[ -z "$2" ] || ln "$probe/file" "$probe/link" || exit {_NO_LINKS}
echo "clocks $(date -r "$probe/file" +%s) $(date +%s)"
df -Pk . || true
"""


async def check(
    host: Host, path: str, skews: dict[str, float], *, name: str = "Path", needs_links: bool = True
) -> Finding:
    """:param skews: Gains how far the clock of the folder's file system is ahead of the login node's."""
    try:
        folder = await host.resolve("the folder", path, "folder")
        result = await programs.run(host, "sh", "-c", _PROBE, "sh", folder, "links" if needs_links else "")
    except CkptError as error:
        return failed(name, error, "Name a folder that exists on the cluster, within --allowed-paths if you set it.")
    if clocks := re.search(r"^clocks (\d+) (\d+)$", result["stdout"], re.M):
        skews[folder] = int(clocks[1]) - int(clocks[2])
    if result["status"] == _NO_LINKS:
        fix = "Use a file system that has them, such as Lustre, GPFS or NFS. They keep two runs from one job."
        return failed(name, f"{folder} has no hard links: {exit_status.error_text(result)}", fix)
    if result["status"] != 0:
        fix = "Check its owner and mode, your quota, and that it is not mounted read-only."
        return failed(name, f"{folder} is not writable: {exit_status.error_text(result)}", fix)
    found = f"{folder} is writable" + (" and has hard links" if needs_links else "")
    if not (match := re.search(r"(\d+)\s+\d+%\s", result["stdout"])):
        return Finding(name, State.WARNING, f"{found}; its free space is unknown", "Look with the site's quota tool.")
    free = int(match[1]) / 2**20
    found += f"; {free:,.1f} GiB free"
    if free < _LITTLE_GIB:
        return Finding(name, State.WARNING, found, "Make room. On a full disk jobs fail and no ledger is stored.")
    return Finding(name, State.OK, found)
