"""Read checkpoints.yaml, which lists the training runs to look after, and derive the operators' arguments from it."""

import os
import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NoReturn

from ckpt_provider._engine.checkpoints.layouts.spec import LayoutChoice
from ckpt_provider._engine.checkpoints.overlaps import nested_pair
from ckpt_provider._engine.checkpoints.retention.config import Best, RetentionRequest, Slim
from ckpt_provider._engine.checkpoints.run_location import RunLocation
from ckpt_provider._engine.checkpoints.stages.evals import Eval, EvalRequest
from ckpt_provider._engine.checkpoints.stages.transfer_tools import TransferRequest
from ckpt_provider._engine.checkpoints.stages.uploads import UploadRequest
from ckpt_provider._engine.config.arguments import ArgumentError, Arguments
from ckpt_provider._engine.config.parsing import LongDuration, is_blank
from ckpt_provider._engine.config.yaml_files import MAX_CHARACTERS, Keys, check_keys, line_of, nearest, read_mapping
from ckpt_provider._engine.slurm import local_script, options
from ckpt_provider._engine.storage.archive import is_s3
from ckpt_provider._engine.storage.request import ProofRequest
from ckpt_provider.errors import InputError

Role = Literal["sensor", "retention", "upload", "eval", "admin"]
_Settings = Mapping[str, Any]

MAX_RUNS = 1000  # Airflow maps a task at most 1,024 times

_SHARED = (*RunLocation.model_fields, *ProofRequest.model_fields)
_ROOTS = ("archive_root", "s3_root")
_EVAL_KEYS = ("evals", "every", "results_dir", "max_running", "max_attempts")
_TRANSFER_KEYS = tuple(name for name in TransferRequest.model_fields if name not in _SHARED)
_UPLOAD_KEYS = (*_TRANSFER_KEYS, "max_running", "max_attempts", "share_s3_root")
_RUN_KEYS = {"ssh_conn_id", "upload", "full_look_every", *RetentionRequest.model_fields, *_EVAL_KEYS}


class _Switches(Arguments):
    """The keys of a training run that belong to no request."""

    ssh_conn_id: str | None = None
    upload: bool = False
    full_look_every: LongDuration = 6 * 3600


@dataclass(frozen=True)
class RunConfig:
    """One entry of ``runs``, with the file's ``defaults`` filled in."""

    name: str
    settings: _Settings

    @property
    def ssh_conn_id(self) -> str | None:
        return _Switches.read(ssh_conn_id=self.settings.get("ssh_conn_id")).ssh_conn_id

    @property
    def full_look_every(self) -> float:
        return _Switches.read(full_look_every=self.settings.get("full_look_every")).full_look_every

    @property
    def path(self) -> str:
        path = posixpath.normpath(str(self.settings["path"]).strip())
        return path if path.startswith(("/", "~")) else f"~/{path}"

    @property
    def is_glob(self) -> bool:
        return bool(re.search(r"[*?[]", self.path))

    def match_of(self, folder: str) -> str:
        """What the glob's wildcards stand for in one folder: ``exp7`` for ``/runs/exp7/ckpt`` of ``/runs/*/ckpt``."""
        pairs = zip(reversed(self.path.split("/")), reversed(folder.split("/")), strict=False)
        return "/".join(reversed([found for part, found in pairs if re.search(r"[*?[]", part) and part != found]))

    def arguments(self, role: Role, path: str | None = None, match: str = "") -> dict[str, Any] | None:
        """
        The arguments for the operator of that role, or None if this training run has no use for it.

        :param path: One folder of a glob. It gets a subfolder ``match`` of the archive and of ``results_dir``.
        """
        given = {**self.settings, "path": path or self.path}
        for name in (*_ROOTS, "results_dir"):
            if match and given.get(name):
                given[name] = f"{str(given[name]).strip().rstrip('/')}/{match}"
        return _ARGUMENTS[role](given)


@dataclass(frozen=True)
class Config:
    runs: dict[str, RunConfig]
    notifiers: list[dict[str, Any]]


def _picked(settings: _Settings, names: Iterable[str]) -> dict[str, Any]:
    return {name: settings[name] for name in names if name in settings}


def _for_eval(given: _Settings) -> dict[str, Any] | None:
    return _picked(given, (*RunLocation.model_fields, *_EVAL_KEYS)) if given.get("evals") else None


