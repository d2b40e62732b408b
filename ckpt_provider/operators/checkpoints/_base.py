"""The arguments that the checkpoint operators share."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from airflow.sdk import Context

from ckpt_provider._arguments import ProofArguments
from ckpt_provider._engine.config.arguments import Arguments
from ckpt_provider.errors import JobFailedError
from ckpt_provider.operators._base import ClusterOperator

_Result = TypeVar("_Result")
Report = dict[str, Any]


def templated(request: type[Arguments], *without: str) -> Sequence[str]:
    return "ssh_conn_id", "poll_interval", *(name for name in request.model_fields if name not in without)


def unless_errors(report: Report, context: Context) -> Report:
    """A task that fails returns nothing, so its report goes in the XCom ``report``."""
    if report["errors"]:
        context["ti"].xcom_push("report", report)
        raise JobFailedError("\n".join(report["errors"][:20]))
    return report


class RunOperator(ClusterOperator[_Result]):
    """
    :param path: The folder on the cluster that the trainer saves its checkpoints in.
    :param layout: ``auto``, ``any``, a layout's name, or a pattern such as ``model_{step}.pt``. See docs/layouts.md.
    """

    ui_color = "#e3f3e0"

    def __init__(
        self,
        *,
        path: str,
        layout: str | Mapping[str, Any] = "auto",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.path = path
        self.layout = layout


class TransferOperator(ProofArguments, RunOperator[Report]):
    """
    :param tool: ``s5cmd``, ``rclone`` or ``aws``. By default the first of them that the cluster has.
    :param run_on: ``slurm`` or ``login``. By default Slurm, if the host has it.
    :param options: sbatch options for the job.
    :param env: Variables for the tool, such as ``AWS_PROFILE``. It uses the cluster's own credentials.
    :param endpoint_url: S3's address as the cluster sees it. By default that of ``aws_conn_id``.
    :param rclone_remote: A remote of the cluster's rclone.conf, to use in place of its AWS credentials.
    """

    def __init__(
        self,
        *,
        tool: str = "auto",
        run_on: str = "auto",
        options: Mapping[str, Any] | str | None = None,
        env: Mapping[str, Any] | str | None = None,
        endpoint_url: str | None = None,
        rclone_remote: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.tool = tool
        self.run_on = run_on
        self.options = options
        self.env = env
        self.endpoint_url = endpoint_url
        self.rclone_remote = rclone_remote
