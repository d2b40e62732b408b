"""``ckpt demo``."""

import re
import sys
from typing import Annotated

import typer

from ckpt_provider.errors import SetupError

_DISTRIBUTION = "airflow-provider-ckpt"


def demo(ui: Annotated[bool, typer.Option("--ui", help="Leave Airflow running until Ctrl-C.")] = False) -> None:
    """Run the ready-made DAGs on a Slurm and an Airflow of their own."""
    if sys.platform != "linux":
        raise SetupError("the demo starts Slurm, which needs Linux. Use the Compose stack in the repository's docker/")
    from importlib import metadata

    if not any(metadata.distributions(name="apache-airflow-core")):  # installing the extra would upgrade Airflow 2
        raise SetupError(f"the demo needs Airflow 3. Install '{_DISTRIBUTION}[demo]' in a new Python environment")
    if missing := _missing_packages():
        raise _lacking(missing)
    try:
        from ckpt_provider._sandbox import demo_system
        from ckpt_provider._sandbox.demo import main
    except ModuleNotFoundError as error:
        raise _lacking([str(error.name)]) from None
    demo_system.check()
    main(ui)


def _missing_packages() -> list[str]:
    """The packages of the ``demo`` extra that are not installed. An import would miss those that only servers need."""
    from importlib import metadata

    missing = []
    for requirement in metadata.requires(_DISTRIBUTION) or []:
        if match := re.match(r"([\w.-]+).*extra == .demo.", requirement):
            try:
                metadata.distribution(match[1])
            except metadata.PackageNotFoundError:
                missing.append(match[1])
    return missing


def _lacking(packages: list[str]) -> SetupError:
    return SetupError(f"the demo needs {', '.join(packages)}. Install its extra: pip install '{_DISTRIBUTION}[demo]'")
