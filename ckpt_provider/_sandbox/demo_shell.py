"""The script that opens a shell on the demo's cluster, for the manual's tutorials."""

import os
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path


def search_path(last: Path) -> str:
    """The demo's own ``PATH``, after the folder that has ``ckpt`` and ``airflow``."""
    return os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path(), str(last)])


def write(path: Path, home: Path, dags: Path, cluster_env: Mapping[str, str], airflow_env: Mapping[str, str]) -> Path:
    """In that shell, Slurm's commands, ``ckpt`` and ``airflow`` reach the sandbox, and ``~`` is the login's home."""
    env = {name: value for name, value in airflow_env.items() if name.startswith("AIRFLOW")}
    env |= {**cluster_env, "HOME": str(home), "DAGS": str(dags), "PS1": r"sandbox:\w\$ "}
    path.touch(0o700)
    path.write_text(
        "#!/bin/bash\n"
        # The user's own settings must not point a command at a real service.
        'unset "${!AIRFLOW@}" "${!AWS_@}" "${!CKPT_@}" "${!SLURM_@}" "${!SBATCH_@}"\n'
        + "".join(f"export {name}={shlex.quote(value)}\n" for name, value in env.items())
        + 'cd && exec bash --norc "$@"\n'
    )
    return path
