"""
Read the queue, and then what it gives reason to read, so that a poll takes one round trip.

This only fetches, and judges nothing. Whatever it leaves out is asked for in another round trip.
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
_UNIT_LOGS = re.compile(r"^stdout (.*)\n(?:stderr (.*)\n)?", re.M)
_UNIT_SUCCESS = re.compile(r"^exit (\d+) 0 ", re.M)


def poll_cluster(
    squeue: Dict[str, Any], sacct: Dict[str, Any], ends: List[str], jobs: List[Dict[str, Any]], output: str, logs: int
) -> "ClusterPoll":
    """
    Look at one cluster. The queue comes first, so a job that it shows as over has written all that it will.

    :param sacct: How to run it. The jobs that the queue has forgotten are added.
    :param ends: The states in which a job is over.
    :param jobs: Each has an ``id``, a ``folder``, ``is_array``, its ``user``, and its open tasks as ``spans``.
    :param output: The template of a tile's output, to look for those of the tiles that exited 0.
    :param logs: Of how many running units, and how many ended ones, to read the logs' ends. Failures come on top.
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
    sought = outputs.as_spans(int(tile) for record in ended for tile in _UNIT_SUCCESS.findall(record)) if output else []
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
    """What the queue says of each open task. An ended row of several tasks may be wrong, and so says nothing."""
    known: Dict[int, Optional[str]] = {task: None for low, high in job["spans"] for task in range(low, high + 1)}
    for text, shown in rows:
        parts = _TASKS.findall(text.partition("%")[0] if job["is_array"] else "0")
        tasks = [task for low, high, step in parts for task in range(int(low), int(high or low) + 1, int(step or 1))]
        if shown not in ends or len(tasks) == 1:
            known.update((task, shown) for task in tasks if task in known)
    return known


def _last_logs(records: Iterable[str], units: int) -> List[str]:
    """The logs of the last ``units`` that started, from the first of the records on."""
    found: List[Tuple[str, str]] = []
    for record in records:
        if len(found) >= units:
            break
        found += _UNIT_LOGS.findall(record)[len(found) - units :]
    return [path for pair in found for path in pair if path]
