"""What can end or hold up a job through no fault of its own: preemption, closed partitions and maintenance."""

import re
from collections import Counter

from ckpt_provider._cli.checks import programs
from ckpt_provider._cli.checks.finding import Finding, State
from ckpt_provider._cli.checks.programs import Record
from ckpt_provider._engine.transport.host import Host

_CLOSED = {
    "DRAIN": "takes no new jobs",
    "INACTIVE": "takes and starts no jobs",
    "DOWN": "takes jobs, but starts none",
}
_FATES = {"CANCEL": "cancelled", "REQUEUE": "requeued", "SUSPEND": "suspended"}
_UNUSABLE = re.compile(r"down|drain|fail|maint|inval")


async def check(host: Host, preempt_type: str, preempt_mode: str, qos: list[Record]) -> list[Finding]:
    partitions = await programs.scontrol(host, "partitions")
    nodes = await programs.run(host, "sinfo", "--all", "--noheader", "--Node", "--format=ckpt|%N|%T")
    states = dict(re.findall(r"^ckpt\|(.+)\|([a-z_]+)", nodes["stdout"], re.M))
    return [
        _preemption(preempt_type, preempt_mode, partitions, qos),
        _availability(partitions, states, await programs.scontrol(host, "reservations")),
    ]


def _preemption(kind: str, mode: str, partitions: list[Record], qos: list[Record]) -> Finding:
    victims = {}
    if kind == "preempt/partition_prio":
        highest = max((int(each["PriorityTier"]) for each in partitions), default=0)
        victims = {f"partition {p['PartitionName']}": p for p in partitions if int(p["PriorityTier"]) < highest}
    elif kind == "preempt/qos":
        preemptable = {name for each in qos for name in each["Preempt"].split(",")}
        victims = {f"QOS {each['Name']}": each for each in qos if each["Name"] in preemptable}
    elif kind.startswith("preempt/") and kind != "preempt/none":
        return Finding("Preemption", State.OK, f"jobs may be preempted, by the site's plugin {kind}")
    lines = []
    for name, each in victims.items():
        own = each["PreemptMode"].upper()
        if fate := next((fate for word, fate in _FATES.items() if word in (mode if own == "CLUSTER" else own)), None):
            grace = each["GraceTime"] if each["GraceTime"].strip("0:") and fate != "suspended" else ""
            notice = f"after a GraceTime of {grace}{' s' if grace.isdigit() else ''}" if grace else "at once"
            lines.append(f"{name}: a preempted job is {fate} {notice}")
    return Finding("Preemption", State.OK, "\n".join(lines) or "no partition or QOS is set up to be preempted")


def _availability(partitions: list[Record], nodes: dict[str, str], reservations: list[Record]) -> Finding:
    troubles = [
        f"partition {each['PartitionName']} is in the state {each['State']}: it {_CLOSED[each['State']]}"
        for each in partitions
        if each["State"] in _CLOSED
    ]
    troubles += [
        f"maintenance from {each['StartTime']} to {each['EndTime']}, on {each['Nodes']}"
        for each in reservations
        if "MAINT" in each.get("Flags", "").split(",")
    ]
    unusable = Counter(state for state in nodes.values() if _UNUSABLE.match(state))
    usable = f"{len(nodes) - unusable.total():,} of {len(nodes):,} nodes are usable"
    usable += "".join(f"; {count:,} {state}" for state, count in sorted(unusable.items()))
    if not troubles and len(nodes) > unusable.total():
        return Finding("Partitions", State.OK, f"all are up; {usable}")
    fix = (
        "Tasks wait this out. To start sooner, choose another partition, or a time limit that ends before maintenance."
    )
    return Finding("Partitions", State.WARNING, "\n".join([*troubles, usable]), fix)
