"""Run one job on the MosaicML platform."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any

from airflow.providers.common.compat.sdk import Context

from ckpt_provider._arguments import takes
from ckpt_provider._engine.mcli.model import RunRequest
from ckpt_provider._engine.mcli.run import PlatformRun
from ckpt_provider._runtime import compat
from ckpt_provider._runtime.mcli_connection import DEFAULT_CONN_ID, StoredTickets
from ckpt_provider.operators._base import EngineOperator
from ckpt_provider.triggers.mcli import McliRunTrigger

__all__ = ["McliRunOperator"]


@takes(RunRequest)
class McliRunOperator(EngineOperator[str]):
    """
    Create a run on the MosaicML platform, stream its log, and succeed only if it ends COMPLETED.

    A retry or a clear reattaches to a live run. Marking the task failed, or a time-out, stops it. Needs the extra
    ``mcli``.

    :param mcli_conn_id: The Airflow connection with the API key.
    :return: The run's name.
    :xcom run: Its ``name`` and ``status``.
    :xcom result: The JSON of a log line ``::ckpt-result::<JSON>``, if there is one.
    """

    _trigger_type = McliRunTrigger
    template_fields: Sequence[str] = ("mcli_conn_id",)
    template_fields_renderers = {"command": "bash", "compute": "json", "integrations": "json", "parameters": "json"}
    ui_color = "#fde3dc"

    def __init__(
        self,
        *,
        mcli_conn_id: str = DEFAULT_CONN_ID,
        config_file: str | None = None,
        name: str | None = None,
        image: str | None = None,
        command: str | None = None,
        compute: Mapping[str, Any] | None = None,
        integrations: Sequence[Mapping[str, Any]] | None = None,
        env_variables: Mapping[str, Any] | None = None,
        parameters: Mapping[str, Any] | None = None,
        scheduling: Mapping[str, Any] | None = None,
        metadata: Mapping[str, Any] | None = None,
        queue_timeout: float | str | timedelta | None = None,
        run_timeout: float | str | timedelta | None = None,
        create_timeout: float | str | timedelta = 300,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.mcli_conn_id = mcli_conn_id
        self.config_file = config_file
        self.name = name
        self.image = image
        self.command = command
        self.compute = compute
        self.integrations = integrations
        self.env_variables = env_variables
        self.parameters = parameters
        self.scheduling = scheduling
        self.metadata = metadata
        self.queue_timeout = queue_timeout
        self.run_timeout = run_timeout
        self.create_timeout = create_timeout

    @property
    def _conn_id(self) -> str:
        return self.mcli_conn_id

    def _make_step(self, context: Context) -> Callable[[PlatformRun], Awaitable[str | None]]:
        request = RunRequest.read_from(self)
        tickets = StoredTickets(compat.task_store(context))
        return lambda run: run.step(request, tickets)
