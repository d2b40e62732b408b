"""Read a script from this machine, to send it to the cluster with each submission."""

import contextlib
import os
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path

from ckpt_provider._engine.config.spelling import argument, this_machine
from ckpt_provider._engine.slurm.script import MAX_BYTES, Script
from ckpt_provider.errors import InputError, SetupError

FOLDER = ContextVar("local_folder", default="")
"""Where a relative ``local_script`` starts. Empty for the current folder."""


@contextlib.contextmanager
def beside(file: str) -> Iterator[None]:
    """The requests that are made within this block look for their ``local_script`` beside this file."""
    token = FOLDER.set(os.path.dirname(file))
    try:
        yield
    finally:
        FOLDER.reset(token)


def locate(path: str, folder: str) -> str:
    return str(Path(folder, os.path.expanduser(path)).absolute())


def read(path: str) -> Script:
    what = f"{argument('local_script')} {path}"
    if not os.path.exists(path):  # once work is under way this is waited out, since the DAGs may be being updated
        advice = f"correct the path, or give a script that is on the cluster as {argument('script_path')}"
        raise SetupError(f"{what} does not exist on {this_machine()}; {advice}")
    if not os.path.isfile(path):
        raise InputError(f"{what} is not a file")
    try:
        with open(path, "rb") as file:
            return Script.parse(file.read(MAX_BYTES).decode(errors="surrogateescape"), path)
    except OSError as error:
        raise SetupError(f"cannot read {what} on {this_machine()}: {error.strerror}") from None
