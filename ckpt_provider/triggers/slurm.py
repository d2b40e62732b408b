"""The triggers of ``SlurmSubmitOperator`` and ``SqueueSensor``."""

from ckpt_provider._engine.jobs.job import Job, OwnJob
from ckpt_provider._engine.jobs.wait import Wait
from ckpt_provider.triggers._base import EngineTrigger

__all__ = ["OwnJobTrigger", "SlurmJobTrigger", "SqueueTrigger"]


class SlurmJobTrigger(EngineTrigger):
    """Stream a job's log, and fire when it has ended or must be submitted."""

    _operation_type = Job


class OwnJobTrigger(EngineTrigger):
    """No task defers to it. It cancels a job that was submitted with ``cancel_with``."""

    _operation_type = OwnJob


class SqueueTrigger(EngineTrigger):
    """Fire when the jobs have ended, or the queue has room."""

    _operation_type = Wait
