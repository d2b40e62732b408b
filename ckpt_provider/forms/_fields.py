"""Building blocks of forms."""

from collections.abc import Callable
from typing import Any

from airflow.sdk import Context, Param
from airflow.sdk.exceptions import AirflowSkipException

from ckpt_provider._engine.tiles.cube import path

__all__ = ["path", "section", "skip_without"]


def section(title: str, **fields: tuple[Any, str] | tuple[Any, str, dict[str, Any]]) -> dict[str, Param]:
    """Each field is a default, a description, and optionally JSON schema. One without a default may stay empty."""
    params = {}
    for name, (default, description, *schema) in fields.items():
        kind = {bool: "boolean", int: "integer", float: "number", str: "string"}.get(type(default), ["null", "string"])
        rules: dict[str, Any] = {"type": kind, **dict(*schema)}
        params[name] = Param(default, section=title, description_md=description, **rules)
    return params


def skip_without(field: str) -> Callable[[Context], None]:
    """A ``pre_execute`` hook for a task that is optional."""

    def check(context: Context) -> None:
        if not (context["params"][field] or "").strip():
            raise AirflowSkipException(f"No {field} was given")

    return check
