"""The form of ``ci_tests``."""

from typing import Any

from airflow.providers.common.compat.sdk import Context, Param

from ckpt_provider._dag_tasks.ci_tests import McliTestsOperator, SlurmTestsOperator, arguments, plan, verdict
from ckpt_provider._engine.ci import site_defaults
from ckpt_provider._engine.ci.description import CiRun
from ckpt_provider._engine.config.task_fields import TaskFields
from ckpt_provider._runtime import failures
from ckpt_provider.forms._fields import ANY_INTEGER, field, fields, open_section, section

__all__ = ["McliTestsOperator", "SlurmTestsOperator", "configure", "form", "plan", "verdict"]

_LIST: dict[str, Any] = {"type": ["null", "array"], "items": {"type": "string"}}


def form(defaults_file: str | None = None) -> dict[str, Param]:
    """
    The DAG's params.

    :param defaults_file: A YAML file with a site's own defaults, by field name.
    """
    params = {
        **open_section(
            **fields(CiRun, "repository", "git_branch"),
            pr_number=field(CiRun, "pr_number", accepts=ANY_INTEGER),
            **fields(CiRun, "backend"),
            ssh_conn_id=field(TaskFields, "ssh_conn_id", note="Only the back end `slurm` uses it."),
            gpu_num=field(CiRun, "gpu_num", default=None),
            install=field(CiRun, "install", format="multiline"),
        ),
        **section("Commit and name", **fields(CiRun, "git_commit", "name")),
        **section(
            "How to test",
            pytest_command=field(CiRun, "pytest_command", default=None),
            **fields(CiRun, "pytest_markers"),
            marker_sets=field(CiRun, "marker_sets", **_LIST),
            **fields(CiRun, "pytest_args", "single_pass_args", "runner", "launcher", "coverage"),
        ),
        **section(
            "Cluster and image",
            **fields(CiRun, "cluster", "gpu_type", "image"),
            images=field(CiRun, "images", **_LIST),
        ),
        **section(
            "Time limits",
            **fields(CiRun, "timeout"),
            queue_timeout=field(CiRun, "queue_timeout", type=["null", "integer"], accepts=ANY_INTEGER),
            poll_interval=field(TaskFields, "poll_interval", default=30),
        ),
        **section(
            "Only for Slurm",
            **fields(CiRun, "workdir", "partition", "account"),
            cpus=field(CiRun, "cpus", accepts=ANY_INTEGER),
            **fields(CiRun, "memory", "container"),
        ),
        **section(
            "Only for MosaicML", mcli_conn_id=("mcli_default", "The Airflow connection to the MosaicML platform.")
        ),
    }
    with failures.reported_in_parsing():
        defaults = site_defaults.load(defaults_file) if defaults_file else {}
    for name, value in defaults.items():
        params[name].value = value
    return params


def configure(context: Context) -> None:
    """For copies of the first release's DAG: a ``pre_execute`` hook that sets a plain operator's arguments."""
    with failures.reported_in_pre_execute(context):
        found = arguments(context)
    for name, value in found.items():
        setattr(context["task"], name, value)
