"""The one YAML file that lists the runs to look after, and the operators' arguments that follow from it."""

import fnmatch
import itertools
import posixpath
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from ckpt_provider._engine.arguments import Arguments
from ckpt_provider._engine.checkpoints.choice import LayoutChoice
from ckpt_provider._engine.checkpoints.rules import Best, Place, RetentionRequest
from ckpt_provider._engine.lifecycle.evals import Eval, EvalRequest
from ckpt_provider._engine.lifecycle.transfers import TransferRequest
from ckpt_provider._engine.lifecycle.uploads import UploadRequest
from ckpt_provider._engine.s3.request import ProofRequest
from ckpt_provider._engine.yaml_files import check_keys, line_of, read_mapping
from ckpt_provider.errors import InputError

Role = Literal["sensor", "retention", "upload", "eval", "admin"]

_SHARED = (*Place.model_fields, *ProofRequest.model_fields)
_EVAL_KEYS = ("evals", "every", "results_dir", "max_running", "max_attempts")
_TRANSFER_KEYS = tuple(name for name in TransferRequest.model_fields if name not in _SHARED)
_UPLOAD_KEYS = (*_TRANSFER_KEYS, "max_running", "max_attempts")
_RUN_KEYS = {"ssh_conn_id", "upload", *RetentionRequest.model_fields, *_EVAL_KEYS}


@dataclass(frozen=True)
class RunConfig:
    name: str
    settings: Mapping[str, Any]

    @property
    def ssh_conn_id(self) -> str | None:
        name = str(self.settings.get("ssh_conn_id")).strip()
        return None if name == "None" else name

    @property
    def path(self) -> str:
        path = posixpath.normpath(str(self.settings["path"]).strip())
        return path if path.startswith(("/", "~")) else f"~/{path}"

    @property
    def is_glob(self) -> bool:
        return bool(re.search(r"[*?[]", self.path))

    def match_of(self, folder: str) -> str:
        """What the glob's wildcards stand for in one of its folders. It sets that experiment's places apart."""
        pairs = zip(reversed(self.path.split("/")), reversed(folder.split("/")), strict=False)
        return "/".join(reversed([found for part, found in pairs if re.search(r"[*?[]", part) and part != found]))

    def arguments(self, role: Role, path: str | None = None, match: str = "") -> dict[str, Any] | None:
        """For the operator of that role, or None if this run has no use for it."""
        given = {**self.settings, "path": path or self.path}
        for name in ("s3_root", "results_dir"):
            if match and given.get(name):
                given[name] = f"{str(given[name]).strip().rstrip('/')}/{match}"
        upload = given.get("upload")
        upload_settings = upload if isinstance(upload, Mapping) else {}
        if role == "eval":
            found = _picked(given, (*Place.model_fields, *_EVAL_KEYS)) if given.get("evals") else None
        elif role == "upload":
            found = (
                _picked(given, (*_SHARED, "s3_root")) | dict(upload_settings) if upload not in (None, False) else None
            )
        elif role == "admin":
            found = _picked(given, (*_SHARED, "s3_root")) | _picked(upload_settings, _TRANSFER_KEYS)
        elif role == "sensor":
            found = _picked(given, _SHARED) | {"s3_uri": given["s3_root"]} if given.get("s3_root") else None
            if found and given.get("require_markers"):
                request = RetentionRequest.read(**_picked(given, RetentionRequest.model_fields))
                found["exclude"] = [*request.exclude, *request.require_markers]
        else:
            found = _picked(given, RetentionRequest.model_fields)
            if evals := self.arguments("eval"):
                own = RetentionRequest.read(**found).require_evals
                found["require_evals"] = EvalRequest.read(**evals).required() | own
        return found


@dataclass(frozen=True)
class Config:
    runs: dict[str, RunConfig]
    notifiers: list[dict[str, Any]]


def _picked(settings: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: settings[name] for name in names if name in settings}


def load(path: str) -> Config:
    content = read_mapping(path, numbers_as_typed=True)
    check_keys(content, ("defaults", "runs", "notifiers"), path)
    defaults = _section(content, "defaults", path)
    _check_names(defaults, f"{path}: defaults")
    runs = {}
    for key in _section(content, "runs", path):
        name, where = str(key), f"{path}: run {key}"
        own = _section(content["runs"], key, path)
        _check_names(own, where)
        runs[name] = RunConfig(name, {**defaults, **own})
        try:
            _check_values(runs[name])
        except InputError as error:
            raise InputError(f"{where}{line_of(content['runs'], key)}: {error}") from None
    if not runs:
        raise InputError(f"{path} lists no runs; put them under `runs:`, each with a name and a path")
    for one, other in itertools.combinations(runs.values(), 2):
        if overlap := _overlap(one, other):
            raise InputError(f"{path}: runs {one.name} and {other.name} overlap: {overlap}")
    notifiers = content.get("notifiers") or []
    if not isinstance(notifiers, list) or not all(isinstance(each, dict) and "class" in each for each in notifiers):
        raise InputError(f"{path}{line_of(content, 'notifiers')}: notifiers must be a list, each entry with a `class`")
    return Config(runs, notifiers)


def _section(parent: Mapping[Any, Any], key: Any, where: str) -> Mapping[Any, Any]:
    value = parent.get(key)
    if not isinstance(value, Mapping | None):
        raise InputError(f"{where}{line_of(parent, key)}: {key} must hold lines of the form `name: …`")
    return value or {}


def _check_names(settings: Mapping[str, Any], where: str) -> None:
    check_keys(settings, _RUN_KEYS, where)
    for key, value in settings.items():
        # The default might keep less, or name another machine.
        if value is None or str(value).strip() in ("", *(() if key == "ssh_conn_id" else ("None",))):
            raise InputError(f"{where}{line_of(settings, key)}: {key} has no value; give one, or remove the line")
    models: dict[str, type[Arguments]] = {"keep_best": Best, "layout": LayoutChoice}
    for key, model in models.items():
        if isinstance(settings.get(key), Mapping):
            check_keys(settings[key], model.model_fields, f"{where}: {key}")
    if not isinstance(settings.get("upload"), bool):
        check_keys(_section(settings, "upload", where), _UPLOAD_KEYS, f"{where}: upload")
    for name in _section(settings, "evals", where):
        check_keys(_section(settings["evals"], name, where), Eval.model_fields, f"{where}: eval {name}")


def _check_values(run: RunConfig) -> None:
    if not run.settings.get("path"):
        raise InputError("it needs a path")
    if "**" in run.path:
        raise InputError("** in a path would search the whole file system at every run; write one * for each level")
    RetentionRequest.read(**run.arguments("retention") or {})
    if upload := run.arguments("upload"):
        UploadRequest.read(**upload).job()


def nests(one: str, other: str) -> bool:
    """Whether two paths, which may be globs, are one folder or lie one in the other."""
    pairs = zip(one.rstrip("/").split("/"), other.rstrip("/").split("/"), strict=False)
    return all(a == b or fnmatch.fnmatchcase(a, b) or fnmatch.fnmatchcase(b, a) for a, b in pairs)


def _overlap(one: RunConfig, other: RunConfig) -> str:
    if one.ssh_conn_id == other.ssh_conn_id and nests(one.path, other.path):
        return f"{one.path} and {other.path} name the same folders"
    first, second = (RetentionRequest.read(**run.arguments("retention") or {}).s3_root for run in (one, other))
    if first and second and (f"{first}/".startswith(f"{second}/") or f"{second}/".startswith(f"{first}/")):
        return f"{first} and {second} would hold each other's checkpoints; give each an s3_root of its own"
    return ""
