"""Wait until local files are in S3."""

from collections.abc import Mapping, Sequence
from typing import Any

from ckpt_provider._engine.checkpoints.synced import SyncRequest
from ckpt_provider.sensors._base import WorkSensor
from ckpt_provider.triggers.s3 import S3SyncedTrigger

__all__ = ["S3SyncedSensor"]


class S3SyncedSensor(WorkSensor):
    """
    Succeed once every local file is in S3 with the same content, whoever uploaded it. Nothing is downloaded.

    The XCom ``proof`` says what is proven, and why the rest is not. Also takes ``ssh_conn_id``, ``deferrable`` and
    ``poll_interval``.

    :param path: One folder or file on the cluster.
    :param s3_uri: Its copy, such as ``s3://bucket/run/step-100``.
    :param aws_conn_id: The Airflow connection to S3. It needs to list and to get, and never leaves Airflow.
    :param proof: ``content``, or the weaker ``size``.
    :param exclude: Globs for files or folders that need not be in S3.
    :param layout: How to tell that a checkpoint's save has ended, if its name leaves that in doubt.
    :param check_finished: False compares a folder that bears a checkpoint's name although it looks unfinished.
    :param each_checkpoint: ``path`` is a run's folder, and ``s3_uri`` holds each of its complete checkpoints by name.
    :param state_dir: The folder for ``.ckpt/``, with the receipts. By default the one that the checkpoints are in.
    :param hash_threads: The most threads that hash at once.
    :param hash_on_login: More unhashed bytes than this, such as ``16G``, are hashed in a Slurm job, if there is Slurm.
    :param hash_options: sbatch options for that job.
    :param hash_wait: Seconds that one poke waits for hashing on the login node, which then goes on by itself.
    """

    _trigger_type = S3SyncedTrigger
    template_fields: Sequence[str] = ("ssh_conn_id", "poll_interval", *SyncRequest.model_fields)
    ui_color = "#e3f3e0"

    def __init__(
        self,
        *,
        path: str,
        s3_uri: str,
        aws_conn_id: str | None = "aws_default",
        proof: str = "content",
        exclude: Sequence[str] | str | None = None,
        layout: str | Mapping[str, Any] = "auto",
        check_finished: bool = True,
        each_checkpoint: bool = False,
        state_dir: str | None = None,
        hash_threads: int | str = 4,
        hash_on_login: str | int = "16G",
        hash_options: Mapping[str, Any] | str | None = None,
        hash_wait: float | str = 30,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.path = path
        self.s3_uri = s3_uri
        self.aws_conn_id = aws_conn_id
        self.proof = proof
        self.exclude = exclude
        self.layout = layout
        self.check_finished = check_finished
        self.each_checkpoint = each_checkpoint
        self.state_dir = state_dir
        self.hash_threads = hash_threads
        self.hash_on_login = hash_on_login
        self.hash_options = hash_options
        self.hash_wait = hash_wait

    def _first_memory(self) -> dict[str, Any]:
        return {"request": SyncRequest.read_from(self)}
