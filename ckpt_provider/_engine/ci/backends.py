"""One CI run as the arguments of ``McliRunOperator`` or ``SlurmSubmitOperator``."""

import math
import shlex
from typing import Any

from ckpt_provider._engine.ci import script
from ckpt_provider._engine.ci.description import CiRun

_GRACE_SECONDS = 60

# Decided on the node, which may have what the login node lacks. The CI script is $1.
_CONTAINED = """wanted={wanted}
apptainer=$(command -v apptainer || command -v singularity)
if [[ $wanted != pyxis && $apptainer ]]; then
    exec {limit} "$apptainer" exec {gpu_flag}{apptainer_image} bash -c "$1"
elif [[ $wanted != apptainer && $(srun --help) == *--container-image* ]]; then
    exec {limit} srun --ntasks=1 --container-image={pyxis_image} bash -c "$1"
fi
echo {refusal} >&2
exit 1"""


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
    # Slurm's own limit counts in minutes, and is the backstop.
    limit = f"timeout --verbose --kill-after={_GRACE_SECONDS // 2} {run.timeout}"
    minutes = math.ceil((run.timeout + _GRACE_SECONDS) / 60)
    return {
        "command": _in_container(run, run.image, limit) if run.image else f'exec {limit} bash -c "$1"',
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


def _in_container(run: CiRun, image: str, limit: str) -> str:
    is_reference = "://" not in image and not image.startswith(("/", "."))
    registry, slash, rest = image.partition("/")
    names_registry = is_reference and slash and ("." in registry or ":" in registry)
    tools = {"auto": "Apptainer or Pyxis", "apptainer": "Apptainer", "pyxis": "Pyxis"}[run.container]
    return _CONTAINED.format(
        wanted=run.container,
        limit=limit,
        gpu_flag="--nv " if run.gpu_num else "",
        apptainer_image=shlex.quote(f"docker://{image}" if is_reference else image),
        pyxis_image=shlex.quote(f"{registry}#{rest}" if names_registry else image),
        refusal=shlex.quote(f"ckpt: the image {image} needs {tools}, which this node lacks. Leave the image empty"),
    )
