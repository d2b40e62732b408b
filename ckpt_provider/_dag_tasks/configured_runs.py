"""The training runs of ``checkpoints.yaml``, as the tasks of the checkpoint DAGs need them."""

import asyncio
import dataclasses
import logging
import pkgutil
import time
from pathlib import Path
from typing import Any

from airflow.providers.common.compat.sdk import (
    AirflowFailException,
    AirflowSkipException,
    BaseNotifier,
    Context,
    conf,
    get_current_context,
)

from ckpt_provider._dag_tasks import selection_summary
from ckpt_provider._dag_tasks.idle_folders import IdleFolders
from ckpt_provider._engine.checkpoints import config_file, configured_folders
from ckpt_provider._engine.checkpoints.config_file import Config, Role, RunConfig
from ckpt_provider._engine.checkpoints.configured_folders import Folder
from ckpt_provider._engine.checkpoints.retention.config import RetentionRequest
from ckpt_provider._engine.summaries import Origin
from ckpt_provider._runtime import failures, notifiers, summary_xcoms
from ckpt_provider._runtime.ssh_connection import shared_hosts
from ckpt_provider._runtime.worker import fail_without_retry
from ckpt_provider.errors import InputError

_FORM_FIELDS = ("runs", "match", "plan_only", "retry_failed", "full_look")
_FILE_NAME = "checkpoints.yaml"
_log = logging.getLogger(__name__)


