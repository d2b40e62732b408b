"""How a run of a campaign has ended, as far as its ledger does not say. No I/O."""

from dataclasses import dataclass

from ckpt_provider._engine.arrays.ledger import Ledger
from ckpt_provider._engine.arrays.report import Spending
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm.states import TerminalState


@dataclass(frozen=True)
class Finished:
    spent: Spending


@dataclass(frozen=True)
class Cancelled:
    tiles: Ranges
    """Those whose jobs Slurm was told to end."""
    serial: int
    """The ledger's, before that."""

    def confirmed(self, ledger: Ledger) -> Ranges:
        """The tiles whose jobs we have seen end since, unless they succeeded or failed first."""
        fresh = ((tile, past[-1]) for tile, past in ledger.failures.items() if past[-1].serial > self.serial)
        failed = Ranges.of(tile for tile, failure in fresh if failure.cause != TerminalState.CANCELLED)
        return self.tiles - ledger.in_flight - ledger.done - failed


RunEnd = Finished | Cancelled
