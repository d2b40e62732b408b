"""Sum up a collection for the overview page. No I/O."""

import math

from ckpt_provider._engine.checkpoints.catalog import Catalog
from ckpt_provider._engine.checkpoints.folder_summary import summarize
from ckpt_provider._engine.checkpoints.retention.report import Report
from ckpt_provider._engine.checkpoints.snapshot.model import Snapshot
from ckpt_provider._engine.summaries import Best, Blocked, FolderSummary


def of_report(report: Report, snapshot: Snapshot, catalog: Catalog) -> FolderSummary:
    rows = report["checkpoints"]
    proofs = {row["name"]: row["upload"] == "proven" for row in rows}
    found = summarize("collection", snapshot, catalog, deleted=frozenset(report["deleted"]), proofs=proofs)
    found.has_archive |= bool(report["archive_root"])
    if (best := report["best"]) and report["metric"] and math.isfinite(best["value"]):
        found.best = Best(name=best["name"], step=best["step"], metric=report["metric"]["metric"], value=best["value"])
    if blocked := [row for row in rows if row["verdict"] == "blocked"]:
        size = sum(row["size"] for row in blocked)
        found.blocked = Blocked(count=len(blocked), size=size, reason="; ".join(blocked[0]["reasons"]))
    return FolderSummary(**dict(found) | {"warnings": list(report["warnings"].values())})
