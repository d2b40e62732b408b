"""Put a save in doubt if it is far smaller than its neighbours, or lacks their files, for no known reason. No I/O."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ckpt_provider._engine.checkpoints.layouts.model import Layout
from ckpt_provider._engine.checkpoints.snapshot.file_families import Families, Role, having, holds_tensors, role
from ckpt_provider._engine.checkpoints.snapshot.model import Checkpoint
from ckpt_provider._engine.config.parsing import size_text

FAR_SMALLER = 0.5
NOTABLE_BYTES = 1024
"""Smaller differences in size mean nothing."""
_SMALLER_IF_UNCHECKED = 0.9
"""The limit for files of no known format, where only the size can show that one was cut short."""
_SMALLEST_WEIGHTS_ALONE = 0.1
"""Weights may be as little as a seventh of a full save: 2 bytes each, beside 12 for a master copy and Adam's state."""
_HEADER_BYTES = 512
_MINOR_SHARE = 0.02
_LARGE_SHARE = 0.1
_IN_A_ROW = 4
"""This many saves that agree with each other show that the run has changed."""
_FOR_THE_LOADER = re.compile(r"config|index|meta|manifest", re.IGNORECASE)
_ADAPTER = re.compile(r"adapter|lora", re.IGNORECASE)


@dataclass
class _Save:
    checkpoint: Checkpoint
    families: Families

    def __post_init__(self) -> None:
        self.own = {
            name: family
            for name, family in self.families.items()
            if family.of_the_save and family.files and role(name) is not Role.INCIDENTAL
        }
        self.size = sum(family.size for family in self.own.values())
        self.has_optimizer = bool(having(self.families, Role.OPTIMIZER))

    def lacks(self, name: str) -> bool:
        return name not in self.families or not self.families[name].files


class _Difference(NamedTuple):
    text: str
    is_loss: bool = False
    """Files were lost for certain, so the save stays in doubt however many later ones are like it."""
    may_be_weights_alone: bool = False


def compare(layout: Layout, checkpoints: Sequence[Checkpoint], families: Mapping[str, Families]) -> None:
    """:param checkpoints: In the order of their steps."""
    series: dict[tuple[str, str], list[_Save]] = defaultdict(list)
    for each in checkpoints:
        if each.complete:
            series[each.series, _kind(layout, each)].append(_Save(each, families[each.name]))
    for saves in series.values():
        numbered = [save for save in saves if save.checkpoint.step is not None]
        by_time = sorted(saves, key=lambda save: save.checkpoint.by_time)
        _Comparison().through(by_time)
        # After a rollback, or a copy that did not keep the times, the two orders differ.
        if [save.checkpoint.by_time for save in numbered] != sorted(save.checkpoint.by_time for save in numbered):
            _Comparison().through(save for save in numbered if save.checkpoint.complete)
        _look_back([save for save in numbered if save.checkpoint.complete])
    _keep_loose_sets(layout, checkpoints)


def _kind(layout: Layout, checkpoint: Checkpoint) -> str:
    """A loose pattern may take model_5.pt and optim_5.pt for two checkpoints, which must not be compared."""
    return re.sub(r"[0-9]+", "", checkpoint.name) if layout.is_pattern else ""


@dataclass
class _Comparison:
    """Compares each save with the last sound one before it."""

    sound: list[_Save] = field(default_factory=list)
    full: list[_Save] = field(default_factory=list)
    """Those of ``sound`` that training can resume from."""
    odd: list[_Save] = field(default_factory=list)
    """The latest saves that differ from the sound ones, and agree with each other."""
    resume_warning: str = ""

    def through(self, saves: Iterable[_Save]) -> None:
        for save in saves:
            checkpoint = save.checkpoint
            if self.full and self.full[-1].has_optimizer and not save.has_optimizer:
                checkpoint.resumable = False
            before = self.full if checkpoint.resumable else self.sound
            difference = _difference(save, before[-1], before[-2:-1]) if before else None
            if not difference:
                checkpoint.resume_warning = checkpoint.resume_warning or self.resume_warning
                self._accept(save)
                continue
            if difference.may_be_weights_alone:
                checkpoint.resumable = False
            else:
                _doubt(checkpoint, difference.text)
            if checkpoint.step is not None and not difference.is_loss:
                self._note(save, before[-1], difference)

    def _accept(self, save: _Save) -> None:
        if save.checkpoint.step is not None:
            self.sound.append(save)
            self.full += [save] if save.checkpoint.resumable else []
            self.odd = []

    def _note(self, save: _Save, before: _Save, difference: _Difference) -> None:
        """Count a save that differs. Enough of them in a row are accepted as the way that the run now saves."""
        if self.odd and (_difference(save, self.odd[-1]) or _difference(self.odd[-1], save)):
            self.odd = []
        self.odd.append(save)
        if len(self.odd) < _IN_A_ROW:
            return
        # These stay, or the next scan would find too few that agree, and put them in doubt again.
        reason = f"the saves changed after {before.checkpoint.name}; remove that one if they were meant to"
        self.resume_warning = f"{difference.text}, like the saves before it"
        for each in (before, *self.odd):
            each.checkpoint.keep_reasons += [] if reason in each.checkpoint.keep_reasons else [reason]
        for each in self.odd:
            checkpoint = each.checkpoint
            checkpoint.incomplete_reason, checkpoint.resume_warning = "", self.resume_warning
            checkpoint.in_doubt = checkpoint.damaged = False
            checkpoint.resumable = checkpoint.resumable or difference.may_be_weights_alone
            self._accept(each)


