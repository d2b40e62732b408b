"""Write the pieces of the bash programs that run on compute nodes. Users' text is always quoted."""

import re
import shlex
from collections.abc import Iterable, Mapping
from importlib import resources


def shell_source(path: str) -> str:
    return resources.files("ckpt_provider._engine").joinpath(path).read_text("utf-8")


def assignments(settings: Mapping[str, str]) -> str:
    """:param settings: The values are bash already."""
    return "".join(f"ckpt_{name}={value}\n" for name, value in settings.items())


def bash_array(words: Iterable[str]) -> str:
    return f"({shlex.join(words)})"


def path_in_job(path: str) -> str:
    """A word that a job expands to the whole path. A relative one starts at the folder where sbatch was called."""
    if home := re.match(r"~[\w.-]*(/|$)", path, re.ASCII):
        return f"{home[0].removesuffix('/')}/{shlex.quote(path[home.end() :])}"
    return shlex.quote(path) if path.startswith("/") else f'"$SLURM_SUBMIT_DIR"/{shlex.quote(path.removeprefix("./"))}'