def _for_upload(given: _Settings) -> dict[str, Any] | None:
    shared, upload = _picked(given, (*_SHARED, *_ROOTS, "archive_every")), given.get("upload")
    if isinstance(upload, Mapping):
        return shared | dict(upload)
    return shared if _Switches.read(upload=upload).upload else None


def _for_admin(given: _Settings) -> dict[str, Any]:
    """A restore uses the same transfer tool as an upload."""
    return _picked(_for_upload(given) or given, (*_SHARED, *_ROOTS, *_TRANSFER_KEYS))


def _for_sensor(given: _Settings) -> dict[str, Any] | None:
    if not (root := given.get("archive_root") or given.get("s3_root")):
        return None
    found = _picked(given, (*_SHARED, "archive_every")) | {"s3_uri": root}
    if given.get("require_markers"):  # these need no copy
        request = RetentionRequest.read(**_picked(given, RetentionRequest.model_fields))
        found["exclude"] = [*request.exclude, *request.require_markers]
    return found


def _for_retention(given: _Settings) -> dict[str, Any]:
    """No checkpoint is deleted before the evals of the file have run on it."""
    found = _picked(given, RetentionRequest.model_fields)
    if evals := _for_eval(given):
        named = RetentionRequest.read(**found).require_evals
        found["require_evals"] = EvalRequest.read(**evals).required() | named
    return found


_ARGUMENTS: dict[Role, Callable[[_Settings], dict[str, Any] | None]] = {
    "eval": _for_eval,
    "upload": _for_upload,
    "admin": _for_admin,
    "sensor": _for_sensor,
    "retention": _for_retention,
}


def load(path: str) -> Config:
    # Values stay text, for the request models to read. Only a notifier's arguments need YAML's own types.
    content = read_mapping(path, is_text=lambda keys: keys[0] != "notifiers")
    check_keys(content, ("defaults", "runs", "notifiers"), path)
    defaults, listed = _section(content, "defaults", path), _section(content, "runs", path)
    if not listed:
        raise InputError(f"{path} lists no runs; put them under `runs:`, each with a name and a path")
    if len(listed) > MAX_RUNS:
        raise InputError(f"{path} lists more than {MAX_RUNS:,} runs; one run's path may be a glob for many folders")
    if len(str(defaults)) * len(listed) > MAX_CHARACTERS:
        raise InputError(f"{path}: with its defaults written out for each run it passes {MAX_CHARACTERS >> 20} MiB")
    _check_names(defaults, f"{path}: defaults")
    runs, roots = {}, {}
    for name in listed:
        own, where = _section(listed, name, path), f"{path}: run {name}"
        _check_names(own, where)
        runs[name] = RunConfig(name, _with_scripts_beside(path, {**_without_root(defaults, own), **own}))
        try:
            roots[name] = _checked(runs[name]).archive_root
        except InputError as error:
            keys = error.faults[0][0] if isinstance(error, ArgumentError) else ()
            line = _line(own, keys) or _line(own.get("upload"), keys) or _line(defaults, keys) or line_of(listed, name)
            raise InputError(f"{where}{line}: {error}") from None
    _check_overlaps(runs, roots, path)
    notifiers = content.get("notifiers") or []
    if not isinstance(notifiers, list) or not all(isinstance(each, dict) and "class" in each for each in notifiers):
        raise InputError(f"{path}{line_of(content, 'notifiers')}: notifiers must be a list, each entry with a `class`")
    return Config(runs, notifiers)


def _without_root(defaults: _Settings, own: _Settings) -> _Settings:
    """A run's own archive takes the place of the default one, by whichever name either is given."""
    return {name: value for name, value in defaults.items() if not (name in _ROOTS and _picked(own, _ROOTS))}


def _with_scripts_beside(file: str, settings: _Settings) -> _Settings:
    """An eval's ``local_script`` starts at this file's folder, whichever DAG or command reads the file."""

    def located(spec: Any) -> Any:
        if not (spec and isinstance(written := spec.get("local_script"), str)):
            return spec
        return {**spec, "local_script": local_script.locate(written.strip(), os.path.dirname(file))}

    evals = {name: located(spec) for name, spec in (settings.get("evals") or {}).items()}
    return {**settings, "evals": evals} if evals else settings


