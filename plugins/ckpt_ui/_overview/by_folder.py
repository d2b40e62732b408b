"""Sort the summaries by the folder that they speak of, which is a connection and a resolved path. No I/O."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ckpt_provider._engine.summaries import (
    FailureSummary,
    FolderSummary,
    ListedFolder,
    ListedRun,
    Selection,
    TrainingSummary,
)
from ckpt_ui._overview.rows import RECENT_SECONDS, Link, Problem, work
from ckpt_ui._summaries import Found

Place = tuple[str, str]
"""A connection's id and a path."""


@dataclass
class Known:
    """All that has been published of one folder."""

    name: str = ""
    """In ``checkpoints.yaml``."""
    looks: list[Found[FolderSummary]] = field(default_factory=list)
    trainings: list[Found[TrainingSummary]] = field(default_factory=list)
    failures: list[Found[FailureSummary]] = field(default_factory=list)
    selections: list[Found[Selection]] = field(default_factory=list)
    """Those that list it."""
    idle: dict[str, float] = field(default_factory=dict)
    """By DAG, when that last found it unchanged."""
    problems: list[Problem] = field(default_factory=list)
    """Those that ``select`` met."""
    is_gone: bool = False
    """Its training run's path has stopped leading to it."""

    def checked(self, found: Found[Any]) -> float:
        """When a summary was last known to hold. A DAG can tell that only of those that its own tasks published."""
        return max(found.seen, self.idle.get(found.task.dag_id, 0))


def sort(found: Sequence[Found[Any]], now: float) -> dict[Place, Known]:
    selections = sorted((each for each in found if isinstance(each.summary, Selection)), key=lambda each: each.time)
    newest = {each.task.dag_id: each for each in selections}
    wanted = sorted((e for e in found if _is_configured(e, newest.get(e.task.dag_id))), key=lambda each: each.time)
    folders: dict[Place, Known] = defaultdict(Known)
    last_of_work: dict[tuple[str, ...], Found[Any]] = {}
    for each in (each for each in wanted if isinstance(each.summary, FolderSummary | TrainingSummary)):
        known, last_of_work[work(each)] = folders[each.origin.conn_id, each.summary.path], each
        (known.looks if isinstance(each.summary, FolderSummary) else known.trainings).append(each)
        known.name = _label(each.origin.run, each.origin.match) or known.name
    listed_at = _enter_selections(folders, selections, now)
    for each in (e for e in wanted if isinstance(e.summary, FailureSummary) and now - e.seen < RECENT_SECONDS):
        last = last_of_work.get(work(each))
        if each.state != "success" and not (last and last.origin.began > each.origin.began):
            known = folders[each.origin.conn_id, (last or each).summary.path]
            known.name = known.name or _label(each.origin.run, each.origin.match)
            if known.checked(each) == each.seen:  # a folder is idle only once all of its tasks have succeeded
                known.failures.append(each)
    for known in folders.values():
        sources = (*known.looks, *known.trainings, *known.failures)
        is_missed = all(listed_at.get((each.task.dag_id, each.origin.run), 0) > each.seen for each in sources)
        known.is_gone = is_missed and not known.selections
    return {place: known for place, known in folders.items() if not known.is_gone or _is_recent(known, now)}


def _enter_selections(
    folders: dict[Place, Known], selections: Sequence[Found[Selection]], now: float
) -> dict[tuple[str, str], float]:
    """
    Returns, by DAG and training run, when any DAG last looked up its folders. That one says which there are.

    :param selections: The oldest comes first.
    """
    configured = {each.task.dag_id: each.summary.configured for each in selections}
    by_dag = {(e.task.dag_id, name): e for e in selections for name in e.summary.runs}
    by_run: dict[tuple[str, str, str], list[Found[Selection]]] = defaultdict(list)
    for (dag_id, name), selection in by_dag.items():
        if name in configured[dag_id]:
            run = selection.summary.runs[name]
            by_run[name, run.conn_id, run.pattern].append(selection)
            for listed in (each for each in run.folders if each.idle):
                folders[run.conn_id, run.base + listed.path].idle[dag_id] = selection.seen
    listed_at: dict[tuple[str, str], float] = {}
    for (name, *_), found in by_run.items():
        newest = max(found, key=lambda each: each.time)
        _enter_run(folders, name, newest, now)
        listed_at |= {(each.task.dag_id, name): newest.seen for each in found}
    return listed_at


def _label(run: str, match: str) -> str:
    return f"{run}/{match}".rstrip("/")


def _is_recent(known: Known, now: float) -> bool:
    return any(now - each.seen < RECENT_SECONDS for each in known.looks)


def _is_configured(found: Found[Any], selection: Found[Selection] | None) -> bool:
    """False if its training run has since been taken out of ``checkpoints.yaml``."""
    if not (found.origin.run and selection and selection.time > found.time):
        return True
    return found.origin.run in selection.summary.configured


def _enter_run(folders: dict[Place, Known], name: str, selection: Found[Selection], now: float) -> None:
    run = selection.summary.runs[name]
    problem = Problem(level="warning", text=f"No folder matches {run.pattern}", link=Link.to(selection))
    for listed in run.folders or [ListedFolder(idle=False)]:
        for known in _meant(folders, name, run, listed, now):
            known.name = known.name or _label(name, listed.match)
            known.selections.append(selection)
            if listed.error:
                known.problems.append(Problem(level="error", text=listed.error, link=Link.to(selection)))
            elif not run.folders:
                known.problems.append(problem)


def _meant(folders: dict[Place, Known], name: str, run: ListedRun, listed: ListedFolder, now: float) -> Iterator[Known]:
    """A folder that could not be looked up has no path. It stands for those that were last seen under its name."""
    label = _label(name, listed.match)
    if path := run.base + listed.path:
        folders[run.conn_id, path].name = label
        yield folders[run.conn_id, path]
        return
    earlier = [
        known
        for (conn_id, _), known in folders.items()
        if conn_id == run.conn_id and f"{known.name}/".startswith(f"{label}/") and _is_recent(known, now)
    ]
    yield from earlier or [folders[run.conn_id, f"{run.pattern} ({listed.match})" if listed.match else run.pattern]]
