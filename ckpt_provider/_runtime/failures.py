"""Say why a task failed: in its log without a traceback, and in an XCom for the pages."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

from airflow.providers.common.compat.sdk import (
    AirflowFailException,
    AirflowSensorTimeout,
    AirflowTaskTimeout,
    Context,
    redact,
)

from ckpt_provider._engine.transport.errors import AgentCrashError
from ckpt_provider._runtime import compat
from ckpt_provider._runtime.storable import storable
from ckpt_provider._runtime.xcom_keys import FAILURE
from ckpt_provider.errors import CkptError, InputError

_ON_PURPOSE = (CkptError, AirflowFailException, AirflowSensorTimeout, AirflowTaskTimeout)
_MAX_CHARACTERS = 2000
_log = logging.getLogger(__name__)


@contextlib.contextmanager
def reported(context: Context | None = None) -> Iterator[None]:
    """
    Report an error that was raised on purpose, and raise it on unchanged. Any other is a bug, and keeps its traceback.

    These blocks may be nested.
    """
    try:
        yield
    except _ON_PURPOSE as error:
        context = context or compat.current_context()
        message = _message(error, context)
        if not isinstance(error, AgentCrashError):  # a bug, which only the login node could name
            compat.log_without_traceback(error, f"The task failed: {message}")
        if context and not vars(error).get("_is_in_xcom"):
            vars(error)["_is_in_xcom"] = True
            try:
                context["ti"].xcom_push(FAILURE, {"message": _for_xcom(message)})
            except Exception as refusal:
                _log.warning("Could not put %s in XCom: %s", FAILURE, refusal)
        raise


@contextlib.contextmanager
def reported_in_pre_execute(context: Context) -> Iterator[None]:
    """Airflow folds away what is logged before ``execute``. This ends that group, so that the message is seen."""
    try:
        with reported(context):
            yield
    except _ON_PURPOSE:
        _log.info("::endgroup::")
        raise


def message_of(error: BaseException, context: Context) -> str:
    """The text that may be stored for this error."""
    return _for_xcom(_message(error, context))


@contextlib.contextmanager
def reported_in_parsing() -> Iterator[None]:
    """A worker parses the DAG's file too, so a mistake in a file that it reads can reach a task's log."""
    try:
        yield
    except InputError as error:
        compat.log_without_traceback(error, f"The DAG cannot be loaded: {error}")
        raise


def _message(error: BaseException, context: Any) -> str:
    if isinstance(error, AirflowTaskTimeout) and context and (limit := context["task"].execution_timeout):
        return f"execution_timeout ({limit}) has passed"  # Airflow's own words are "Timeout, PID: 4711"
    return str(error)


def _for_xcom(message: str) -> str:
    """Without the secrets that the log hides, or the characters that PostgreSQL refuses. A long one keeps both ends."""
    text: str = storable(str(redact(message)))
    half = _MAX_CHARACTERS // 2 - 2
    return text if len(text) <= _MAX_CHARACTERS else f"{text[:half]} … {text[-half:]}"
