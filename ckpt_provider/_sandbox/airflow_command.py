"""The ``airflow`` command, sparing of a machine that also plays the cluster."""

import contextlib
import gc
import importlib
import pkgutil
import sys
from typing import Any

from jsonschema import Draft202012Validator

from ckpt_provider._sandbox import nursery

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


def check_each_schema_once() -> None:
    """Airflow checks a form field's schema anew whenever it reads the field, for every task of the DAG."""
    check, sound = Draft202012Validator.check_schema, set()

    def check_if_new(schema: Any, **how: Any) -> None:
        if (key := repr((schema, how))) not in sound:
            check(schema, **how)
            sound.add(key)

    Draft202012Validator.check_schema = staticmethod(check_if_new)


def _import_what_tasks_need() -> None:
    for name in ("ckpt_provider.operators", "ckpt_provider.sensors", "ckpt_provider.forms"):
        for module in pkgutil.iter_modules(importlib.import_module(name).__path__, f"{name}."):
            importlib.import_module(module.name)
    for name in ("airflow.providers.ssh.hooks.ssh", "airflow.providers.amazon.aws.hooks.s3"):
        importlib.import_module(name)


def _import_what_services_share() -> None:
    for name in _SHARED:
        with contextlib.suppress(ImportError):  # another Airflow, whose services then import their own
            importlib.import_module(f"airflow.{name}")


def main() -> None:
    gc.set_threshold(100_000)  # at Python's 700, a quarter of the time goes to searching modules for garbage
    check_each_schema_once()
    command = importlib.import_module("airflow.__main__")
    if sys.argv[1] == nursery.FLAG:
        command.configuration.write_default_airflow_configuration_if_needed()  # or each child makes up its own keys
        _import_what_services_share()
        gc.freeze()
        sys.argv[1:] = nursery.serve(int(sys.argv[2]))
    if sys.argv[1] in _FORKING:
        _import_what_tasks_need()
    command.main()


if __name__ == "__main__":
    main()
