"""The variables and default options of the jobs that work on a checkpoint."""

import dataclasses
from collections.abc import Mapping

from ckpt_provider._engine.checkpoints.snapshot.model import Checkpoint, Snapshot
from ckpt_provider._engine.slurm.job_spec import JobSpec, ScriptRequest
from ckpt_provider._engine.transport.host import Host


def checkpoint_env(snapshot: Snapshot, checkpoint: Checkpoint) -> dict[str, str]:
    return {
        "CKPT_ROOT": snapshot.root,
        "CKPT_NAME": checkpoint.name,
        "CKPT_PATH": snapshot.path_of(checkpoint),
        "CKPT_STEP": "" if checkpoint.step is None else str(checkpoint.step),
    }


async def spec_with(host: Host, request: ScriptRequest, env: Mapping[str, str], name: str, log: str) -> JobSpec:
    """The user's job, with our variables, and with a name and a log unless it has its own."""
    spec = await JobSpec.prepare(host, request.model_copy(update={"env": request.env | dict(env)}))
    defaults = {"job-name": name, "output": log.replace("%", "%%")}
    await spec.prepare_folders(host)
    return dataclasses.replace(spec, effective=defaults | spec.effective)
