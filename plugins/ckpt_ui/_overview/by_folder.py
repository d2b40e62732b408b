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
from ckpt_ui._overview.rows import RECENT_SECONDS, Link, Problem, task_and_path
from ckpt_ui._summaries import Found

Place = tuple[str, str]
"""A connection's id and a path."""


@dataclass
class FolderSummaries:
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


def sort(found: Sequence[Found[Any]], now: float) -> dict[Place, FolderSummaries]:
    selections = sorted((each for each in found if isinstance(each.summary, Selection)), key=lambda each: each.time)
    newest = {each.task.dag_id: each for each in selections}
    wanted = sorted((e for e in found if _is_configured(e, newest.get(e.task.dag_id))), key=lambda each: each.time)
    folders: dict[Place, FolderSummaries] = defaultdict(FolderSummaries)
    last_of_task: dict[tuple[str, ...], Found[Any]] = {}
    for each in (each for each in wanted if isinstance(each.summary, FolderSummary | TrainingSummary)):
        folder, last_of_task[task_and_path(each)] = folders[each.origin.conn_id, each.summary.path], each
        (folder.looks if isinstance(each.summary, FolderSummary) else folder.trainings).append(each)
        folder.name = _label(each.origin.run, each.origin.match) or folder.name
    listed_at = _enter_selections(folders, selections, now)
    for each in (e for e in wanted if isinstance(e.summary, FailureSummary) and now - e.seen < RECENT_SECONDS):
        last = last_of_task.get(task_and_path(each))
        if each.state != "success" and not (last and last.origin.began > each.origin.began):
            folder = folders[each.origin.conn_id, (last or each).summary.path]
            folder.name = folder.name or _label(each.origin.run, each.origin.match)
            if folder.checked(each) == each.seen:  # a folder is idle only once all of its tasks have succeeded
                folder.failures.append(each)
    for folder in folders.values():
        sources = (*folder.looks, *folder.trainings, *folder.failures)
        is_missed = all(listed_at.get((each.task.dag_id, each.origin.run), 0) > each.seen for each in sources)
        folder.is_gone = is_missed and not folder.selections
    return {place: folder for place, folder in folders.items() if not folder.is_gone or _is_recent(folder, now)}


def _enter_selections(
    folders: dict[Place, FolderSummaries], selections: Sequence[Found[Selection]], now: float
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


def _is_recent(folder: FolderSummaries, now: float) -> bool:
    return any(now - each.seen < RECENT_SECONDS for each in folder.looks)


def _is_configured(found: Found[Any], selection: Found[Selection] | None) -> bool:
    """False if its training run has since been taken out of ``checkpoints.yaml``."""
    if not (found.origin.run and selection and selection.time > found.time):
        return True
    return found.origin.run in selection.summary.configured


def _enter_run(folders: dict[Place, FolderSummaries], name: str, selection: Found[Selection], now: float) -> None:
    run = selection.summary.runs[name]
    problem = Problem(level="warning", text=f"No folder matches {run.pattern}", link=Link.to(selection))
    for listed in run.folders or [ListedFolder(idle=False)]:
        for folder in _meant(folders, name, run, listed, now):
            folder.name = folder.name or _label(name, listed.match)
            folder.selections.append(selection)
            if listed.error:
                folder.problems.append(Problem(level="error", text=listed.error, link=Link.to(selection)))
            elif not run.folders:
                folder.problems.append(problem)


def _meant(
    folders: dict[Place, FolderSummaries], name: str, run: ListedRun, listed: ListedFolder, now: float
) -> Iterator[FolderSummaries]:
    """A folder that could not be looked up has no path. It stands for those that were last seen under its name."""
    label = _label(name, listed.match)
    if path := run.base + listed.path:
        folders[run.conn_id, path].name = label
        yield folders[run.conn_id, path]
        return
    earlier = [
        folder
        for (conn_id, _), folder in folders.items()
        if conn_id == run.conn_id and f"{folder.name}/".startswith(f"{label}/") and _is_recent(folder, now)
    ]
    yield from earlier or [folders[run.conn_id, f"{run.pattern} ({listed.match})" if listed.match else run.pattern]]
