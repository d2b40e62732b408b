"""The arguments that say where a training run's checkpoints are."""

from ckpt_provider._engine.checkpoints.layouts.spec import Choice, LayoutChoice
from ckpt_provider._engine.config.arguments import Arguments


class RunLocation(Arguments):
    path: str
    layout: Choice = LayoutChoice()
