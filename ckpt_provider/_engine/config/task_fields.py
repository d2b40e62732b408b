"""The arguments that every operator takes, whatever its work."""

from ckpt_provider._engine.config.fields import Fields, argument


class PollFields(Fields):
    poll_interval: float = argument(60, gt=0)
    """The seconds between polls. A poll is one query of how the work stands."""


class TaskFields(PollFields):
    ssh_conn_id: str | None = None
    """The Airflow SSH connection to the cluster. Leave it empty to work on the machine that Airflow runs on."""
    supersede_key: str | None = None
    """When a newer DAG run starts a task with the same key, this task cancels its work and fails."""
