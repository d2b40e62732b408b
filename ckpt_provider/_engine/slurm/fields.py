"""The arguments of everything that submits a script."""

from typing import Any

from ckpt_provider._engine.config.fields import Fields, argument


class ScriptFields(Fields):
    script_path: str | None = argument(None, metavar="PATH")
    """The batch script, as a path on the cluster."""
    script_args: list[str] = argument([], metavar="WORD")
    """The arguments to pass to the script."""
    workdir: str | None = argument(None, metavar="DIR")
    """The folder in which sbatch is called and relative paths start. By default it is your home on the cluster."""
    options: dict[str, Any] = argument({}, metavar="NAME[=VALUE]")
    """Options of sbatch by name, such as ``time`` or ``exclusive``. They win over the script's ``#SBATCH`` lines."""
    env: dict[str, str] = argument({}, metavar="NAME=VALUE")
    """Environment variables for the script."""
