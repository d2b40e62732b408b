"""Building blocks of forms."""

import posixpath
from collections.abc import Callable
from typing import Any

from airflow.sdk import Context, Param
from airflow.sdk.exceptions import AirflowSkipException


def section(title: str, **fields: tuple[Any, str] | tuple[Any, str, dict[str, Any]]) -> dict[str, Param]:
    """Each field is a default, a description, and optionally JSON schema. One without a default may stay empty."""
    params = {}
    for name, (default, description, *schema) in fields.items():
        kind = {bool: "boolean", int: "integer", float: "number", str: "string"}.get(type(default), ["null", "string"])
        rules: dict[str, Any] = {"type": kind, **dict(*schema)}
        params[name] = Param(default, section=title, description_md=description, **rules)
    return params


def path(*parts: str | None) -> str:
    """Join a path from the login's home. As with ``cd``, a part that begins with ``/`` or ``~`` starts afresh."""
    joined = "~"
    for part in filter(None, ((part or "").strip() for part in parts)):
        joined = part if part.startswith("~") else posixpath.join(joined, part)
    return joined


def skip_without(field: str) -> Callable[[Context], None]:
    """A ``pre_execute`` hook for a task that is optional."""

    def check(context: Context) -> None:
        if not (context["params"][field] or "").strip():
            raise AirflowSkipException(f"No {field} was given")

    return check
