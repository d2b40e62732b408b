"""Group the summaries by the folder that they speak of, which is a connection and a resolved path. No I/O."""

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
from ckpt_ui._overview.rows import RECENT_SECONDS, Link, Problem, task_and_path, without_past_outages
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


def group(found: Sequence[Found[Any]], now: float) -> dict[Place, FolderSummaries]:
    oldest_first = sorted(without_past_outages(found), key=lambda each: each.time)
    selections = _of_type(oldest_first, Selection)
    last_selection = {each.task.dag_id: each for each in selections}
    configured = [each for each in oldest_first if _is_configured(each, last_selection.get(each.task.dag_id))]
    observations = _of_type(configured, FolderSummary, TrainingSummary)

    folders: dict[Place, FolderSummaries] = defaultdict(FolderSummaries)
    _enter_observations(folders, observations)
    listed_at = _enter_selections(folders, selections, now)
    _enter_failures(folders, _of_type(configured, FailureSummary), observations, now)
    for folder in folders.values():
        folder.is_gone = _is_no_longer_listed(folder, listed_at)
    return {place: folder for place, folder in folders.items() if not folder.is_gone or _is_recent(folder, now)}


def _of_type(found: Sequence[Found[Any]], *types: type) -> list[Found[Any]]:
    return [each for each in found if isinstance(each.summary, types)]


def _enter_observations(folders: dict[Place, FolderSummaries], observations: Sequence[Found[Any]]) -> None:
    for each in observations:
        folder = folders[each.origin.conn_id, each.summary.path]
        (folder.looks if isinstance(each.summary, FolderSummary) else folder.trainings).append(each)
        folder.name = _label(each.origin.run, each.origin.match) or folder.name


def _enter_failures(
    folders: dict[Place, FolderSummaries],
    failures: Sequence[Found[FailureSummary]],
    observations: Sequence[Found[Any]],
    now: float,
) -> None:
    """A failure has only the path as it was asked for, so it joins the folder to which that last led its task."""
    last_of_task = {task_and_path(each): each for each in observations}
    for failure in failures:
        last = last_of_task.get(task_and_path(failure), failure)
        has_run_since = last.origin.began > failure.origin.began
        if has_run_since or failure.state == "success" or now - failure.seen >= RECENT_SECONDS:
            continue
        folder = folders[failure.origin.conn_id, last.summary.path]
        folder.name = folder.name or _label(failure.origin.run, failure.origin.match)
        # A folder is idle only once all of its tasks have succeeded.
        has_been_idle_since = folder.checked(failure) > failure.seen
        if not has_been_idle_since:
            folder.failures.append(failure)


def _is_no_longer_listed(folder: FolderSummaries, listed_at: dict[tuple[str, str], float]) -> bool:
    """Whether its training run's folders were looked up after all that we have of it, and it was not among them."""
    sources = (*folder.looks, *folder.trainings, *folder.failures)
    is_looked_up_since = all(listed_at.get((each.task.dag_id, each.origin.run), 0) > each.seen for each in sources)
    return is_looked_up_since and not folder.selections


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