def _section(parent: Mapping[Any, Any], key: Any, where: str) -> Mapping[Any, Any]:
    value = parent.get(key)
    if not isinstance(value, Mapping | None):
        raise InputError(f"{where}{line_of(parent, key)}: {key} must hold lines of the form `name: …`")
    return value or {}


def _line(value: Any, keys: Keys) -> str:
    """The line of the innermost of these keys that the file has."""
    if not (keys and isinstance(value, Mapping) and keys[0] in value):
        return ""
    return _line(value[keys[0]], keys[1:]) or line_of(value, keys[0])


def _check_section(section: _Settings, known: Collection[str], where: str) -> None:
    check_keys(section, known, where)
    for key, value in section.items():
        place = f"{where}{line_of(section, key)}"
        # A blank would take the default, which might keep less. Only `ssh_conn_id: None` is meant: it is this machine.
        if is_blank(value) and (key, str(value or "").strip()) != ("ssh_conn_id", "None"):
            raise InputError(f"{place}: {key} has no value; give one, or remove the line. A lone ~ needs quotes")
        if key in ("options", "hash_options") and isinstance(value, Mapping):
            _check_options(value, where)


def _check_options(given: _Settings, where: str) -> None:
    """A Slurm plugin may add any option to sbatch, so an unknown one is refused only if it is close to a known one."""
    spellings: dict[str, dict[str, Any]] = {}
    for key, value in given.items():
        name, line = options.canonical(key), line_of(given, key)
        may_be_valid = name.startswith("container-") or any(each.startswith(name) for each in options.KNOWN)
        spellings.setdefault(name, {})[key] = value
        try:
            options.from_mapping(spellings[name])
        except InputError as error:
            raise InputError(f"{where}{line}: {error}") from None
        if not may_be_valid and (meant := nearest(name, options.KNOWN, 0.75)):
            raise InputError(f"{where} has an unknown option {key!r}{line}; did you mean {meant}?")


def _check_names(settings: _Settings, where: str) -> None:
    _check_section(settings, _RUN_KEYS, where)
    sections: dict[str, Collection[str]] = {
        "keep_best": Best.model_fields,
        "layout": LayoutChoice.model_fields,
        "slim": Slim.model_fields,
        "upload": _UPLOAD_KEYS,
    }
    for key, known in sections.items():
        if isinstance(settings.get(key), Mapping):
            _check_section(settings[key], known, f"{where}: {key}")
    for name in _section(settings, "evals", where):
        _check_section(_section(settings["evals"], name, where), Eval.model_fields, f"{where}: eval {name}")


def _checked(run: RunConfig) -> RetentionRequest:
    """Read every request of a training run, so that a mistake shows when the file is loaded."""
    if not run.settings.get("path"):
        raise InputError("it needs a path")
    RunLocation.read(path=run.settings["path"])
    _Switches.read(**_picked(run.settings, ("ssh_conn_id", "full_look_every")))
    if "**" in run.path:
        raise ArgumentError(
            (("path",), "** would search the whole file system at every run; write one * for each level")
        )
    if upload := run.arguments("upload"):
        UploadRequest.read(**upload).job()
    if not run.settings.get("evals") and (unused := _picked(run.settings, _EVAL_KEYS[1:])):
        EvalRequest.read(path=run.path, evals={"any": {"command": "true"}}, **unused)
    return RetentionRequest.read(**run.arguments("retention") or {})


def _check_overlaps(runs: Mapping[str, RunConfig], roots: Mapping[str, str], file: str) -> None:
    def refuse(pair: tuple[str, str], cause: str) -> NoReturn:
        raise InputError(f"{file}: runs {pair[0]} and {pair[1]} overlap: {cause}")

    folders = {name: [run.ssh_conn_id or "", *run.path.rstrip("/").split("/")] for name, run in runs.items()}
    if pair := nested_pair(folders, globs=True):
        refuse(pair, f"{runs[pair[0]].path} and {runs[pair[1]].path} name the same folders")
    places = {name: ["" if is_s3(root) else folders[name][0], *root.split("/")] for name, root in roots.items() if root}
    if pair := nested_pair(places, globs=False):
        first, second = (roots[name] for name in pair)
        key = "s3_root" if is_s3(first) else "archive_root"
        refuse(pair, f"{first} and {second} would hold each other's checkpoints; give each an {key} of its own")
