"""The trigger of ``SlurmSweepOperator``."""

from ckpt_provider._engine.sweeps.sweep import Sweep
from ckpt_provider.triggers._base import EngineTrigger

__all__ = ["SlurmSweepTrigger"]


class SlurmSweepTrigger(EngineTrigger):
    """Report a sweep's progress, and fire when an item fails, a slot is free, or all is over."""

    _operation_type = Sweep
