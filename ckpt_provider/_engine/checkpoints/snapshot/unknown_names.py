"""Offer a layout or a pattern for unrecognised names that look like checkpoints. No I/O."""

import json
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ckpt_provider._engine.checkpoints.layouts.builtin import LAYOUTS
from ckpt_provider._engine.checkpoints.layouts.spec import LayoutChoice
from ckpt_provider._engine.checkpoints.snapshot.model import Snapshot
from ckpt_provider._engine.config.spelling import either

WEIGHTS = r"\.(?:pth|ckpt|safetensors|distcp|ocdbt|nemo|keras|pdparams|pth\.tar)"
"""Endings that only a model's files have."""
ARRAYS = r"\.(?:pt|bin|tar|pkl|pickle|h5|hdf5|npz|npy|msgpack|eqx|jld2|index)"
"""Endings that data sets have too."""
TEXT_AND_MEDIA = r"\.(?:txt|log|out|err|jsonl?|ya?ml|toml|[ct]sv|md|html|pdf|png|jpe?g|gif|svg|mp4|wav|py|sh|ipynb)"
MODEL_WORDS = "ckpt|chkpt|checkpoint|snapshot|model|weights|params|state|optim|last|best|final|net"
COUNTER = r"(?:ckpt|chkpt|checkpoint|snapshot|step|iter(?:ation)?|epoch|update)s?[^0-9/]{0,3}[0-9]"

_NUMBER = re.compile(r"((?:(?<==)-)?[0-9]+\.[0-9]+(?:e[-+]?[0-9]+)?(?![0-9.]*\.[0-9])|[0-9]+)")
_ENDING = re.compile(rf"(?:{WEIGHTS}|{ARRAYS})$", re.I)
_NO_CHECKPOINT = re.compile(
    rf"^\.|[{{}}*]|{TEXT_AND_MEDIA}$|\.tmp$|tfevents|[0-9]-of-[0-9]+\.|^[0-9]+(?:[-_:T][0-9]+)+$", re.I
)
"""Hidden files, text, media, the shards of one model, and the dates that name experiments."""
_BEFORE_A_STEP = (r"(?:step|iter|iteration|update|batch)s?", r"ckpt|chkpt|checkpoint|snapshot", r"epoch|ep")
_BEFORE_A_PART = r"rank|shard|part|task|proc"
# Whole experiments and data sets are numbered too, and a pattern for them would have them deleted.
_BEFORE_NO_STEP = r"version|v|run|exp|experiment|seed|fold|trial|job|slurm|core|data|train|val|test|chunk|split|logs?"
_OFFERS_SHOWN = 3


@dataclass(frozen=True)
class Offer:
    layout: str
    """A known layout's name, or a pattern."""
    steps: dict[str, int]
    """The names that it fits."""

    @property
    def text(self) -> str:
        names = sorted(self.steps, key=self.steps.__getitem__)
        shown = ", ".join(names[-2:]) + (f" and {len(names) - 2:,} more" if len(names) > 2 else "")
        return f"If {shown} {'are checkpoints' if names[1:] else 'is a checkpoint'}, set {setting(self.layout)}"


def setting(layout: str) -> str:
    """The ``layout`` argument, ready to paste."""
    return either(f"layout={json.dumps(layout, ensure_ascii=False)}", f"--layout {shlex.quote(layout)}")


def advice(snapshot: Snapshot, after_step: int = -1) -> list[str]:
    """A sentence for each kind of unrecognised name that looks like a checkpoint's, with the layout that fits it."""
    return [each.text for each in offers(snapshot) if max(each.steps.values()) > after_step][:_OFFERS_SHOWN]


def offers(snapshot: Snapshot) -> list[Offer]:
    """The offers that fit the most names come first."""
    if snapshot.checkpoints and snapshot.layout and snapshot.layout.is_pattern:
        return []  # a person has said which names are meant
    alike: dict[tuple[str, ...], dict[str, list[str]]] = defaultdict(dict)
    for name in snapshot.unrecognised:
        if name not in snapshot.pointer_targets and not _NO_CHECKPOINT.search(name):
            end = ending.start() if (ending := _ENDING.search(name)) else len(name)
            pieces = _NUMBER.split(name[:end])
            pieces[-1] += name[end:]
            alike[tuple(pieces[::2])][name] = pieces[1::2]
    found = [offer for texts, numbers in alike.items() if (offer := _offer(snapshot, texts, numbers))]
    return sorted(found, key=lambda each: (-len(each.steps), each.layout))


def _offer(snapshot: Snapshot, texts: Sequence[str], numbers: dict[str, list[str]]) -> Offer | None:
    """The offer for names that share ``texts``, and differ only in the ``numbers`` between those texts."""
    columns, example = list(zip(*numbers.values(), strict=True)), next(iter(numbers))
    step = next(_step_columns(texts, columns), None)
    if step is None:
        return None
    is_weights = re.search(rf"{WEIGHTS}$|\.pt$|(?:{MODEL_WORDS}).*{ARRAYS}$", example, re.I)
    if snapshot.checkpoints:  # then most other names are the trainer's logs and samples
        if not (is_weights or re.match(COUNTER, example, re.I)):
            return None
    elif not (is_weights or re.search(COUNTER, example, re.I) or len(set(columns[step])) > 1):
        return None
    steps = {name: int(found[step]) for name, found in numbers.items()}
    in_use = snapshot.layout.name if snapshot.layout else None
    for layout in LAYOUTS.values():
        if (numbered := layout.numbered(example)) and not numbered[0].detect_files:
            if layout.name == in_use and snapshot.checkpoints:
                return None
            if layout.name != in_use and _ENDING.search(example):  # a folder's name alone does not tell the trainer
                return Offer(layout.name, steps)
    pattern = texts[0]
    for index, column in enumerate(columns):
        pattern += ("{step}" if index == step else _field(pattern, column)) + texts[index + 1]
    (own,) = LayoutChoice(pattern=pattern).candidates()
    fits = all((matched := own.match(name)) and int(matched[1]["step"]) == steps[name] for name in steps)
    return Offer(pattern, steps) if fits and pattern != in_use else None


def _follows(text: str, words: str) -> bool:
    return bool(re.search(rf"(?<![a-z])(?:{words})[^a-z0-9]{{0,2}}$", text, re.I))


def _step_columns(texts: Sequence[str], columns: Sequence[Sequence[str]]) -> Iterator[int]:
    """Which of the numbers may be the step, the likeliest first."""
    whole = [index for index, column in enumerate(columns) if all(n.isdigit() and len(n) <= 18 for n in column)]
    for words in _BEFORE_A_STEP:
        yield from (index for index in whole if _follows(texts[index], words))
    if not any(_follows(text, _BEFORE_NO_STEP) for text in texts[:-1]) or _ENDING.search(texts[-1]):
        free = [index for index in whole if not _follows(texts[index], f"{_BEFORE_A_PART}|{_BEFORE_NO_STEP}")]
        yield from sorted(free, key=lambda index: (-len(set(columns[index])), -index))


def _field(before: str, column: Sequence[str]) -> str:
    """What stands in a pattern for a number that is not the step."""
    values = set(column)
    is_whole = all(map(str.isdigit, values))
    if len(values) > 1 and is_whole and "{part}" not in before and _follows(before, _BEFORE_A_PART):
        return "{part}"
    if len(values) > 1 and "{series}" not in before and _follows(before, _BEFORE_NO_STEP):
        return "{series}"
    varies = len(values) > 1 or not column[0].isdigit() or _follows(before, "|".join(_BEFORE_A_STEP))
    return "*" if varies else column[0]
