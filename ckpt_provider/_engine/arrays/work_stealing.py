"""
Let jobs that have finished their own pack run the tiles that wait in other packs of their array.

Only an array's last tasks are *thieves*, as many as may run at once. An earlier task ends with its own pack, and the
next task takes its slot. ``steal.sh`` is the jobs' side. Three rules keep a tile from running twice:

- A task runs a tile only if it has created the tile's *claim*, a file that stays for as long as the array does. The
  first tile of a pack is never stolen, and needs none.
- A task answers for the tiles that its record shows as started, and for no others.
- A tile that nobody has started is submitted again only when no task that could claim it is left: neither its own,
  nor a thief. :attr:`ArraySubmission.held` has that rule.
"""

import math
from collections.abc import Mapping, Sequence

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.arrays.ledger import ArraySubmission, RunSettings
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm.job_record import JobRecord
from ckpt_provider._engine.slurm.states import TerminalState
from ckpt_provider._engine.slurm.submission import StatusSummary, TaskResult
from ckpt_provider._engine.transport.host import Host, op
from ckpt_provider._engine.transport.session import AgentCall


def enable(array: ArraySubmission, settings: RunSettings, max_running: int) -> None:
    """Give an array its thieves before it is submitted, if several of its packs can run at once."""
    if array.pack > 1 and not array.validates_only and (thieves := min(len(array.open), max_running)) > 1:
        array.thieves, array.steal_minutes = thieves, array.pack_minutes or settings.partition_minutes


def variables(array: ArraySubmission) -> dict[str, str]:
    values = {"thieves": array.thieves, "tasks": array.tasks, "seconds": 60 * (array.steal_minutes or 0)}
    return {name: str(value) for name, value in values.items()}


def _permit(array: ArraySubmission) -> str:
    """Thieves steal while this file exists. Removing it works on a full disk."""
    return f"{array.folder}/claims/open"


def start(array: ArraySubmission) -> list[AgentCall[None]]:
    return [op(api.write, path=_permit(array), text="")] if array.thieves else []


async def stop(host: Host, array: ArraySubmission) -> None:
    """Call it before some of an array's tasks are cancelled, or the others would run their tiles."""
    if array.thieves:
        await host.one(api.remove, path=_permit(array))


def note_started(array: ArraySubmission, records: Mapping[int, JobRecord]) -> None:
    if array.thieves:
        array.started = {task: Ranges.of(record.script_runs) for task, record in records.items()}


def lacks_record(array: ArraySubmission, result: TaskResult) -> bool:
    """Whether a task has succeeded, and we do not know with which tiles."""
    is_whole = result.record is not None and result.record.exit_code is not None
    return bool(array.thieves) and result.state is TerminalState.COMPLETED and not is_whole and result.claimed is None


async def read_claims(
    host: Host, arrays: Sequence[ArraySubmission], statuses: Sequence[StatusSummary], now: float, grace_seconds: float
) -> None:
    """Where a task's record is still missing or cut short after its grace period, the claims say what it ran."""
    for array, status in zip(arrays, statuses, strict=True):
        lacking = (task for task, result in status.ended.items() if lacks_record(array, result))
        if not (tasks := [task for task in lacking if not array.grace_left(task, now, grace_seconds)]):
            continue
        claims = await host.one(api.claims, folder=f"{array.folder}/claims", spans=array.held.spans)
        for task, own in array.tiles_by_task(tasks).items():
            stolen = [int(tile) for tile, thief in claims.items() if thief == str(task)]
            status.ended[task].claimed = [tile for tile in own if claims.get(str(tile)) == ""] + stolen


def had_too_little_time(array: ArraySubmission, task: int, tile: int, result: TaskResult) -> bool:
    """
    Whether a stolen tile ran out of time before it had had its share of the job's.

    A thief keeps within the limit that it knows, but the site or a person may have set a lower one.
    """
    last = result.last
    if not (array.thieves and result.state is TerminalState.TIMEOUT and last and last is result.script_runs.get(tile)):
        return False
    seconds = (last.ended or math.inf) - last.started
    is_stolen = tile not in array.tiles_of(Ranges.of([task]))
    return is_stolen and seconds < 60 * (array.steal_minutes or math.inf) / array.pack
