"""``ckpt ls``."""

from typing import TYPE_CHECKING, Any

from ckpt_provider._cli.checkpoint_options import Run
from ckpt_provider._cli.cluster import Cluster
from ckpt_provider._cli.output import Cell, Output

if TYPE_CHECKING:
    from ckpt_provider._engine.checkpoints.catalog import Copy
    from ckpt_provider._engine.checkpoints.folder import RunFolder

_OF_A_POLICY = ("verdict", "reasons", "metric")


async def ls(run: Run, cluster: Cluster, output: Output) -> None:
    """List a run's checkpoints, and those that can be restored."""
    from ckpt_provider._cli import checkpoint_request
    from ckpt_provider._engine.checkpoints.copies import on_record
    from ckpt_provider._engine.checkpoints.folder import RunFolder
    from ckpt_provider._engine.checkpoints.rules import Place

    place = checkpoint_request.read(Place, cluster, run)
    async with cluster.host() as host:
        folder = await RunFolder.open(host, place.path, place.layout)
        await folder.look()
        copies = await on_record(folder)
    tree = folder.tree
    for doubt in tree.doubts:
        output.warning(doubt)
    result = {
        "path": tree.root,
        "layout": tree.layout.name if tree.layout else None,
        "at": tree.now,
        "checkpoints": _present(folder),
        "restorable": _restorable(folder, copies),
        "unrecognised": tree.unrecognised,
        "disk": tree.disk,
    }
    output.result(result, _show)


def _present(folder: "RunFolder") -> list[dict[str, Any]]:
    from ckpt_provider._engine.checkpoints import report
    from ckpt_provider._engine.checkpoints.policy import Decision

    tree, pins = folder.tree, folder.catalog.pins
    rows = report.rows(folder, [Decision(each) for each in tree.checkpoints], {})
    return [
        {key: value for key, value in row.items() if key not in _OF_A_POLICY}
        | {
            "flaw": each.flaw or None,
            "resumable": each.resumable,
            "pin": pins[each.name].model_dump() if each.name in pins else None,
            "pointers": [source for source, names in tree.pointed.items() if each.name in names],
        }
        for row, each in zip(rows, tree.checkpoints, strict=True)
    ]


def _restorable(folder: "RunFolder", copies: dict[str, list["Copy"]]) -> list[dict[str, Any]]:
    here = {(each.name, each.save) for each in folder.tree.checkpoints}
    found = [(item["name"], item["step"], item["save"], "the trash") for item in folder.trash]
    found += [
        (name, copy.step, copy.save, copy.prefix)
        for name, known in copies.items()
        for copy in known
        if copy.proven and (name, copy.save) not in here
    ]
    found.sort(key=lambda each: each[1] or 0)
    return [dict(zip(("name", "step", "save", "source"), each, strict=True)) for each in found]


def _state(row: dict[str, Any]) -> list[Cell]:
    notes = [row["flaw"]] if row["flaw"] else [] if row["resumable"] else ["weights alone"]
    if pin := row["pin"]:
        notes.append(": ".join(filter(None, (f"pinned by {pin['by']}" if pin["by"] else "pinned", pin["note"]))))
    notes += [f"{source} points to it" for source in row["pointers"]]
    notes += [f"upload {row['upload']}"] if row["upload"] else []
    notes += [f"eval {name} {state}" for name, state in row["evals"].items()]
    notes += [f"{name} {value:g}" for name, value in row["metrics"].items() if value is not None]
    return [("complete", "green") if row["complete"] else ("incomplete", "yellow"), "; ".join(notes)]


def _show(output: Output, result: dict[str, Any]) -> None:
    from ckpt_provider._cli import checkpoint_table
    from ckpt_provider._engine.quantities import size_text

    checkpoint_table.show(output, result, ("State", "Notes"), _state)
    used = size_text(sum(row["size"] for row in result["checkpoints"]))
    output.line(f"{len(result['checkpoints']):,} here, in {used}; {size_text(result['disk']['free_bytes'])} free")
    if result["restorable"]:
        output.line("\n`ckpt restore` brings these back:", "bold")
        rows = [(checkpoint_table.step(row), row["name"], row["save"], row["source"]) for row in result["restorable"]]
        output.table(("Step", "Name", "Save", "From"), rows, numbers=("Step",))
