"""The arguments that the checkpoint operators share."""

from collections.abc import Mapping
from typing import Any, TypeVar

from airflow.providers.common.compat.sdk import Context

from ckpt_provider._arguments import ProofArguments
from ckpt_provider._runtime.storable import masked
from ckpt_provider.errors import JobFailedError
from ckpt_provider.operators._base import ClusterOperator

_Result = TypeVar("_Result")
Report = Mapping[str, Any]


def unless_errors(report: Report, context: Context) -> Report:
    """A task that fails returns nothing, so its report goes in the XCom ``report``."""
    shown: Report = masked(dict(report))
    if shown["errors"]:
        context["ti"].xcom_push("report", shown)
        raise JobFailedError("\n".join(shown["errors"][:20]))
    return shown


class RunOperator(ClusterOperator[_Result]):
    ui_color = "#e3f3e0"

    def __init__(self, *, path: str, layout: str | Mapping[str, Any] = "auto", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.path = path
        self.layout = layout


class TransferOperator(ProofArguments, RunOperator[Report]):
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
