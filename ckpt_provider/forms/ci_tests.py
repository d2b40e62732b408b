"""The form of ``ci_tests``."""

from typing import Any

from airflow.providers.common.compat.sdk import Context, Param

from ckpt_provider._dag_tasks.ci_tests import McliTestsOperator, SlurmTestsOperator, arguments, plan, verdict
from ckpt_provider._engine.ci import site_defaults
from ckpt_provider._engine.ci.description import CiRun
from ckpt_provider._engine.config.task_fields import TaskFields
from ckpt_provider._runtime import failures
from ckpt_provider.forms._fields import field, fields, section

__all__ = ["McliTestsOperator", "SlurmTestsOperator", "configure", "form", "plan", "verdict"]

_LIST: dict[str, Any] = {"type": ["null", "array"], "items": {"type": "string"}}


def form(defaults_file: str | None = None) -> dict[str, Param]:
    """
    The DAG's params.

    :param defaults_file: A YAML file with a site's own defaults, by field name.
    """
    params = {
        **section("What to test", **fields(CiRun, "repository", "git_branch", "git_commit", "pr_number", "name")),
        **section(
            "How to test",
            install=field(CiRun, "install", format="multiline"),
            pytest_command=field(CiRun, "pytest_command", default=None),
            **fields(CiRun, "pytest_markers"),
            marker_sets=field(CiRun, "marker_sets", **_LIST),
            **fields(CiRun, "pytest_args", "single_pass_args", "runner", "launcher", "coverage"),
        ),
        **section(
            "Where",
            **fields(CiRun, "backend", "cluster", "gpu_type"),
            gpu_num=field(CiRun, "gpu_num", default=None),
            **fields(CiRun, "image"),
            images=field(CiRun, "images", **_LIST),
            **fields(CiRun, "timeout"),
            queue_timeout=field(CiRun, "queue_timeout", type=["null", "integer"]),
            poll_interval=field(TaskFields, "poll_interval", default=30),
            mcli_conn_id=("mcli_default", "The Airflow connection to the MosaicML platform."),
        ),
        **section(
            "Slurm",
            **fields(TaskFields, "ssh_conn_id"),
            **fields(CiRun, "workdir", "partition", "account", "cpus", "memory", "container"),
        ),
    }
    for name, value in (site_defaults.load(defaults_file) if defaults_file else {}).items():
        params[name].value = value
    return params


def configure(context: Context) -> None:
    """For copies of the first release's DAG: a ``pre_execute`` hook that sets a plain operator's arguments."""
    with failures.reported_in_pre_execute(context):
        found = arguments(context)
    for name, value in found.items():
        setattr(context["task"], name, value)
