"""One CI run as the arguments of ``McliRunOperator`` or ``SlurmSubmitOperator``."""

import math
import shlex
from typing import Any

from ckpt_provider._engine.ci import script
from ckpt_provider._engine.ci.description import CiRun
from ckpt_provider._engine.slurm.bash import path_in_job
from ckpt_provider._engine.slurm.container import Container

_GRACE_SECONDS = 60


def arguments(run: CiRun) -> dict[str, Any]:
    return (_for_mcli if run.backend == "mcli" else _for_slurm)(run)


def _for_mcli(run: CiRun) -> dict[str, Any]:
    return {
        "name": run.run_name,
        "image": run.image,
        "command": shlex.join(["exec", "bash", "-c", script.build(run)]),
        "compute": {"cluster": run.cluster, "gpu_type": run.gpu_type if run.gpu_num else None, "gpus": run.gpu_num},
        "queue_timeout": run.queue_timeout,
        "run_timeout": run.timeout,
    }


def _for_slurm(run: CiRun) -> dict[str, Any]:
    minutes = math.ceil((run.timeout + _GRACE_SECONDS) / 60)
    return {
        "command": _command(run),
        "script_args": [script.build(run)],
        "workdir": run.workdir,
        "options": {
            "job-name": run.run_name,
            "output": "ci-logs/%x-%j.out",
            "nodes": 1,
            "time": minutes,
            # Slurm drops a job that can no longer end by its deadline.
            "deadline": run.queue_timeout and f"now+{run.queue_timeout + minutes * 60}",
            "gres": ":".join(filter(None, ["gpu", run.gpu_type, str(run.gpu_num)])) if run.gpu_num else None,
            "clusters": run.cluster,
            "partition": run.partition,
            "account": run.account,
            "cpus-per-task": run.cpus,
            "mem": run.memory,
        },
    }


def _command(run: CiRun) -> str:
    """The CI script is its $1. The time limit is kept from outside the container, and covers fetching the image."""
    # Slurm's own limit counts in minutes, and is the backstop.
    limit = ["timeout", "--verbose", f"--kill-after={_GRACE_SECONDS // 2}", str(run.timeout)]
    launcher = Container(run.image, run.container).launcher(script.REPOSITORY_FOLDER) if run.image else []
    lines = [f"unset {script.REPOSITORY_FOLDER}"]
    if run.folder:
        folder = path_in_job(run.folder)
        lines.append(f"[[ -e {folder} ]] && export {script.REPOSITORY_FOLDER}={folder}")
    return "\n".join([*lines, f'exec {shlex.join([*limit, *launcher])} bash -c "$1"'])
