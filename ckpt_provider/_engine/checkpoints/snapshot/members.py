"""Group the entries of a training run's folder into checkpoints. Each entry is a member of its checkpoint. No I/O."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ckpt_provider._engine.agent.replies import Entry, Scan, View
from ckpt_provider._engine.checkpoints.layouts.builtin import VALUE
from ckpt_provider._engine.checkpoints.layouts.model import Layout, Name, with_part
from ckpt_provider._engine.checkpoints.snapshot.file_families import Families, Family, Role, role
from ckpt_provider._engine.checkpoints.snapshot.model import Checkpoint
from ckpt_provider._engine.checkpoints.snapshot.signature import Signature
from ckpt_provider._engine.operation import digest


@dataclass(frozen=True)
class Member:
    entry: Entry
    view: View
    rule: Name
    groups: Mapping[str, str | None]
    shared: str
    load_name: str


class Fault(NamedTuple):
    family: str
    text: str
    is_certain: bool


def grouped(layout: Layout, scan: Scan) -> dict[str, list[Member]]:
    """The members of each checkpoint, by its name."""
    groups: dict[str, list[Member]] = defaultdict(list)
    for entry in scan["entries"]:
        if layout.name in entry.get("views", ()) and (member := _member(layout, entry)):
            groups[member.shared].append(member)
    # An "unfinished" marker alone is no checkpoint: it may belong to files that we do not recognise.
    return {key: group for key, group in groups.items() if not all(m.groups.get("unfinished") for m in group)}


def _member(layout: Layout, entry: Entry) -> Member | None:
    if not (matched := layout.match(entry["name"], entry["kind"])):
        return None
    rule, match = matched
    groups = match.groupdict()
    shared = groups.get("stem") or with_part(match, "")
    return Member(entry, entry["views"][layout.name], rule, groups, shared, with_part(match, layout.part_placeholder))


def series_of(member: Member) -> str:
    return (member.groups.get("series") or "") + (" by epoch" if member.rule.unit == "epoch" else "")


def _prefix(member: Member) -> str:
    """Numbered parts share their families. A named part, such as the averaged weights, has families of its own."""
    part = member.groups.get("part") or ""
    return "" if part.isdigit() else part


def families_of(layout: Layout, group: Sequence[Member]) -> Families:
    found: Families = {}
    for member in group:
        for name, row in member.view.get("families", {}).items():
            key, family = _prefix(member) + name, Family(*row)
            if len(group) > 1 or member.groups.get("part"):
                example = f"{member.entry['name']}/{family.example}".rstrip("/")
                family = family._replace(example=example, stated=family.stated or bool(layout.parts))
            found[key] = found[key].joined(family) if key in found else family
    return found


def faults_of(group: Sequence[Member]) -> list[Fault]:
    found = []
    for member in group:
        for family, text, is_certain in member.entry.get("faults", ()):
            is_one_of_several = len(group) > 1 and member.entry["kind"] == "file"
            told = f"has {member.entry['name']} {text.removeprefix('is ')}" if is_one_of_several else text
            found += [] if role(family) is Role.INCIDENTAL else [Fault(_prefix(member) + family, told, is_certain)]
    return found


def assemble(layout: Layout, group: Sequence[Member]) -> Checkpoint:
    bare = next((m for m in group if not (m.groups.get("part") or m.groups.get("unfinished"))), None)
    first = bare or group[0]
    step, keep = first.groups.get("step"), first.groups.get("keep")
    found = {glob: when for member in group for glob, when in member.view.get("found", {}).items()}
    changed = max(member.entry.get("changed", 0) for member in group)
    completion_markers = [found[glob] for glob in layout.completion_marker if glob in found]
    slimmings = [member.entry["slimming"] for member in group if "slimming" in member.entry]
    checkpoint = Checkpoint(
        name=bare.entry["name"] if bare else first.shared,
        step=None if step is None else int(step),
        members={member.entry["name"]: member.entry.get("condition", "") for member in group},
        series=series_of(first),
        unit=first.rule.unit,
        load_name=first.load_name,
        size=sum(member.entry.get("size", 0) for member in group),
        allocated=sum(member.entry.get("allocated", 0) for member in group),
        sound_bytes=sum(member.entry.get("sound_bytes", 0) for member in group),
        fault=next((each.text for each in faults_of(group) if role(each.family) is not Role.DESCRIPTION), ""),
        signature=str(Signature.of([m.view["signature"] for m in group])) if all(m.view for m in group) else "",
        saved=max(completion_markers or [member.view.get("saved") or changed for member in group]),
        changed=changed,
        save=digest(*(member.view.get("save") for member in group)),
        resumable=bool(found.keys() & layout.optimizer_files) or not found.keys() & layout.weight_files,
        dropped_bytes=sum(each["size"] for each in slimmings),
        slimmed_by=min((tuple(each["globs"]) for each in slimmings), default=()),
        may_be_latest=first.rule.may_be_latest,
        in_series=not keep,
        unreadable=any("error" in member.entry for member in group),
        read_only=any(member.entry.get("read_only") for member in group),
        found_files=found,
        link_targets={target for member in group for target in member.entry.get("link_targets", ())},
    )
    checkpoint.keep_reasons += ["the trainer may resume from this name"] if keep else []
    checkpoint.keep_reasons += [f"cannot be read: {m.entry['error']}" for m in group if "error" in m.entry]
    for key, value in re.findall(rf"(?:^|[-_])([A-Za-z_][\w.]*)[=:]({VALUE})", checkpoint.name):
        checkpoint.metrics[key] = float(value)
    for name in layout.metrics_files:
        facts = first.view.get("facts", {}).get(name) or {}
        checkpoint.metrics |= {key: float(value) for key, value in facts.items() if type(value) in (int, float)}
    return checkpoint
