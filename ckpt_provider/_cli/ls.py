"""``ckpt ls``."""

import time
from typing import TYPE_CHECKING, Any

from ckpt_provider._cli.cluster import Cluster
from ckpt_provider._cli.options import RunOptions
from ckpt_provider._cli.output import Cell, Output

if TYPE_CHECKING:
    from ckpt_provider._engine.checkpoints.run_folder import RunFolder

_ONLY_FOR_GC = ("verdict", "reasons", "metric", "bytes_to_drop")


async def ls(run: RunOptions, cluster: Cluster, output: Output) -> None:
    """List a training run's checkpoints, and those that can be restored."""
    from ckpt_provider._cli import requests
    from ckpt_provider._engine.checkpoints.managed_folder import ManagedFolder
    from ckpt_provider._engine.checkpoints.retention.warnings import about_state
    from ckpt_provider._engine.checkpoints.run_location import RunLocation
    from ckpt_provider._engine.checkpoints.snapshot import unknown_names

    location = requests.read_for_checkpoints(RunLocation, cluster, run)
    async with cluster.host() as host:
        folder = await ManagedFolder.open(host, location.path, location.layout)
        await folder.scan()
        elsewhere = await _elsewhere(folder)
    snapshot = folder.snapshot
    for text in (*snapshot.pointer_errors, *about_state(folder).values(), *unknown_names.advice(snapshot)):
        output.warning(text)
    result = {
        "path": snapshot.root,
        "layout": snapshot.layout.name if snapshot.layout else None,
        "at": snapshot.now,
        "checkpoints": _present(folder),
        "restorable": [row for row in elsewhere if not row["gone"]],
        "gone": [row for row in elsewhere if row["gone"]],
        "unrecognised": snapshot.unrecognised,
        "disk": snapshot.disk,
    }
    output.result(result, _show)


def _present(folder: "RunFolder") -> list[dict[str, Any]]:
    from ckpt_provider._engine.checkpoints.retention import copy_states, report
    from ckpt_provider._engine.checkpoints.retention.decisions import Decision

    snapshot, pins = folder.snapshot, folder.catalog.pins
    copies = {each.name: copy_states.on_record(folder.catalog, each) for each in snapshot.checkpoints}
    rows = report.rows(
        folder.catalog, list(map(Decision, snapshot.checkpoints)), copies, folder.catalog.evals_by_save()
    )
    return [
        {key: value for key, value in row.items() if key not in _ONLY_FOR_GC}
        | {
            "flaw": each.incomplete_reason or None,
            "resumable": each.resumable,
            "pin": pins[each.name].model_dump() if each.name in pins else None,
            "pointers": [source for source, names in snapshot.pointer_targets.items() if each.name in names],
        }
        for row, each in zip(rows, snapshot.checkpoints, strict=True)
    ]


async def _elsewhere(folder: "RunFolder") -> list[dict[str, Any]]:
    """The checkpoints that are in the trash or an archive, and not here. A row with ``gone`` cannot be restored."""
    from ckpt_provider._engine.checkpoints import replicas

    proven = [(name, c) for name, known in (await replicas.on_record(folder)).items() for c in known if c.proven]
    unmeasured = [(name, copy) for name, copy in proven if copy.size is None]
    for (_, copy), manifest in zip(unmeasured, await replicas.manifests(folder, unmeasured), strict=True):
        copy.size, copy.saved = (manifest.size, manifest.saved) if manifest else (None, None)
    sizes = {(each.name, each.save): each.size for each in folder.snapshot.checkpoints}
    found = [
        {key: item.get(key) for key in ("name", "step", "save", "size", "saved")}
        | {"source": "the trash", "copied": item["deleted"], "gone": None}
        for item in folder.trash
        if "slimmed" not in item
    ]
    found += [
        {"name": name, "step": copy.step, "save": copy.label, "size": copy.size, "saved": copy.saved}
        | {"source": copy.prefix, "copied": copy.proven, "gone": copy.gone or None}
        for name, copy in proven
        if (copy.size or 0) > sizes.get((name, copy.save), -1)
    ]
    return sorted(found, key=lambda row: row["step"] or 0)


def _state(row: dict[str, Any]) -> list[Cell]:
    notes = (
        [row["flaw"]] if row["flaw"] else [] if row["resumable"] else ["slimmed" if row["slimmed"] else "weights alone"]
    )
    if pin := row["pin"]:
        notes.append(": ".join(filter(None, (f"pinned by {pin['by']}" if pin["by"] else "pinned", pin["note"]))))
    notes += [f"{source} points to it" for source in row["pointers"]]
    why = f": {row['copy_detail']}" if row["upload"] == "unproven" else ""
    notes += [f"upload {row['upload']}{why}"] if row["upload"] else []
    notes += [f"eval {name} {state}" for name, state in row["evals"].items()]
    notes += [f"{name} {value:g}" for name, value in row["metrics"].items() if value is not None]
    return [("complete", "green") if row["complete"] else ("incomplete", "yellow"), "; ".join(notes)]


def _show(output: Output, result: dict[str, Any]) -> None:
    from ckpt_provider._cli import checkpoint_table
    from ckpt_provider._engine.config.parsing import size_text

    checkpoint_table.show(output, result, ("State", "Notes"), _state)
    used = size_text(sum(row["size"] for row in result["checkpoints"]))
    output.line(f"{len(result['checkpoints']):,} here, in {used}; {size_text(result['disk']['free_bytes'])} free")
    if result["restorable"]:
        output.line("\n`ckpt restore` brings these back:", "bold")
        rows = [
            (
                *(checkpoint_table.step(row), row["name"], row["save"], row["source"]),
                *("" if row["size"] is None else size_text(row["size"]), _date(row["saved"]), _date(row["copied"])),
            )
            for row in result["restorable"]
        ]
        output.table(("Step", "Name", "Save", "From", "Size", "Saved", "Copied"), rows, numbers=("Step", "Size"))
    for row in result["gone"]:
        output.warning(f"Not restorable: {row['source']}/{row['gone']}")


def _date(moment: float | None) -> str:
    return "" if moment is None else time.strftime("%Y-%m-%d %H:%M", time.localtime(moment))
