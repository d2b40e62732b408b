"""What the demo needs of the system, by Debian's package names."""

import os
import subprocess
import sys

from ckpt_provider._sandbox.daemons import SandboxError, program
from ckpt_provider.errors import SetupError

PROGRAMS = {
    "git": "git",
    "mariadbd": "mariadb-server-core",
    "munged": "munge",
    "my_print_defaults": "mariadb-client-core",
    "sbatch": "slurm-client",
    "slurmctld": "slurmctld",
    "slurmd": "slurmd",
    "slurmdbd": "slurmdbd",
    "ssh-keygen": "openssh-client",
    "sshd": "openssh-server",
}
LIBRARIES = {"libnss_wrapper.so": "libnss-wrapper"}


def check() -> None:
    """Name all that is missing at once, before anything starts."""
    missing = [package for name, package in PROGRAMS.items() if not _installed(name)]
    missing += [package for name, package in LIBRARIES.items() if not _loads(name)]
    if missing:
        sudo = "sudo " if os.geteuid() else ""
        raise SetupError(
            "the demo needs these system packages. On Debian or Ubuntu:\n"
            f"  {sudo}apt-get install --no-install-recommends {' '.join(sorted(missing))}\n"
            "That may also start them as system services, sshd on every interface. The demo uses none of those."
        )


def _installed(name: str) -> bool:
    try:
        return bool(program(name))
    except SandboxError:
        return False


def _loads(library: str) -> bool:
    """The loader only complains, and goes on."""
    env = os.environ | {"LD_PRELOAD": library}
    return (
        library
        not in subprocess.run([sys.executable, "-V"], env=env, capture_output=True, text=True, check=False).stderr
    )