class ConfiguredRuns:
    @failures.reported_in_parsing()
    def __init__(self, dag_file: str) -> None:
        self._dag_file = Path(dag_file)
        named = conf.get("ckpt", "checkpoints_config", fallback=None)
        self._file = named or str(Path(dag_file).with_name(_FILE_NAME))
        self._config = config_file.load(self._file) if named or Path(self._file).exists() else Config({}, [])
        self.is_empty = not self._config.runs
        self.notifiers = [_notifier(dict(each), self._file) for each in self._config.notifiers]

    def select(self) -> list[str]:
        """
        A task: find the folders of the training runs that the form chose, and return a label for each.

        If the form is left as it is, the folders in which nothing has changed or fallen due are left out.
        """
        context = get_current_context()
        params = context["params"]
        with fail_without_retry():
            names = params.get("runs") or list(self._config.runs)
            idle = None
            if not (_names_a_checkpoint(context) or any(map(params.get, _FORM_FIELDS))):
                idle = IdleFolders(context, self._config.runs, self._dag_text())
                idle.load()
            found, folders = asyncio.run(self._folders(names, params.get("match"), idle))
            labels = [folder.label for folder in folders]
            if "plan_only" in params:  # only checkpoint_gc has this field, and one DAG's warning is enough
                self._warn_of_empty_globs(set(names) - {folder.run for folder in found}, context)
            if _names_a_checkpoint(context) and len(folders) != 1:
                raise InputError(f"a checkpoint belongs to one run; choose one of {', '.join(labels)}")
        if idle:
            idle.store()
        context["ti"].xcom_push("targets", [folder.model_dump() for folder in folders])
        if not params.get("match"):  # which would leave folders out of the list
            summary = selection_summary.summarize(self._config.runs, names, found, folders)
            summary_xcoms.publish("folder", Origin(began=time.time()), summary, context["ti"])
        return labels

    def selected_folder(self, select_task_id: str, context: Context) -> Folder:
        """The folder of a task that is mapped over the result of ``select``."""
        return self.selected_folders(select_task_id, context)[context["ti"].map_index or 0]

    def selected_folders(self, select_task_id: str, context: Context) -> list[Folder]:
        return list(map(Folder.model_validate, context["ti"].xcom_pull(select_task_id, key="targets") or ()))

    @fail_without_retry()
    def named_folder(self, name: str, match: str | None, expected_path: str | None) -> Folder:
        folders, _ = asyncio.run(self._folders([name], match))
        if len(folders) != 1:
            raise InputError(f"give match, as one of: {', '.join(each.match for each in folders) or 'nothing yet'}")
        (folder,) = folders
        if expected_path and not folder.error and expected_path != folder.path:
            raise InputError(f"{folder.label} is now {folder.path}, not {expected_path}")
        return folder

    @fail_without_retry()
    def arguments(self, role: Role, folder: Folder, context: Context, written: dict[str, Any]) -> dict[str, Any]:
        """
        The arguments of a task for one folder. Skips or fails the task if it has nothing to do there.

        :param written: What the DAG file gives the task. It counts as settings: ``evals`` there is work to do.
        """
        run = self.run(folder.run)
        run = dataclasses.replace(run, settings={**written, **run.settings})
        arguments = run.arguments(role, folder.path, folder.match)
        if arguments is None or (role == "upload" and _names_a_checkpoint(context)):
            raise AirflowSkipException(f"{folder.label} has no use for this task")
        if folder.error:
            raise (AirflowSkipException if role == "sensor" else AirflowFailException)(folder.error)
        context["ti"].xcom_push("target", folder.model_dump(include={"run", "match"}))  # for the Checkpoints tab
        summary_xcoms.name_folder(context, folder.run, folder.match)
        return arguments | {"ssh_conn_id": run.ssh_conn_id}

    def _dag_text(self) -> bytes:
        return self._dag_file.read_bytes() if self._dag_file.is_file() else b""  # it may be in a zip file

    def _warn_of_empty_globs(self, names: set[str], context: Context) -> None:
        """A glob that matches no folder gets no task, so nothing else would tell the notifiers."""
        warnings = []
        for run in map(self.run, sorted(names)) if self.notifiers else ():
            text = f"No folder matches {run.path}, so nothing of the run {run.name} is collected. Is the path right?"
            every = RetentionRequest.read(**run.arguments("retention") or {}).warn_every
            warnings += notifiers.unsent(f"{run.ssh_conn_id or ''}:{run.path}", {"glob": text}, every)
        for error in notifiers.notify(self.notifiers, context, warnings):  # the other runs must still be collected
            _log.error("%s", error)

    def run(self, name: str) -> RunConfig:
        if name not in self._config.runs:
            raise InputError(f"{self._file} has no run {name!r}; it has {', '.join(self._config.runs) or 'none'}")
        return self._config.runs[name]

    async def _folders(
        self, names: list[str], match: str | None, idle: IdleFolders | None = None
    ) -> tuple[list[Folder], list[Folder]]:
        """All of these training runs' folders, and those that are not idle."""
        clusters = {self.run(name).ssh_conn_id for name in names}
        if self.is_empty:
            _log.warning("There is no %s, so there is nothing to do", self._file)
        # The other training runs of these clusters are looked up too, to find overlaps that only links reveal.
        neighbours = [run for run in self._config.runs.values() if run.ssh_conn_id in clusters]
        async with shared_hosts() as host_of:
            folders = [each for each in await configured_folders.find(neighbours, host_of, _log) if each.run in names]
            if idle:
                return folders, await idle.without_idle(folders, host_of)
        if match := (match or "").strip().strip("/"):
            known = ", ".join(each.match for each in folders if each.match) or "none"
            if not (folders := [each for each in folders if match in (each.match, each.label) or not each.path]):
                raise InputError(f"no experiment is called {match!r}; there are {known}")
        return folders, folders


def _names_a_checkpoint(context: Context) -> bool:
    return context["params"].get("checkpoint") not in (None, "")


def _notifier(fields: dict[str, Any], file: str) -> BaseNotifier:
    name = fields.pop("class")
    try:
        kind = pkgutil.resolve_name(str(name))
        if not (isinstance(kind, type) and issubclass(kind, BaseNotifier)):
            raise TypeError("it is not an Airflow notifier")
        return kind(**fields)
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise InputError(f"{file}: cannot make the notifier {name}: {error}") from None
