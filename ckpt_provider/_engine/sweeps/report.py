"""A sweep's outcome and status, which are a campaign's with names in place of numbers."""

from collections.abc import Mapping
from typing import Any, TypedDict

from ckpt_provider._engine.arrays import report, tile_names
from ckpt_provider._engine.arrays.ledger import Ledger
from ckpt_provider._engine.config.spelling import argument
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm.exit_status import readable
from ckpt_provider._engine.transport.host import Host

MOST_LISTED = 1000

Report = dict[str, Any]
"""Each ``<state>_tiles`` of the campaign's has become ``<state>_items``, the first names, and ``<state>_count``."""


class FailureGroup(TypedDict):
    """The items whose last failure had one cause."""

    cause: str
    error: str
    count: int
    items: list[str]
    examples: list[str]
    logs: dict[str, str]


async def by_name(host: Host, ledger: Ledger, result: Mapping[str, Any]) -> Report:
    sets = {key.removesuffix("_tiles"): Ranges.parse(text) for key, text in result.items() if key.endswith("_tiles")}
    groups = [(group, Ranges.parse(group["tiles"])) for group in result.get("failures", ())]
    listed = Ranges.union(each.first(MOST_LISTED) for each in (*sets.values(), *(tiles for _, tiles in groups)))
    found = await tile_names.look_up(host, ledger, listed)
    names = {tile: readable(name) for tile, name in (found.items or {}).items()}

    def renamed(group: report.FailureGroup, tiles: Ranges) -> FailureGroup:
        examples = zip(tiles, group["examples"], strict=False)
        return {
            "cause": group["cause"],
            "error": group["error"],
            "count": len(tiles),
            "items": [names[tile] for tile in tiles.first(MOST_LISTED)],
            "examples": [found.one(tile) + text.removeprefix(f"tile {tile}") for tile, text in examples],
            "logs": {names[int(tile)]: log for tile, log in group["logs"].items()},
        }

    named: Report = {"item_output": readable(ledger.shown_output)}
    named |= {key: value for key, value in result.items() if not (key.endswith("_tiles") or key == "tile_output")}
    for state, tiles in sets.items():
        named |= {f"{state}_items": [names[tile] for tile in tiles.first(MOST_LISTED)], f"{state}_count": len(tiles)}
    return named | ({"failures": [renamed(*each) for each in groups]} if groups else {})


def left_out_text(result: Report) -> str:
    count, name = result["left_out_count"], argument("item_numbers")
    return f"The sweep is not complete: it lacks {count:,} of the items that {name} left out. Run it again without that"


def failure_text(result: Report) -> str:
    lines = [f"{result['unfinished_count']:,} of {result['total']:,} items are not done."]
    lines += report.obstacles(result["halted"], result["bad_nodes"])
    for group in result["failures"]:
        lines.append(f"  {report.heading(group, tile_names.brief(group['items'], group['count']))}")
        lines += [f"    {example}" for example in group["examples"]]
    if never_ran := result["unfinished_count"] - result["failed_count"]:
        lines.append(f"  not run: {never_ran:,} more")
    return "\n".join([*lines, "Mend the cause and run again: only these items will be submitted."])
