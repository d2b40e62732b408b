"""Look after a run's checkpoints."""

from ckpt_provider.operators.checkpoints._admin import CheckpointAdminOperator
from ckpt_provider.operators.checkpoints._evals import CheckpointEvalOperator
from ckpt_provider.operators.checkpoints._resume import LatestCheckpointOperator, TrainResumeOperator
from ckpt_provider.operators.checkpoints._retention import CheckpointRetentionOperator
from ckpt_provider.operators.checkpoints._upload import CheckpointUploadOperator

__all__ = [
    "CheckpointAdminOperator",
    "CheckpointEvalOperator",
    "CheckpointRetentionOperator",
    "CheckpointUploadOperator",
    "LatestCheckpointOperator",
    "TrainResumeOperator",
]
