"""Look after a run's checkpoints."""

from ckpt_provider.operators.checkpoints.admin import CheckpointAdminOperator
from ckpt_provider.operators.checkpoints.evals import CheckpointEvalOperator
from ckpt_provider.operators.checkpoints.resume import LatestCheckpointOperator, TrainResumeOperator
from ckpt_provider.operators.checkpoints.retention import CheckpointRetentionOperator
from ckpt_provider.operators.checkpoints.upload import CheckpointUploadOperator

__all__ = [
    "CheckpointAdminOperator",
    "CheckpointEvalOperator",
    "CheckpointRetentionOperator",
    "CheckpointUploadOperator",
    "LatestCheckpointOperator",
    "TrainResumeOperator",
]
