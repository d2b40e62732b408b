"""What the demo and the Compose stack's cluster run in: a scratch folder, and a clean stop however they end."""

import contextlib
import signal
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ckpt_provider._sandbox.daemons import SandboxError

CONN_ID = "sandbox"


@contextlib.contextmanager
def session(what: str) -> Iterator[tuple[contextlib.ExitStack, Path]]:
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    try:
        with contextlib.ExitStack() as stack:
            yield stack, Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ckpt-demo-")))
    except SandboxError as error:
        sys.exit(f"{what} failed: {error}")
