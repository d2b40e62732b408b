"""The trigger of ``SlurmTileOperator``."""

from ckpt_provider._engine.arrays.campaign import Campaign
from ckpt_provider.triggers._base import EngineTrigger

__all__ = ["SlurmTileTrigger"]


class SlurmTileTrigger(EngineTrigger):
    """Report a campaign's progress, and fire when a tile fails, a slot is free, or all is over."""

    _operation_type = Campaign
