"""Allow training to start from step 0 only if the folder has no trace of a checkpoint, in it or below it."""

import posixpath
import re

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.checkpoints.layouts.builtin import LAYOUTS
from ckpt_provider._engine.checkpoints.run_folder import RunFolder
from ckpt_provider._engine.checkpoints.snapshot import unknown_names
from ckpt_provider._engine.checkpoints.snapshot.model import Snapshot
from ckpt_provider._engine.checkpoints.snapshot.unknown_names import (
    ARRAYS,
    COUNTER,
    MODEL_WORDS,
    TEXT_AND_MEDIA,
    WEIGHTS,
)
from ckpt_provider._engine.config.spelling import argument
from ckpt_provider._engine.operation import Log
from ckpt_provider.errors import InputError

_SHOWN = 3
_SUFFIX = r"(?:\.(?:gz|bz2|xz|zst|lz4|tmp|part|bak|old))*$"
"""A compressed, staged or set-aside file is still a trace of a checkpoint."""
_MODEL_FILE = "|".join(
    (
        rf"(?:{WEIGHTS}|\.gguf|\.onnx|\.data-[0-9]+-of-[0-9]+){_SUFFIX}",
        rf"(?:{MODEL_WORDS}|latest|policy|agent)[^/]*(?:{ARRAYS}|\.(?:zip|pb|joblib|dat)){_SUFFIX}",
        r"(?:model|weights)[-_]?[0-9]+$",
    )
)
_LOOKS_LIKE_ONE = re.compile(rf"{COUNTER}|{_MODEL_FILE}|\.(?:pt|tar){_SUFFIX}|^(?:\d+|ckpts?|checkpoints?)$", re.I)
_PART_OF_ONE = "|".join(
    (
        _MODEL_FILE,
        rf"^(?!.*(?:data|cache|feature|token|embed|latent)).*\.pt{_SUFFIX}",
        r"/ep[0-9]+-ba[0-9]+",
        rf"(?:ckpt|checkpoint|snapshot|save)[^/]*/.*{ARRAYS}$",
        rf"{COUNTER}(?!.*{TEXT_AND_MEDIA}$)(?!.*tfevents)",
        r"(?:ckpt|checkpoint)[-_]?[0-9]+/",
        r"/_CHECKPOINT_METADATA$",
    )
)
"""Paths of files below the run's folder. Logs and samples that are filed by step do not match."""


async def require_allowed(folder: RunFolder, start_fresh: bool, fallback_path: str | None, log: Log) -> None:
    """Raise unless training may start afresh in a folder that has no checkpoint to resume from."""
    await _refuse_traces(folder, fallback_path, log)
    offered, catalog = unknown_names.advice(folder.snapshot), folder.catalog
    if not (start_fresh or fallback_path):
        none = f"{folder.root} holds no checkpoint; set {argument('start_fresh')} if training may begin from nothing"
        raise InputError(". ".join([none, *offered]))
    if folder.trash or catalog.resumed or catalog.copies or catalog.has_moved_out or catalog.pointed or catalog.jobs:
        raise InputError(f"{folder.root} has had checkpoints and holds none; restore one, or move its .ckpt away")
    log.warning("%s", ". ".join([f"{folder.root} holds no checkpoint, so training starts afresh", *offered]))


async def _refuse_traces(folder: RunFolder, fallback_path: str | None, log: Log) -> None:
    snapshot = folder.snapshot
    broken = [f"{e.name} {e.unusable_reason or 'bears no step; name it in path'}" for e in snapshot.checkpoints]
    if broken:
        reasons = f"no checkpoint in {snapshot.root} can be resumed from: {'; '.join(broken[-5:])}"
        raise InputError(". ".join([reasons, *unknown_names.advice(snapshot)]))
    skip = [fallback_path] if fallback_path else []
    below = await folder.host.one(api.find_files, root=snapshot.root, pattern=_PART_OF_ONE, skip=skip)
    _refuse_names(snapshot, [path for path in below["found"] if "/" in path])
    if below["unreadable"]:
        raise InputError(
            f"cannot tell whether {snapshot.root} holds checkpoints: {below['unreadable'][0]} cannot be read"
        )
    if below["cut_short"]:
        log.warning("%s holds too many files to search them all for checkpoints", snapshot.root)


def _refuse_names(snapshot: Snapshot, below: list[str]) -> None:
    pointers = "|".join(pointer.pattern for layout in LAYOUTS.values() for pointer in layout.pointers)
    odd = [name for name in snapshot.unrecognised if _LOOKS_LIKE_ONE.search(name) or re.fullmatch(pointers, name)]
    if not (odd or below):
        return
    offered = {name for offer in unknown_names.offers(snapshot) for name in offer.steps}
    homes = [home for home in dict.fromkeys(map(_run_folder, below)) if home and home not in offered]
    found = [name for name in odd if not any(path.startswith(f"{name}/") for path in below)][:_SHOWN] + below[:_SHOWN]
    sentences = [
        f"{snapshot.root} holds {', '.join(found)}, but no checkpoint that we recognise lies directly in it; "
        f"correct path, or set {argument('layout')}",
        *unknown_names.advice(snapshot),
    ]
    if sentences[1:] and snapshot.layout and snapshot.layout.is_pattern:
        sentences.append("If path ends in a pattern, correct that one")
    if homes:
        paths = " or ".join(posixpath.join(snapshot.root, home) for home in homes[:_SHOWN])
        sentences.append(f"To resume from what lies below, set path to {paths}")
        sentences.append("To start afresh, use a folder that holds no checkpoints")
    raise InputError(". ".join(sentences))


def _run_folder(path: str) -> str:
    """The folder that holds the checkpoint which this file is, or is part of."""
    parts = path.rstrip("/").split("/")
    numbered = (index for index, part in enumerate(parts) if part.isdigit() or re.search(COUNTER, part, re.I))
    return "/".join(parts[: next(numbered, -1)])
