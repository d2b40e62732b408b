"""Buttons on a task's page that lead to our tabs on its run's page."""

from ckpt_provider._tabs import TabLink

__all__ = ["CheckpointsLink", "TilesLink"]


class TilesLink(TabLink):
    """To the Tiles tab."""

    name = "Tiles"


class CheckpointsLink(TabLink):
    """To the Checkpoints tab."""

    name = "Checkpoints"
