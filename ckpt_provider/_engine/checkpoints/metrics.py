"""A checkpoint's metrics, by the names that users give them."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence

from ckpt_provider._engine.checkpoints.job_kinds import EvalJob
from ckpt_provider._engine.checkpoints.snapshot.model import Checkpoint

_MOST_SHOWN = 20
_BOOKKEEPING = re.compile(
    r"epoch|iter(ation)?|((best_)?global_)?step|(max|logging|eval|save)_steps|num_train_epochs|train_batch_size"
    r"|total_flos|num_input_tokens_seen|best_metric|.*_(runtime|per_second|preparation_time)|stateful_callbacks\..*"
)
"""The numbers in a trainer's state that say nothing of the model."""


def metrics_of(checkpoint: Checkpoint, jobs: Sequence[EvalJob]) -> dict[str, float]:
    """The trainer's metrics and the evals'. An eval's is named ``eval.key``, and also ``key`` if no other has it."""
    named: dict[str, float] = {}
    bare: dict[str, list[float]] = defaultdict(list)
    for job in jobs:
        for key, value in job.metrics.items():
            named[f"{job.name}.{key}"] = math.nan if value is None else value
            bare[key].append(named[f"{job.name}.{key}"])
    return {key: values[0] for key, values in bare.items() if len(values) == 1} | checkpoint.metrics | named


def to_show(checkpoint: Checkpoint, jobs: Sequence[EvalJob]) -> dict[str, float]:
    """The metrics that a report lists. If there are too many, losses and the results of evaluations go first."""
    found = metrics_of(checkpoint, jobs)
    of_evals = {f"{job.name}.{key}" for job in jobs for key in job.metrics}
    names = of_evals | {key for key in found if "loss" in key}
    names |= {key for key in checkpoint.metrics if not _BOOKKEEPING.fullmatch(key)}
    ranked = sorted(names, key=lambda key: ("loss" not in key, not (key in of_evals or "val" in key), key))
    return {key: found[key] for key in sorted(ranked[:_MOST_SHOWN])}
