"""Whether the login works, and the agent starts there."""

import shlex

from ckpt_provider._cli.checks import programs
from ckpt_provider._cli.checks.finding import Finding, State, failed
from ckpt_provider._cli.cluster import Cluster
from ckpt_provider._engine.transport.errors import PythonStartError, SetupLineError
from ckpt_provider._engine.transport.host import Host
from ckpt_provider.errors import CkptError

# The script's parent is the agent.
_VERSION = 'python=$(readlink /proc/$PPID/exe) && echo "$("$python" --version 2>&1) at $python"'


async def check(host: Host, cluster: Cluster) -> list[Finding]:
    ssh = Finding("SSH", State.OK, f"logged in to {cluster.ssh}")
    if not cluster.ssh:
        ssh = Finding("SSH", State.SKIPPED, "working on this machine; --ssh HOST checks a login node")
    try:
        result = await programs.run(host, "sh", "-c", _VERSION)
    except CkptError as error:
        if cluster.ssh and not isinstance(error, PythonStartError):
            config = ["-F", cluster.ssh_config_file] if cluster.ssh_config_file else []
            fix = (
                f"Make `{shlex.join(['ssh', *config, cluster.ssh, 'true'])}` work with no prompt: accept the host's "
                "key and load yours into the agent. With MFA, keep a ControlMaster session open."
            )
            return [failed("SSH", error, fix), Finding("Python", State.SKIPPED, "needs the login")]
        fix = "Name Python 3.6 or newer with --python, or load it with --setup 'module load python'."
        if isinstance(error, SetupLineError):
            fix = "Correct the --setup line. It is run by bash, and must exit 0."
        return [ssh, failed("Python", error, fix)]
    return [ssh, Finding("Python", State.OK, result["stdout"].strip() or "3.6 or newer")]
