"""Wait for a trainer to save."""

from collections.abc import Mapping, Sequence
from typing import Any

from ckpt_provider._engine.checkpoints.watcher import WatcherRequest
from ckpt_provider.sensors._base import EngineSensor
from ckpt_provider.triggers.checkpoints import ArrivalTrigger

__all__ = ["NewCheckpointSensor"]


class NewCheckpointSensor(EngineSensor):
    """
    Wait for a new complete checkpoint.

    :param path: The run's folder, which need not exist yet.
    :param layout: A layout's name, or a pattern.
    :param after_step: Wait for a higher step than this. By default, for a save after those of the first poke.
    :return: Its ``step``, ``path``, ``name``, and the time that it was ``saved``.
    """

    _trigger_type = ArrivalTrigger
    template_fields: Sequence[str] = ("ssh_conn_id", "poll_interval", *WatcherRequest.model_fields)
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
