"""The folders that we ship beside the code."""

from pathlib import Path
from typing import Literal


def folder(name: Literal["dags", "examples"]) -> Path:
    """Inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).parent
    return package / name if (package / name).is_dir() else package.parent / name