def _look_back(saves: Sequence[_Save]) -> None:
    """
    Compare the oldest saves with those after them: they have none before them, and a purge takes their files first.

    Saves grow as a run goes on, and its last one may hold extra files, so only large differences count here.
    """
    for count in range(1, min(_IN_A_ROW, len(saves))):
        last, later = saves[count - 1], saves[count : count + 2]
        found = [_difference(last, other, strict=False) for other in later]
        if not ((first := found[0]) and all(found)) or first.may_be_weights_alone or not last.checkpoint.step:
            continue
        if len(later) > 1 or first.is_loss or last.size < FAR_SMALLER * later[0].size:
            for save in saves[:count]:
                if save.checkpoint.complete and (difference := _difference(save, later[0], strict=False)):
                    _doubt(save.checkpoint, difference.text)


def _doubt(checkpoint: Checkpoint, incomplete_reason: str) -> None:
    checkpoint.incomplete_reason, checkpoint.in_doubt, checkpoint.damaged = incomplete_reason, True, True


def _difference(save: _Save, other: _Save, earlier: Sequence[_Save] = (), *, strict: bool = True) -> _Difference | None:
    """
    How ``save`` falls short of ``other``, unless something explains it.

    :param earlier: The sound save before ``other``, if there is one. A file that it lacks is not written every time.
    :param strict: Small files and small differences count too.
    """
    new = {name: each for name, each in save.own.items() if other.lacks(name) and holds_tensors(name)}
    is_reduced = not save.checkpoint.resumable or (other.has_optimizer and not save.has_optimizer)
    is_reduced = is_reduced and other.checkpoint.resumable
    if _has_changed_to_an_adapter(save, other, new) or (is_reduced and having(new, Role.WEIGHTS)):
        return None
    lacking = [name for name in other.own if save.lacks(name) and _is_expected(name, other, earlier, strict=strict)]
    if lacking := _unexplained(lacking, save, other, new, is_reduced=is_reduced):
        example = max((other.own[name] for name in lacking), key=lambda family: family.size).example
        has_none = bool(having(other.own, Role.WEIGHTS)) and not having(save.families, Role.WEIGHTS)
        return _Difference(f"lacks {example}, which {other.checkpoint.name} has", is_loss=has_none)
    shared = [name for name in other.own if not save.lacks(name) and role(name) is not Role.DESCRIPTION]
    for name in shared:
        has_lost = _has_lost_shards(name, save, other)
        if has_lost or (strict and _is_short_after_resharding(name, save, other)):
            ours, theirs = save.families[name], other.own[name]
            text = f"has {ours.files} files like {ours.example}, where {other.checkpoint.name} has {theirs.files}"
            return _Difference(text, is_loss=has_lost and role(name) is not Role.STATE and holds_tensors(name))
    found = (_shortfall(name, save, other, earlier, is_reduced=is_reduced, strict=strict) for name in shared)
    return min(filter(None, found), key=lambda each: each.may_be_weights_alone, default=None)


def _has_changed_to_an_adapter(save: _Save, other: _Save, new: Families) -> bool:
    """Whether a LoRA adapter has taken the place of the weights. One that was merely added explains no loss."""
    folders = {posixpath.dirname(name) for name in new if _ADAPTER.search(name)}
    replaced = {posixpath.dirname(name) for name in having(other.own, Role.WEIGHTS) if save.lacks(name)}
    return bool(folders & replaced or (folders and save.size < FAR_SMALLER * other.size))


def _is_expected(name: str, other: _Save, earlier: Sequence[_Save], *, strict: bool) -> bool:
    """Whether every save should have this family of ``other``. People and tools add files of their own."""
    if role(name) is Role.OPTIMIZER or having(other.own, Role.WEIGHTS) == [name]:
        return True
    if earlier:
        return not earlier[0].lacks(name)
    is_large = other.own[name].size >= max(NOTABLE_BYTES, _LARGE_SHARE * other.size)
    return holds_tensors(name) or is_large or (strict and bool(_FOR_THE_LOADER.search(name)))


def _unexplained(lacking: list[str], save: _Save, other: _Save, new: Families, *, is_reduced: bool) -> list[str]:
    def size(families: Families, names: Iterable[str], wanted: Role) -> int:
        return sum(families[name].size for name in names if role(name) is wanted)

    if is_reduced:  # a save of weights alone may leave out a whole folder, such as DeepSpeed's
        folders = {posixpath.dirname(name) for name in save.own}
        return [name for name in lacking if role(name) is Role.WEIGHTS and posixpath.dirname(name) in folders]
    lost = {each: size(other.own, lacking, each) for each in (Role.WEIGHTS, Role.OPTIMIZER)}
    if any(lost.values()) and all(size(new, new, each) >= FAR_SMALLER * lost[each] for each in lost):
        return []  # the same, in another format
    unsharded = {name for name, family in save.own.items() if family.files == 1 and not family.stated}
    return [name for name in lacking if name.removesuffix(".index.json") not in unsharded]


