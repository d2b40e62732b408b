"""The arguments of everything that submits a script."""

from typing import Any, Literal

from ckpt_provider._engine.config.fields import Fields, argument
from ckpt_provider._engine.config.parsing import FreeText, StringList

ContainerTool = Literal["auto", "apptainer", "pyxis"]


class ScriptFields(Fields):
    script_path: str | None = argument(None, metavar="PATH")
    """The batch script, as a path on the cluster."""
    local_script: str | None = argument(None, metavar="FILE")
    """In place of ``script_path``, a batch script in a file beside the DAG. It is sent to the cluster as it is, and
    Airflow fills in no templates in it."""
    command: FreeText | None = argument(None, metavar="BASH")
    """Bash to run in place of ``script_path``. If it starts with ``#!``, it is a whole script."""
    script_args: list[str] = argument([], metavar="WORD")
    """The arguments to pass to the script."""
    workdir: str | None = argument(None, metavar="DIR")
    """The folder in which sbatch is called and relative paths start. By default it is your home on the cluster."""
    options: dict[str, Any] = argument({}, metavar="NAME[=VALUE]")
    """Options of sbatch by name, such as ``time`` or ``exclusive``. They win over the script's ``#SBATCH`` lines."""
    env: dict[str, str] = argument({}, metavar="NAME=VALUE")
    """Environment variables for the script."""
    image: str | None = argument(None, metavar="IMAGE")
    """The container image to run the script in: a file on the cluster such as ``~/torch.sif``, or a name such as
    ``python:3.12``. See docs/containers.md."""
    container: ContainerTool = "auto"
    """The program that runs the ``image``: ``apptainer`` or ``pyxis``. ``auto`` takes the one that the node has."""
    mounts: StringList = argument((), metavar="DIR[:DIR][:ro]")
    """More folders for the container to see, such as ``/data`` or ``/scratch/me/data:/data:ro``."""
