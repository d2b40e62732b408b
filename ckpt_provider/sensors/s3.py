"""Wait until local files have a proven copy, in S3 or in a folder."""

from collections.abc import Mapping
from typing import Any

from ckpt_provider._arguments import ProofArguments, takes
from ckpt_provider._engine.checkpoints.sync_check import SyncRequest
from ckpt_provider.sensors._base import EngineSensor
from ckpt_provider.triggers.s3 import S3SyncedTrigger

__all__ = ["S3SyncedSensor"]


@takes(SyncRequest)
class S3SyncedSensor(ProofArguments, EngineSensor):
    """
    Succeed once every local file has a copy of the same content, in S3 or a folder, whoever made it. Nothing is
    downloaded.

    :xcom proof: The ``proven`` names, the ``unproven`` with their reasons, those that wait for ``hashing``, and
        ``bytes_hashed``.
    """

    _trigger_type = S3SyncedTrigger
    ui_color = "#e3f3e0"

    def __init__(
        self,
        *,
        path: str,
        s3_uri: str | None = None,
        archive_root: str | None = None,
        archive_every: int | str | None = None,
        layout: str | Mapping[str, Any] = "auto",
        check_finished: bool = True,
        each_checkpoint: bool = False,
        state_dir: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.path = path
        self.s3_uri = s3_uri
        self.archive_root = archive_root
        self.archive_every = archive_every
        self.layout = layout
        self.check_finished = check_finished
        self.each_checkpoint = each_checkpoint
        self.state_dir = state_dir

    def _initial_state(self) -> dict[str, Any]:
        return {"request": SyncRequest.read_from(self)}