def is_resharded(files: int, size: int, files_before: int, size_before: int, smallest_before: int) -> bool:
    """On fewer ranks each shard is larger, and together they hold what they did."""
    return size_before - size < (files_before - files) * smallest_before / 2


def _has_fewer(name: str, save: _Save, other: _Save) -> bool:
    """The number of files that are named by a hash means nothing."""
    return "*" not in name and not save.lacks(name) and save.families[name].files < other.own[name].files


def _has_lost_shards(name: str, save: _Save, other: _Save) -> bool:
    def is_explained(each: str) -> bool:
        ours, theirs = save.families[each], other.own[each]
        return ours.stated or is_resharded(ours.files, ours.size, theirs.files, theirs.size, theirs.smallest)

    if not _has_fewer(name, save, other) or is_explained(name):
        return False
    # Each rank also writes files whose size does not depend on how many ranks there are.
    theirs = other.own[name]
    has_fewer_ranks = any(_has_fewer(each, save, other) and is_explained(each) for each in other.own)
    if not (has_fewer_ranks or role(name) is Role.STATE or theirs.size < _MINOR_SHARE * other.size):
        return True
    peers = (save.families.get(each) for each, family in other.own.items() if family.files == theirs.files)
    return any(peer and peer.files == theirs.files and not peer.stated for peer in peers)


def _is_short_after_resharding(name: str, save: _Save, other: _Save) -> bool:
    """Whether a family was written by another number of ranks, and holds at least half a shard less than it did."""
    ours, theirs = save.families[name], other.own[name]
    if ours.stated or ours.files == theirs.files or role(name) is Role.STATE or not holds_tensors(name):
        return False
    fewer = max(0, theirs.files - ours.files)
    if fewer and not is_resharded(ours.files, ours.size, theirs.files, theirs.size, theirs.smallest):
        return False  # each rank writes the same, whatever their number
    headers = max(NOTABLE_BYTES, fewer * _HEADER_BYTES)  # each file has a header, so fewer files hold a little less
    return theirs.size - ours.size >= ours.size / ours.files / 2 + headers


def _shortfall(
    name: str, save: _Save, other: _Save, earlier: Sequence[_Save], *, is_reduced: bool, strict: bool
) -> _Difference | None:
    """How a family that both saves have, with all its shards, is damaged or too small in ``save``."""
    ours, theirs, where = save.families[name], other.own[name], other.checkpoint.name
    subject = f"has {ours.example}" if ours.example else "has a file"
    if strict and ours.padded and not theirs.padded:
        return _Difference(f"{subject} ending in NULs, unlike {where}")
    if theirs.size < NOTABLE_BYTES or _has_fewer(name, save, other):
        return None
    if strict and theirs.whole == theirs.files and ours.whole + ours.padded < ours.files:
        return _Difference(f"{subject} in no known format, unlike {where}")
    share, is_checked = ours.size / theirs.size, ours.whole == ours.files
    may_hold_optimizer = role(name) is Role.WEIGHTS and other.checkpoint.resumable and not other.has_optimizer
    is_notable = theirs.size - ours.size >= NOTABLE_BYTES
    if is_reduced and may_hold_optimizer:
        is_short = is_notable and share < _SMALLEST_WEIGHTS_ALONE
    elif is_checked or not strict:
        is_short = is_notable and share < FAR_SMALLER and role(name) is not Role.STATE
    else:
        was_constant = any(name in each.own and each.own[name].size == theirs.size for each in earlier)
        is_short = (is_notable and share < _SMALLER_IF_UNCHECKED) or (was_constant and share < 1)
    if not is_short:
        return None
    here, there = size_text(ours.size), size_text(theirs.size)
    if here == there:
        here, there = f"{ours.size:,} bytes", f"{theirs.size:,}"
    text = f"has {here}{f' in {ours.example}' if ours.example else ''}, where {where} has {there}"
    may_be_weights_alone = may_hold_optimizer and is_checked and share >= _SMALLEST_WEIGHTS_ALONE
    return _Difference(text, may_be_weights_alone=may_be_weights_alone)


def _keep_loose_sets(layout: Layout, checkpoints: Sequence[Checkpoint]) -> None:
    """Where the files of one save count as several checkpoints, keep the last step that has each of them whole."""
    steps: dict[tuple[str, int | None], list[Checkpoint]] = defaultdict(list)
    for each in checkpoints if layout.is_pattern else ():
        steps[each.series, each.step] += [each] if each.complete else []
    seen: set[tuple[str, str]] = set()
    for (series, _), group in reversed(steps.items()):
        kinds = {(series, _kind(layout, each)): each for each in group}
        if len(kinds) > 1 and (missing := set(kinds) - seen) and any(key[0] == series for key in seen):
            for each in group:
                each.keep_reasons.append(f"no later step has a whole file like {kinds[min(missing)].name}")
        seen.update(kinds)
