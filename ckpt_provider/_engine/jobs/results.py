"""
The ``::ckpt-result::`` of each task of a job that has ended.

They are read from the logs on the cluster, so they do not depend on what was streamed, or on which try streamed it.
"""

import json
import math
import posixpath
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.jobs.ledger import JobSubmission
from ckpt_provider._engine.operation import RESULT_MARK, Operation
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm.exit_status import readable
from ckpt_provider._engine.slurm.job_record import JobRecord
from ckpt_provider._engine.transport.host import Host, op

LONGEST_BYTES = 1 << 20
SEARCHED_BYTES = 1 << 30
_LOGS_PER_CALL = 500
_FAULTS = {
    "too long": "it is longer than 1 MiB. Write it to a file, and print the file's path as the result",
    "too deep": "only the last GiB of a log is searched. Print the result again as the script ends",
    "unreadable": "this login may not read the log",
    "shared": "the tasks share one log, which does not say who printed what. Put %a in --output",
}


async def publish(operation: Operation[Host, Any], job: JobSubmission, earlier: Sequence[str], rerun: Ranges) -> None:
    """
    Publish an array's ``results``, by task, and complete the ``result`` of any job.

    :param earlier: The tokens of the submissions that this one retries, oldest first.
    :param rerun: The tasks that it retries. The others have their results from those submissions.
    """
    reading = operation.memory.reading
    if job.open or not job.folder or (not job.is_array and reading.offsets and not reading.has_gaps):
        return
    folders = [*(posixpath.join(posixpath.dirname(job.folder), token) for token in earlier), job.folder]
    *before, latest = await operation.host.call(*(op(api.all_records, folder=each) for each in folders))
    records = {task: text for each in before for task, text in each.items() if int(task) not in rerun} | latest
    results = await _read(operation, job, {int(task): _logs(text) for task, text in records.items()})
    if job.is_array:
        operation.published["results"] = {str(task): result for task, result in results.items()}
    if results and (reading.result is None or not job.is_array or reading.result not in results.values()):
        reading.result = results[max(results)]


def _logs(record: str) -> list[str]:
    script_run = JobRecord.parse(readable(record)).last
    return list(filter(None, script_run.logs)) if script_run else []


async def _read(operation: Operation[Host, Any], job: JobSubmission, logs: dict[int, list[str]]) -> dict[int, Any]:
    """A task's standard output counts before its standard error."""
    writers = Counter(path for paths in logs.values() for path in paths)
    found = await _search(operation.host, list(writers))
    results: dict[int, Any] = {}
    faults: dict[str, dict[int, str]] = defaultdict(dict)
    for task, paths in sorted(logs.items()):
        if not (path := next((path for path in paths if found[path]), None)):
            continue
        if fault := found[path].get("fault", "shared" if writers[path] > 1 else None):
            faults[fault][task] = path
        else:
            results[task] = from_json(readable(found[path]["text"]))
    for fault, paths_by_task in faults.items():
        who = f"tasks {Ranges.of(paths_by_task).brief()} of job" if job.is_array else "job"
        example = next(iter(paths_by_task.values()))
        operation.log.warning("No result was taken from %s %s (%s): %s", who, job.reference, example, _FAULTS[fault])
    return results


async def _search(host: Host, paths: list[str]) -> dict[str, dict[str, str]]:
    found: list[dict[str, str]] = []
    while rest := paths[len(found) : len(found) + _LOGS_PER_CALL]:
        found += await host.one(
            api.last_results, paths=rest, mark=RESULT_MARK, longest=LONGEST_BYTES, depth=SEARCHED_BYTES
        )
    return dict(zip(paths, found, strict=True))


def from_json(text: str) -> Any:
    return json.loads(text, parse_float=_finite, parse_constant=_finite)


def _finite(text: str) -> float | None:
    """Airflow cannot store NaN or infinity, and one task's would lose every task's result."""
    return number if math.isfinite(number := float(text)) else None
