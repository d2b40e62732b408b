"""
The last check before a deletion: something that stays must be whole, and not far smaller than what goes. No I/O.

It judges by the files alone, so it still protects the run when a layout takes a broken save for a complete one.
"""

from collections.abc import Sequence

from ckpt_provider._engine.checkpoints.snapshot.compare_saves import FAR_SMALLER, NOTABLE_BYTES
from ckpt_provider._engine.checkpoints.snapshot.model import Checkpoint
from ckpt_provider._engine.config.parsing import size_text


def check(staying: Sequence[Checkpoint], to_delete: Sequence[Checkpoint]) -> tuple[dict[str, str], set[str]]:
    """Return the reason for each refused deletion, and the names of the checkpoints that make the others safe."""
    whole = sorted(filter(_is_whole, staying), key=lambda each: each.by_time)
    newest, largest = (whole[-1], max(reversed(whole), key=lambda each: each.sound_bytes)) if whole else (None, None)
    refusals, relied_on = {}, set()
    for each in sorted(to_delete, key=lambda each: each.by_time, reverse=True):
        if successor := next((other for other in (newest, largest) if other and _can_replace(other, each)), None):
            relied_on.add(successor.name)
            continue
        if largest:
            refusals[each.name] = (
                f"all that stays is far smaller: it holds {size_text(each.sound_bytes)}, "
                f"and {largest.name} {size_text(largest.sound_bytes)}"
            )
        else:
            faulty = [f": {other.name} {other.fault}" for other in staying if other.fault]
            refusals[each.name] = "nothing that stays is whole" + "".join(faulty[-1:])
        largest = each if _is_whole(each) else largest
    return refusals, relied_on


def _is_whole(checkpoint: Checkpoint) -> bool:
    return checkpoint.complete and not checkpoint.fault


def _can_replace(staying: Checkpoint, to_delete: Checkpoint) -> bool:
    wanted = min(to_delete.sound_bytes, to_delete.allocated)
    return staying.sound_bytes >= FAR_SMALLER * wanted or 0 < staying.sound_bytes > wanted - NOTABLE_BYTES
