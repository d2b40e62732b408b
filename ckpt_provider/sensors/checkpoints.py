"""Wait for a trainer to save."""

from collections.abc import Mapping
from typing import Any

from ckpt_provider._arguments import takes
from ckpt_provider._engine.checkpoints.watcher import WatcherRequest
from ckpt_provider.sensors._base import EngineSensor
from ckpt_provider.triggers.checkpoints import ArrivalTrigger

__all__ = ["NewCheckpointSensor"]


@takes(WatcherRequest)
class NewCheckpointSensor(EngineSensor):
    """
    Wait for a new complete checkpoint.

    :return: Its ``step``, ``path``, ``name``, and the time that it was ``saved``.
    """

    _trigger_type = ArrivalTrigger
    ui_color = "#e3f3e0"

    def __init__(
        self, *, path: str, layout: str | Mapping[str, Any] = "auto", after_step: int | str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.path = path
        self.layout = layout
        self.after_step = after_step

    def _initial_state(self) -> dict[str, Any]:
        return {"request": WatcherRequest.read_from(self)}
