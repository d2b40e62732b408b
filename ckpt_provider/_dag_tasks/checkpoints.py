"""How the tasks of the checkpoint DAGs get their arguments from ``checkpoints.yaml``."""

import asyncio
import itertools
import logging
import pkgutil
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

from airflow.sdk import BaseNotifier, Context, conf, get_current_context
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException
from pydantic import BaseModel

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.checkpoints import config_file
from ckpt_provider._engine.checkpoints.config_file import Config, Role, RunConfig
from ckpt_provider._engine.checkpoints.retention.config import RetentionRequest
from ckpt_provider._runtime import notifiers
from ckpt_provider._runtime.ssh_connection import ClusterHook
from ckpt_provider._runtime.worker import fail_without_retry
from ckpt_provider.errors import CkptError, InputError

_FILE_NAME = "checkpoints.yaml"
PER_TARGET: dict[str, Any] = {
    "path": "",  # set, with the rest, by Runs.configure
    "map_index_template": "{{ target | default('') }}",
    "deferrable": False,
    "execution_timeout": timedelta(minutes=30),  # the DAG's runs do not overlap, so none may wait for ever
}
_log = logging.getLogger(__name__)


class _Target(BaseModel):
    """One folder of one configured run."""

    run: str
    match: str = ""
    path: str = ""
    error: str = ""

    @property
    def label(self) -> str:
        return f"{self.run}/{self.match}".rstrip("/")


class ConfiguredRuns:
    """:param dag_file: The config is ``[ckpt] checkpoints_config``, or else ``checkpoints.yaml`` beside this file."""

    def __init__(self, dag_file: str) -> None:
        named = conf.get("ckpt", "checkpoints_config", fallback=None)
        self._file = named or str(Path(dag_file).with_name(_FILE_NAME))
        self._config = config_file.load(self._file) if named or Path(self._file).exists() else Config({}, [])
        self.notifiers = [_notifier(dict(each), self._file) for each in self._config.notifiers]

    @property
    def dag_arguments(self) -> dict[str, Any]:
        """For a DAG that runs every five minutes, once there is a config."""
        arguments = {"schedule": "*/5 * * * *", "catchup": False, "max_active_runs": 1, "tags": {"checkpoints"}}
        return arguments | ({} if self._config.runs else {"is_paused_upon_creation": True})

    def select(self) -> list[str]:
        """A task: find the folders of the runs that the form chose. One that cannot be found fails by itself."""
        context = get_current_context()
        params = context["params"]
        with fail_without_retry():
            names = params.get("runs") or list(self._config.runs)
            targets = self._targets(names, params.get("match"))
            if "plan_only" in params:  # one of the two DAGs is enough
                self._warn_of_idle_globs(set(names) - {each.run for each in targets}, context)
            if params.get("checkpoint") not in (None, "") and len(targets) != 1:
                raise InputError(
                    f"a checkpoint belongs to one run; choose one of {', '.join(t.label for t in targets)}"
                )
        context["ti"].xcom_push("targets", [target.model_dump() for target in targets])
        return [target.label for target in targets]

    def configure(self, role: Role) -> Callable[[Context], None]:
        """A ``pre_execute`` hook. Arguments that are set this late are never taken for templates."""

        def apply(context: Context) -> None:
            ti, params = context["ti"], context["params"]
            with fail_without_retry():
                if role == "admin":
                    target = self._one_target(params["run"], params["match"])
                    if not target.error and params["expected_path"] not in (None, "", target.path):
                        raise InputError(f"{target.label} is now {target.path}, not {params['expected_path']}")
                else:
                    target = _Target.model_validate(ti.xcom_pull("select", key="targets")[ti.map_index])
                run = self._run(target.run)
                context["target"] = target.label  # type: ignore[typeddict-unknown-key]
                arguments = run.arguments(role, target.path, target.match)
            if arguments is None or (role == "upload" and params.get("checkpoint") not in (None, "")):
                raise AirflowSkipException(f"{target.label} has no use for this task")
            if target.error:
                raise (AirflowSkipException if role == "sensor" else AirflowFailException)(target.error)
            ti.xcom_push("target", target.model_dump(include={"run", "match"}))
            for name, value in (arguments | _from_form(role, context) | {"ssh_conn_id": run.ssh_conn_id}).items():
                setattr(context["task"], name, value)

        return apply

    def _warn_of_idle_globs(self, names: set[str], context: Context) -> None:
        """A glob that matches no folder gets no task, so nothing else would tell the notifiers."""
        warnings = []
        for run in map(self._run, sorted(names)) if self.notifiers else ():
            text = f"No folder matches {run.path}, so nothing of the run {run.name} is collected. Is the path right?"
            every = RetentionRequest.read(**run.arguments("retention") or {}).warn_every
            warnings += notifiers.unsent(f"{run.ssh_conn_id or ''}:{run.path}", {"glob": text}, every)
        for error in notifiers.notify(self.notifiers, context, warnings):  # the other runs must still be collected
            _log.error("%s", error)

    def _run(self, name: str) -> RunConfig:
        if name not in self._config.runs:
            raise InputError(f"{self._file} has no run {name!r}; it has {', '.join(self._config.runs) or 'none'}")
        return self._config.runs[name]

    def _one_target(self, name: str, match: str | None) -> _Target:
        targets = self._targets([name], match)
        if len(targets) != 1:
            raise InputError(f"give match, as one of: {', '.join(each.match for each in targets) or 'nothing yet'}")
        return targets[0]

    def _targets(self, names: list[str], match: str | None) -> list[_Target]:
        chosen = {self._run(name).name for name in names}
        if not self._config.runs:
            _log.warning("There is no %s, so there is nothing to do", self._file)
        # The other runs of these clusters are looked up too, to find overlaps that only links reveal.
        clusters = {self._config.runs[name].ssh_conn_id for name in chosen}
        found = asyncio.run(_expand([run for run in self._config.runs.values() if run.ssh_conn_id in clusters]))
        targets = [each for each in found if each.run in chosen]
        if match := (match or "").strip().strip("/"):
            known = ", ".join(each.match for each in targets if each.match) or "none"
            if not (targets := [each for each in targets if match in (each.match, each.label) or not each.path]):
                raise InputError(f"no experiment is called {match!r}; there are {known}")
        return targets


