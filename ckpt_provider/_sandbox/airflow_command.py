"""The ``airflow`` command, tuned to use less CPU on a machine that also runs the sandbox's cluster."""

import atexit
import contextlib
import gc
import importlib
import inspect
import pkgutil
import sys
from collections.abc import Iterable
from typing import Any

from jsonschema import Draft202012Validator

from ckpt_provider._sandbox import forkserver

# These fork a process for each task or DAG file, which would otherwise spend seconds on the same imports.
_FORKING = ("scheduler", "dag-processor")
_SHARED = (
    "api_fastapi.app",
    "api_fastapi.execution_api.routes",
    "jobs.scheduler_job_runner",
    "jobs.triggerer_job_runner",
    "dag_processing.manager",
    "sdk.execution_time.task_runner",
    "utils.db",
)
_FOR_TASKS = (
    "airflow.providers.amazon.aws.hooks.s3",
    "airflow.sdk.definitions.decorators",
    "anyio._backends._asyncio",
    "jinja2.ext",
)


def check_each_schema_once() -> None:
    """Airflow checks a form field's schema anew whenever it reads the field, for every task of the DAG."""
    check, sound = Draft202012Validator.check_schema, set()

    def check_if_new(schema: Any, **how: Any) -> None:
        if (key := repr((schema, how))) not in sound:
            check(schema, **how)
            sound.add(key)

    Draft202012Validator.check_schema = staticmethod(check_if_new)


def _import_those_found(names: Iterable[str]) -> None:
    for name in names:
        with contextlib.suppress(ImportError):  # in another version, each process imports what took its place
            importlib.import_module(name)


def _prepare_for_tasks() -> None:
    for name in ("ckpt_provider.operators", "ckpt_provider.sensors", "ckpt_provider.forms"):
        for module in pkgutil.iter_modules(importlib.import_module(name).__path__, f"{name}."):
            importlib.import_module(module.name)
    _import_those_found(_FOR_TASKS)
    inspect.stack()  # S3Hook calls it, and the first call looks up the file of every module


def main() -> None:
    gc.set_threshold(100_000)  # at Python's 700, a quarter of the time goes to searching modules for garbage
    atexit.register(gc.freeze)  # spares the full collections with which Python ends
    check_each_schema_once()
    command = importlib.import_module("airflow.__main__")
    if sys.argv[1] == forkserver.FLAG:
        command.configuration.write_default_airflow_configuration_if_needed()  # or each child makes up its own keys
        _import_those_found(f"airflow.{name}" for name in _SHARED)
        gc.freeze()
        sys.argv[1:] = forkserver.serve(int(sys.argv[2]))
    if sys.argv[1] in _FORKING:
        _prepare_for_tasks()
    command.main()


if __name__ == "__main__":
    main()
