"""
Leave out of a DAG run the folders in which its tasks would find nothing to do.

Each task puts what it learnt of its folder in an XCom. The next DAG run moves that into an Airflow Variable, which is
only a cache: without it, every folder gets a full look.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from airflow.providers.common.compat.sdk import Context, Variable
from pydantic import BaseModel

from ckpt_provider import __version__
from ckpt_provider._engine.agent.replies import Stamp
from ckpt_provider._engine.checkpoints import idle
from ckpt_provider._engine.checkpoints.config_file import RunConfig
from ckpt_provider._engine.checkpoints.configured_folders import Folder, HostOf
from ckpt_provider._engine.checkpoints.idle import Look
from ckpt_provider._engine.checkpoints.retention.config import RetentionRequest
from ckpt_provider._engine.operation import digest
from ckpt_provider._runtime import compat
from ckpt_provider.errors import CkptError

_XCOM = "looks"
_log = logging.getLogger(__name__)


class ReportsLooks:
    """A task that says what it learnt of its folders. A folder is idle only if every such task of the DAG agrees."""

    def _report_looks(self, context: Context, looks: Sequence[Look]) -> None:
        context["ti"].xcom_push(_XCOM, [each.model_dump(exclude_defaults=True) for each in looks])


class _Seen(BaseModel):
    root: str
    stamp: str
    at: float
    """When the stamp was taken, by the cluster's clock."""
    index: int | None = None
    """The map index of the folder's tasks, until their ``looks`` have been fetched."""
    looks: list[Look] = []


class _Memory(BaseModel):
    run_id: str = ""
    """The last DAG run that selected a folder."""
    folders: dict[str, _Seen] = {}


class IdleFolders:
    """:param dag_text: That of the DAG's file, since an argument that is written there may give a task work."""

    def __init__(self, context: Context, runs: Mapping[str, RunConfig], dag_text: bytes) -> None:
        ti, self._runs, self._version = context["ti"], runs, digest(dag_text, __version__)
        self._dag_id, self._run_id, self._name = ti.dag_id, ti.run_id, f"ckpt_looks_{digest(ti.dag_id)}"
        self._by_hand = context["dag_run"].run_type == "manual"
        later = context["task"].get_flat_relatives(upstream=False)
        self._tasks = [each for each in later if isinstance(each, ReportsLooks)]
        self._before, self._after = _Memory(), _Memory(run_id=ti.run_id)
        self._known: dict[str, _Seen] = {}

    def load(self) -> None:
        try:
            self._before = _Memory.model_validate_json(Variable.get(self._name, "{}") if self._tasks else "{}")
            self._known = self._with_looks(self._before)
        except Exception as error:
            _log.warning("Every folder gets a full look, since the last looks could not be read: %s", error)

    def store(self) -> None:
        if not self._tasks or (self._after.folders == self._before.folders and not self._is_fetching(self._after)):
            return
        about = f"What {self._dag_id} last saw of each training run. Without it, each gets a full look."
        try:
            Variable.set(self._name, self._after.model_dump_json(exclude_defaults=True), about)
        except Exception as error:
            _log.warning("The next DAG run looks at these folders again, since the Variable was not set: %s", error)

    async def without_idle(self, folders: Sequence[Folder], host_of: HostOf) -> list[Folder]:
        """One round trip for each connection."""
        if not self._tasks:
            return list(folders)
        by_cluster = defaultdict(list)
        for folder in (each for each in folders if not each.error):
            by_cluster[self._runs[folder.run].ssh_conn_id].append(folder)
        stamped = await asyncio.gather(*(self._stamp(host_of, *each) for each in by_cluster.items()))
        stamps = {key: found for each in stamped for key, found in each.items()}
        selected: list[Folder] = []
        for folder in folders:
            key = self._key(folder)
            if found := stamps.get(key):
                seen, stamp = found
                if (known := self._known.get(key)) and self._is_idle(folder, known, seen, stamp):
                    self._after.folders[key] = known
                    continue
                self._after.folders[key] = seen.model_copy(update={"index": len(selected)})
            selected.append(folder)
        _log.info("Nothing has changed or fallen due in %d of %d folders", len(folders) - len(selected), len(folders))
        return selected

    def _key(self, folder: Folder) -> str:
        return digest(folder.label, folder.path, self._runs[folder.run].settings, self._version)

    def _is_idle(self, folder: Folder, known: _Seen, seen: _Seen, stamp: Stamp) -> bool:
        # Each folder's interval is up to a quarter shorter, so that they do not all fall due in one DAG run.
        interval = self._runs[folder.run].full_look_every * (1 - int(self._key(folder)[:2], 16) / 1024)
        return (
            known.stamp == seen.stamp
            and 0 <= seen.at - known.at < interval
            and all(idle.still_holds(look, stamp, seen.at) for look in known.looks)
            and not (self._by_hand and any(look.has_warnings for look in known.looks))
        )

    async def _stamp(
        self, host_of: HostOf, ssh_conn_id: str | None, folders: list[Folder]
    ) -> dict[str, tuple[_Seen, Stamp]]:
        runs = {each.run: self._runs[each.run] for each in folders}
        requests = {name: RetentionRequest.read(**run.arguments("retention") or {}) for name, run in runs.items()}
        looks = {key: known.looks for key, known in self._known.items()}
        calls = [idle.stamp(each.path, requests[each.run].layout, looks.get(self._key(each), ())) for each in folders]
        host, found = await host_of(ssh_conn_id), {}
        try:
            stamps = await host.call(*calls)
        except CkptError as error:  # each folder's own tasks will meet it
            _log.warning("Could not tell which folders have changed: %s", error)
            return {}
        for folder, stamp in zip(folders, stamps, strict=True):
            if stamp:
                text = digest(stamp["digest"], stamp["free_percent"] < requests[folder.run].warn_free_percent)
                found[self._key(folder)] = _Seen(root=folder.path, stamp=text, at=host.now), stamp
        return found

    @staticmethod
    def _is_fetching(memory: _Memory) -> bool:
        return any(each.index is not None for each in memory.folders.values())

    def _with_looks(self, memory: _Memory) -> dict[str, _Seen]:
        """The folders that every task has looked at. A task that failed has left no look."""
        pulled: dict[tuple[str, int], list[Look]] = {}

        def look_of(task: Any, seen: _Seen) -> Look | None:
            place = task.task_id, (seen.index or 0) if task.get_closest_mapped_task_group() else -1
            if place not in pulled:
                ids = {"dag_id": self._dag_id, "run_id": memory.run_id, "task_id": place[0], "map_index": place[1]}
                pulled[place] = list(map(Look.model_validate, compat.get_xcom(_XCOM, **ids) or ()))
            return next((e for e in pulled[place] if e.root == seen.root and (e.at or seen.at) >= seen.at), None)

        known = {key: seen for key, seen in memory.folders.items() if seen.index is None}
        for key, seen in ((key, seen) for key, seen in memory.folders.items() if key not in known):
            if all(looks := [look_of(task, seen) for task in self._tasks]):
                known[key] = seen.model_copy(update={"index": None, "looks": looks})
        return known
