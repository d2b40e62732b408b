"""
The login node's side of a poll: run squeue, then read the records, logs and outputs that its answer calls for.

That makes a poll one round trip. Nothing is decided here, and Airflow asks again for anything that is left out.
"""

import collections
import os
import re
from typing import TYPE_CHECKING, Any, Dict, Iterable, List, Optional, Set, Tuple

from ckpt_provider._engine.agent import commands, files, outputs, state

if TYPE_CHECKING:
    from ckpt_provider._engine.agent.replies import ClusterPoll

TAIL_BYTES = 3000

_QUEUE_ROW = re.compile(r"ckpt\|(\d+)\|([^|\n]*)\|([^|\n]*)\|")
_TASKS = re.compile(r"(\d+)(?:-(\d+)(?::([1-9]\d*))?)?")
_ACCOUNTED_SUCCESS = re.compile(r"^(\d+)(?:_(\d+))?\|COMPLETED\|", re.M)
_SCRIPT_LOGS = re.compile(r"^stdout (.*)\n(?:stderr (.*)\n)?", re.M)
_SCRIPT_SUCCESS = re.compile(r"^exit (\d+) 0 ", re.M)


def poll_cluster(
    squeue: Dict[str, Any],
    sacct: Dict[str, Any],
    ends: List[str],
    jobs: List[Dict[str, Any]],
    output: outputs.Template,
    logs: int,
) -> "ClusterPoll":
    """
    Poll one cluster. squeue runs first, so a job that it shows as ended has finished writing the files that we read.

    :param sacct: The arguments of ``commands.run`` for sacct. The ids of the jobs that squeue has forgotten are added.
    :param ends: The states in which a job has ended.
    :param jobs: Each has an ``id``, a ``folder``, ``is_array``, its ``user``, and its open tasks as ``spans``.
    :param output: The template of a tile's output, to look for those of the tiles that exited 0.
    :param logs: Read the log tails of this many running scripts, of as many ended ones, and of every failure.
    """
    queue = commands.run(**squeue)
    if queue["status"] != 0:
        return {"queue": queue}
    me = commands.user()
    users = [job["user"] or _owner(job["folder"]) or me for job in jobs]
    others = {name: commands.run(**_of_user(squeue, name)) for name in sorted(map(str, set(users) - {me}))}
    listed = "".join(each["stdout"] for each in [queue, *others.values()])
    records = [state.records(job["folder"], job["spans"]) if job["folder"] else {} for job in jobs]
    rows = collections.defaultdict(list)
    for job_id, tasks, shown in _QUEUE_ROW.findall(listed):
        rows[job_id].append((tasks, shown))
    states = [_states(job, rows[job["id"]], ends) for job in jobs]
    forgotten = sorted({job["id"] for job, known in zip(jobs, states) if job["id"] and None in known.values()})
    accounts = None
    if forgotten:
        sacct["argv"].append("--jobs=" + ",".join(forgotten))
        accounts = commands.run(**sacct)
    successes = _ACCOUNTED_SUCCESS.findall(accounts["stdout"]) if accounts else []
    accounted = {(job, int(task or 0)) for job, task in successes}

    running: List[str] = []
    ended: List[str] = []
    paths: Set[str] = set()
    for job, known, written in zip(jobs, states, records):
        for task, shown in known.items() if job["folder"] else ():
            record = written.get(str(task), "")
            if shown and shown not in ends:
                running += [record] if record else []
            elif shown or record:
                ended.append(record)
                if shown != "COMPLETED" and (shown or (job["id"], task) not in accounted):
                    paths.update([os.path.join(job["folder"], "{}.log".format(task)), *_last_logs([record], 1)])
    paths.update(path for record in running[:logs] for path in _last_logs([record], 1))
    paths.update(_last_logs(reversed(ended), logs))
    sought = (
        outputs.as_spans(int(tile) for record in ended for tile in _SCRIPT_SUCCESS.findall(record)) if output else []
    )
    return {
        "queue": queue,
        "me": me,
        "users": users,
        "queues_of_others": others,
        "records": records,
        "forgotten": forgotten,
        "accounts": accounts,
        "tails": {path: files.tail(path, TAIL_BYTES) for path in sorted(paths)},
        "sought": sought,
        "present": outputs.existing_outputs(output, sought, expected=True) if sought else [],
    }


def _owner(folder: Optional[str]) -> Optional[str]:
    """Who made a submission's folder. Ledgers of format 1 name no user."""
    try:
        return commands.user(os.stat(folder or "").st_uid)
    except OSError:
        return None


def _of_user(squeue: Dict[str, Any], name: str) -> Dict[str, Any]:
    return dict(squeue, argv=["--user=" + name if word == "--me" else word for word in squeue["argv"]])


def _states(job: Dict[str, Any], rows: List[Tuple[str, str]], ends: List[str]) -> Dict[int, Optional[str]]:
    """Each open task's state in the queue. A row that shows several tasks as ended may be wrong, and is ignored."""
    known: Dict[int, Optional[str]] = {task: None for low, high in job["spans"] for task in range(low, high + 1)}
    for text, shown in rows:
        parts = _TASKS.findall(text.partition("%")[0] if job["is_array"] else "0")
        tasks = [task for low, high, step in parts for task in range(int(low), int(high or low) + 1, int(step or 1))]
        if shown not in ends or len(tasks) == 1:
            known.update((task, shown) for task in tasks if task in known)
    return known


def _last_logs(records: Iterable[str], count: int) -> List[str]:
    """The log paths of the last ``count`` scripts that started, taken from the records in order."""
    found: List[Tuple[str, str]] = []
    for record in records:
        if len(found) >= count:
            break
        found += _SCRIPT_LOGS.findall(record)[len(found) - count :]
    return [path for pair in found for path in pair if path]
