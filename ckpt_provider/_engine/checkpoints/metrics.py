"""A checkpoint's metrics, by the names that users give them."""

import math
from collections import defaultdict
from collections.abc import Sequence

from ckpt_provider._engine.checkpoints.job_kinds import EvalJob
from ckpt_provider._engine.checkpoints.snapshot.model import Checkpoint


def metrics_of(checkpoint: Checkpoint, jobs: Sequence[EvalJob]) -> dict[str, float]:
    """The trainer's metrics and the evals'. An eval's is named ``eval.key``, and also ``key`` if no other has it."""
    named: dict[str, float] = {}
    bare: dict[str, list[float]] = defaultdict(list)
    for job in jobs:
        for key, value in job.metrics.items():
            named[f"{job.name}.{key}"] = math.nan if value is None else value
            bare[key].append(named[f"{job.name}.{key}"])
    return {key: values[0] for key, values in bare.items() if len(values) == 1} | checkpoint.metrics | named
