"""The ``airflow`` command, sparing of a machine that also plays the cluster."""

import gc
import importlib
import pkgutil
import sys

# These fork a process for each task or DAG file, which would otherwise spend seconds on the same imports.
_FORKING = ("scheduler", "dag-processor")


def _import_what_tasks_need() -> None:
    for name in ("ckpt_provider.operators", "ckpt_provider.sensors", "ckpt_provider.forms"):
        for module in pkgutil.iter_modules(importlib.import_module(name).__path__, f"{name}."):
            importlib.import_module(module.name)
    for name in ("airflow.providers.ssh.hooks.ssh", "airflow.providers.amazon.aws.hooks.s3"):
        importlib.import_module(name)


def main() -> None:
    gc.set_threshold(100_000)  # at Python's 700, a quarter of the time goes to searching modules for garbage
    command = importlib.import_module("airflow.__main__")
    if sys.argv[1] in _FORKING:
        _import_what_tasks_need()
    command.main()


if __name__ == "__main__":
    main()
