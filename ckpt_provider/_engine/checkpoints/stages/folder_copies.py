"""Write the script that copies files to and from an archive that is a folder. It needs no tool but Python."""

import json
from collections.abc import Sequence

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.checkpoints.job_kinds import UploadJob
from ckpt_provider._engine.checkpoints.managed_folder import ManagedFolder
from ckpt_provider._engine.operation import digest
from ckpt_provider._engine.state.store import STATE_FOLDER
from ckpt_provider._engine.transport.bundle import bundle, shell_command


async def prepare(
    folder: ManagedFolder, number: int, root: str, source: str, target: str, names: Sequence[str]
) -> tuple[str, str]:
    """Returns the text of the job's list, and the command that reads it."""
    job = folder.catalog.jobs[number]
    order: dict[str, object] = {"format": 1, "source": source, "target": target, "names": list(names)}
    if isinstance(job, UploadJob):
        # The job makes nothing unless it finds our folder, so a node that lacks the mount does not fill its own disk.
        ours = f"{root}/{STATE_FOLDER}"
        staging = f"{ours}/incoming/{digest(folder.catalog.id, job.checkpoint)}"
        order |= {"mounted": ours, "staging": staging, "replace": False}
        await folder.host.one(api.join_archive, root=root, run_id=folder.catalog.id)
    else:
        order |= {"mounted": source, "staging": f"{target}.incoming", "replace": True}
    support = await folder.host.one(api.hash_support)
    program = bundle("copier.main(sys.argv[1])", "copier")
    return json.dumps(order), shell_command(support["python"], program, folder.transfer_file(number, "list"))
