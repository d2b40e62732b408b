"""Building blocks of forms."""

from typing import Any

from airflow.sdk import Param


def section(title: str, **fields: tuple[Any, str] | tuple[Any, str, dict[str, Any]]) -> dict[str, Param]:
    """Each field is a default, a description, and optionally JSON schema. One without a default may stay empty."""
    params = {}
    for name, (default, description, *schema) in fields.items():
        kind = {bool: "boolean", int: "integer", float: "number", str: "string"}.get(type(default), ["null", "string"])
        rules: dict[str, Any] = {"type": kind, **dict(*schema)}
        params[name] = Param(default, section=title, description_md=description, **rules)
    return params