def _from_form(role: Role, context: Context) -> dict[str, Any]:
    params = context["params"]
    if role == "retention":
        return {"delete": False} if params["plan_only"] else {}
    if role == "eval":
        return {name: params[name] for name in ("checkpoint", "retry_failed")} | {"forget_other_evals": True}
    if role == "admin":
        names = ("action", "checkpoint", "note", "save", "as_is", "poll_interval")
        return {name: params[name] for name in names} | {"by": context["dag_run"].triggering_user_name}
    return {}


async def _expand(runs: list[RunConfig]) -> list[_Target]:
    async def folders(run: RunConfig) -> list[_Target]:
        try:
            async with ClusterHook(run.ssh_conn_id).host() as host:
                paths = await host.one(api.find_folders, pattern=run.path) if run.is_glob else [run.path]
                if not paths:
                    _log.warning("No folder matches %s yet", run.path)
                targets = [_Target(run=run.name, match=run.match_of(path) if run.is_glob else "") for path in paths]
                for target, path in zip(targets, paths, strict=True):
                    try:
                        target.path = await host.resolve("the checkpoint folder", path, "folder")
                    except InputError as error:
                        target.error = str(error)
                return targets
        except CkptError as error:
            return [_Target(run=run.name, error=str(error))]

    by_run = await asyncio.gather(*map(folders, runs))
    placed = [(run.ssh_conn_id or "", each.path, each) for run, ts in zip(runs, by_run, strict=True) for each in ts]
    for (_, path), same in itertools.groupby(sorted(placed, key=lambda row: row[:2]), key=lambda row: row[:2]):
        if path and len(twins := [target for *_, target in same]) > 1:
            for target in twins:
                target.error = f"{' and '.join(each.label for each in twins)} overlap: both are {path}"
    return [target for targets in by_run for target in targets]


def _notifier(fields: dict[str, Any], file: str) -> BaseNotifier:
    name = fields.pop("class")
    try:
        kind = pkgutil.resolve_name(str(name))
        if not (isinstance(kind, type) and issubclass(kind, BaseNotifier)):
            raise TypeError("it is not an Airflow notifier")
        return kind(**fields)
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise InputError(f"{file}: cannot make the notifier {name}: {error}") from None
