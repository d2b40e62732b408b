"""Find the folders that evals write their results to, read the metrics in them, and remove what is not to be kept."""

import math
from collections.abc import Sequence
from typing import Any

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.checkpoints.job_kinds import EvalJob
from ckpt_provider._engine.checkpoints.jobs import eval_needs
from ckpt_provider._engine.checkpoints.run_folder import RunFolder
from ckpt_provider._engine.state.store import STATE_FOLDER
from ckpt_provider._engine.transport.host import op
from ckpt_provider._engine.transport.session import AgentCall

DEFAULT_FOLDER = f"{STATE_FOLDER}/evals"


async def follow_move(folder: RunFolder, jobs: Sequence[EvalJob]) -> None:
    """Correct, in memory, the paths of results that have moved with the training run or are mounted elsewhere."""
    elsewhere = []
    for job in jobs:
        _, is_default, rest = job.results.rpartition(f"/{DEFAULT_FOLDER}/")
        if is_default:
            job.results = f"{folder.root}/{DEFAULT_FOLDER}/{rest}"
        elif job.results and not job.results.startswith(f"{folder.root}/"):
            elsewhere.append(job)
    if elsewhere:
        found = await folder.host.one(api.find_moved_results, paths=[j.results for j in elsewhere], root=folder.root)
        for job, path in zip(elsewhere, found, strict=True):
            job.results = path


async def collect(folder: RunFolder, ended: Sequence[EvalJob]) -> None:
    """Enter in the catalog, in memory, the metrics of evals that have just ended."""
    await follow_move(folder, ended)
    done = [job for job in ended if job.state == "done"]
    calls: list[AgentCall[Any]] = []
    for job in done:
        calls += [op(api.json_facts, path=job.metrics_file), op(api.exists, path=job.metrics_file)]
    answers = await folder.host.call(*calls) if calls else ()
    for job, facts, exists in zip(done, answers[::2], answers[1::2], strict=True):
        numbers = {key: value for key, value in (facts or {}).items() if type(value) in (int, float)}
        job.metrics = {key: value if math.isfinite(value) else None for key, value in numbers.items()}
        if exists and not numbers:
            fault = "is not a JSON object" if facts is None else "holds no number"
            job.detail, job.has_unreadable_metrics = f"{job.metrics_file} {fault}, so it gives no metrics", True


async def remove_spent(folder: RunFolder) -> list[str]:
    """Remove the results that ``keep_results`` lets go. Returns the errors; the next call tries those again."""
    catalog, here = folder.catalog, {(each.name, each.save) for each in folder.snapshot.checkpoints}
    spent = [
        job
        for save, jobs in catalog.evals_by_save().items()
        for job in jobs
        if eval_needs.has_spent_results(job, jobs, is_save_gone=save not in here)
    ]
    await follow_move(folder, spent)
    for job in spent:
        catalog.give_up_results(job)
    if not (listed := catalog.spent_results):
        return []
    await folder.store.commit()
    calls = (op(api.remove_results, folder=each.folder, keep_only=each.keep_only) for each in listed)
    errors = await folder.host.call(*calls)
    catalog.spent_results = [each for each, error in zip(listed, errors, strict=True) if error]
    await folder.store.commit()
    return list(filter(None, errors))
