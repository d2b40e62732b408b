"""What the training programs share. They run in the trainers' own environment, which lacks this project."""

import hashlib
import json
import resource
import signal
import sys
from dataclasses import dataclass, field

import numpy as np

WIDTH = 64


@dataclass(frozen=True)
class Job:
    root: str
    steps: int
    resume: str | None = None
    die_at: int | None = None
    """The step in whose save the process is killed."""
    options: dict = field(default_factory=dict)
    """For the library's own checkpoint settings."""

    def report(self, step, weights, optimizer):
        """Say what a step has led to. Call it before that step is saved."""
        print("\nstate", step, _digest(weights), _digest(optimizer), flush=True)
        if step == self.die_at:
            _die_in_a_large_write()


def read_job():
    return Job(**json.loads(sys.argv[1]))


def batch(step):
    inputs = np.random.default_rng(step).normal(size=(4, WIDTH)).astype("float32")
    return inputs, inputs[:, ::-1].copy()


def score(step):
    """A loss that is lowest at step 4, so that the best checkpoint is neither the first nor the last."""
    return 0.25 + abs(step - 4) / 8


def torch_state(model, optimizer):
    moments = [value for each in model.parameters() for _, value in sorted(optimizer.state[each].items())]
    return [each.detach().numpy() for each in model.parameters()], [each.numpy() for each in moments]


def _digest(arrays):
    assert arrays
    return hashlib.sha256(b"".join(np.asarray(each).tobytes() for each in arrays)).hexdigest()[:16]


def _die_in_a_large_write():
    """Have the kernel end the process once a file passes 8 KiB: no clean-up runs, and no library is patched."""
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192))
