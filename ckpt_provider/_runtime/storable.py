"""Make a value fit for an XCom in any database, and for those who may read it."""

from typing import Any

from airflow.providers.common.compat.sdk import redact

_MESSAGES = {"cause", "copy_detail", "detail", "error", "errors", "examples", "halted", "message", "reason", "reasons"}
_QUOTING = {*_MESSAGES, "warnings", "last_line", "log_tail", "tail", "axes", "rows"}
"""The keys, at any depth, of messages, of the ends of logs, and of a sweep's items as the Tiles tab shows them."""


def storable(value: Any) -> Any:
    """A file's name may not be UTF-8, and a job's output may hold a NUL. PostgreSQL refuses both."""
    if isinstance(value, dict):
        return {key: storable(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(storable, value))
    return value.encode(errors="replace").decode().replace("\0", "") if isinstance(value, str) else value


def masked(value: Any, *, is_quoted: bool = False) -> Any:
    """
    A copy in which the text that may quote a log or an item is without the secrets that the task's log hides.

    The rest is read by programs, and stays as it is: a password may happen to be part of a path or of a range list.
    Airflow's masker gets one text at a time, since it would hide a whole value for a key such as ``max_tokens``.
    """
    if isinstance(value, dict):
        return {key: masked(each, is_quoted=is_quoted or key in _QUOTING) for key, each in value.items()}
    if isinstance(value, list):
        return [masked(each, is_quoted=is_quoted) for each in value]
    return redact(value) if is_quoted and isinstance(value, str) else value
