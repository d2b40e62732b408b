"""The arguments that say where a training run's checkpoints are."""

from ckpt_provider._engine.checkpoints.fields import RunFields
from ckpt_provider._engine.checkpoints.layouts.spec import Choice
from ckpt_provider._engine.config.arguments import Arguments


class RunLocation(RunFields, Arguments):
    layout: Choice
