"""The one YAML file that lists the runs to look after, and the operators' arguments that follow from it."""

import posixpath
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NoReturn

from ckpt_provider._engine.checkpoints.layouts.spec import LayoutChoice
from ckpt_provider._engine.checkpoints.overlaps import nested_pair
from ckpt_provider._engine.checkpoints.retention.config import Best, RetentionRequest
from ckpt_provider._engine.checkpoints.run_location import RunLocation
from ckpt_provider._engine.checkpoints.stages.evals import Eval, EvalRequest
from ckpt_provider._engine.checkpoints.stages.transfer_tools import TransferRequest
from ckpt_provider._engine.checkpoints.stages.uploads import UploadRequest
from ckpt_provider._engine.config.arguments import Arguments
from ckpt_provider._engine.config.parsing import is_blank
from ckpt_provider._engine.config.yaml_files import MAX_CHARACTERS, check_keys, line_of, nearest, read_mapping
from ckpt_provider._engine.slurm import options
from ckpt_provider._engine.storage.request import ProofRequest
from ckpt_provider.errors import InputError

Role = Literal["sensor", "retention", "upload", "eval", "admin"]

MAX_RUNS = 1000  # Airflow maps a task at most 1,024 times

_SHARED = (*RunLocation.model_fields, *ProofRequest.model_fields)
_EVAL_KEYS = ("evals", "every", "results_dir", "max_running", "max_attempts")
_TRANSFER_KEYS = tuple(name for name in TransferRequest.model_fields if name not in _SHARED)
_UPLOAD_KEYS = (*_TRANSFER_KEYS, "max_running", "max_attempts", "share_s3_root")
_RUN_KEYS = {"ssh_conn_id", "upload", *RetentionRequest.model_fields, *_EVAL_KEYS}


class _Switches(Arguments):
    """What the file has and no request does."""

    ssh_conn_id: str | None = None
    upload: bool = False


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
            found = _picked(given, (*RunLocation.model_fields, *_EVAL_KEYS)) if given.get("evals") else None
        elif role == "upload":
            is_wanted = isinstance(upload, Mapping) or _Switches.read(upload=upload).upload
            found = _picked(given, (*_SHARED, "s3_root")) | dict(upload_settings) if is_wanted else None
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
    # Each request reads its own text. Only a notifier's arguments have types that we do not know.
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
    runs, s3_roots = {}, {}
    for name in listed:
        own, where = _section(listed, name, path), f"{path}: run {name}"
        _check_names(own, where)
        runs[name] = RunConfig(name, {**defaults, **own})
        try:
            s3_roots[name] = _checked(runs[name]).s3_root
        except InputError as error:
            keys = str(error).partition(": ")[0].split(".")
            line = _line(own, keys) or _line(own.get("upload"), keys) or _line(defaults, keys) or line_of(listed, name)
            raise InputError(f"{where}{line}: {error}") from None
    _check_overlaps(runs, s3_roots, path)
    notifiers = content.get("notifiers") or []
    if not isinstance(notifiers, list) or not all(isinstance(each, dict) and "class" in each for each in notifiers):
        raise InputError(f"{path}{line_of(content, 'notifiers')}: notifiers must be a list, each entry with a `class`")
    return Config(runs, notifiers)


def _section(parent: Mapping[Any, Any], key: Any, where: str) -> Mapping[Any, Any]:
    value = parent.get(key)
    if not isinstance(value, Mapping | None):
        raise InputError(f"{where}{line_of(parent, key)}: {key} must hold lines of the form `name: …`")
    return value or {}


def _line(value: Any, keys: list[str]) -> str:
    """The line of the innermost of these keys that the file has."""
    if not (keys and isinstance(value, Mapping) and keys[0] in value):
        return ""
    return _line(value[keys[0]], keys[1:]) or line_of(value, keys[0])


def _check_section(section: Mapping[str, Any], known: Collection[str], where: str) -> None:
    check_keys(section, known, where)
    for key, value in section.items():
        place = f"{where}{line_of(section, key)}"
        # The default might keep less, or name another machine. `ssh_conn_id: None` asks for this one.
        if is_blank(value) and (key, str(value or "").strip()) != ("ssh_conn_id", "None"):
            raise InputError(f"{place}: {key} has no value; give one, or remove the line. A lone ~ needs quotes")
        if key in ("options", "hash_options") and isinstance(value, Mapping):
            _check_options(value, where)


def _check_options(given: Mapping[str, Any], where: str) -> None:
    """A plugin may add any option to sbatch, so only what is nearly one of its own counts as a slip."""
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


def _check_names(settings: Mapping[str, Any], where: str) -> None:
    _check_section(settings, _RUN_KEYS, where)
    sections: dict[str, Collection[str]] = {
        "keep_best": Best.model_fields,
        "layout": LayoutChoice.model_fields,
        "upload": _UPLOAD_KEYS,
    }
    for key, known in sections.items():
        if isinstance(settings.get(key), Mapping):
            _check_section(settings[key], known, f"{where}: {key}")
    for name in _section(settings, "evals", where):
        _check_section(_section(settings["evals"], name, where), Eval.model_fields, f"{where}: eval {name}")


def _checked(run: RunConfig) -> RetentionRequest:
    if not run.settings.get("path"):
        raise InputError("it needs a path")
    RunLocation.read(path=run.settings["path"])
    _Switches.read(ssh_conn_id=run.settings.get("ssh_conn_id"))
    if "**" in run.path:
        raise InputError("path: ** would search the whole file system at every run; write one * for each level")
    if upload := run.arguments("upload"):
        UploadRequest.read(**upload).job()
    if not run.settings.get("evals") and (idle := _picked(run.settings, _EVAL_KEYS[1:])):
        EvalRequest.read(path=run.path, evals={"any": {"command": "true"}}, **idle)
    return RetentionRequest.read(**run.arguments("retention") or {})


def _check_overlaps(runs: Mapping[str, RunConfig], s3_roots: Mapping[str, str | None], file: str) -> None:
    def refuse(pair: tuple[str, str], cause: str) -> NoReturn:
        raise InputError(f"{file}: runs {pair[0]} and {pair[1]} overlap: {cause}")

    folders = {name: [run.ssh_conn_id or "", *run.path.rstrip("/").split("/")] for name, run in runs.items()}
    if pair := nested_pair(folders, globs=True):
        refuse(pair, f"{runs[pair[0]].path} and {runs[pair[1]].path} name the same folders")
    if pair := nested_pair({name: root.split("/") for name, root in s3_roots.items() if root}, globs=False):
        first, second = (s3_roots[name] for name in pair)
        refuse(pair, f"{first} and {second} would hold each other's checkpoints; give each an s3_root of its own")
