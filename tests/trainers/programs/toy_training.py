"""What the training programs share. They run in the trainers' own environment, which lacks this project."""

import hashlib
import json
import os
import re
import resource
import signal
import sys
import threading
from dataclasses import dataclass, field

import numpy as np

WIDTH = 64
_MAY_WRITE = re.compile("save|open|write|close|rename|replace|move|mkdir|makedirs|link|commit|__exit__").search


@dataclass(frozen=True)
class Job:
    root: str
    steps: int
    resume: str | None = None
    die_at: int | None = None
    """The step in whose save the process is killed."""
    file_bytes: int = 8192
    """It is killed once a file passes this size."""
    changes: int | None = None
    """Or else, once the save has changed the run's folder this many times."""
    appears: str | None = None
    """With ``changes``, sooner if this name appears in the run's folder."""
    options: dict = field(default_factory=dict)
    """For the library's own checkpoint settings."""

    def report(self, step, weights, optimizer):
        """Say what a step has led to. Call it before that step is saved."""
        print("\nstate", step, _digest(weights), _digest(optimizer), flush=True)
        if step == self.die_at and self.changes:
            _Killer.armed = _Killer(self.root, self.changes, self.appears)
            sys.setprofile(_on_event)
        elif step == self.die_at:
            _die_in_a_write(self.file_bytes)


def read_job():
    job = Job(**json.loads(sys.argv[1]))
    if job.changes:
        threading.setprofile(_on_event)
    return job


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


def _die_in_a_write(size):
    """Have the kernel end the process once a file passes the size: no clean-up runs, and no library is patched."""
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


class _Killer:
    """Looks at the folder whenever a function that may have written to it returns, and ends the process at a change."""

    armed = None

    def __init__(self, root, changes, appears):
        self.root, self.left, self.appears, self.lock = root, changes, appears, threading.Lock()
        self.seen = self._listing()

    def _listing(self):
        paths = [os.path.join(top, name) for top, folders, files in os.walk(self.root) for name in folders + files]
        try:
            return {path: os.lstat(path).st_size for path in paths}
        except FileNotFoundError:  # another thread has renamed it
            return None

    def look(self):
        with self.lock:
            if (listing := self._listing()) != self.seen:
                self.seen, self.left = listing, self.left - 1
            if not self.left or self.appears in os.listdir(self.root):
                os.kill(os.getpid(), signal.SIGKILL)


def _on_event(frame, event, called):
    if not (_Killer.armed and event.endswith("return")):
        return
    if _MAY_WRITE(frame.f_code.co_name if event == "return" else called.__name__):
        _Killer.armed.look()
