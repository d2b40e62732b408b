"""Build the fields of a DAG's form, from declared arguments or by hand."""

from typing import Any, Literal, get_args, get_origin

from airflow.providers.common.compat.sdk import Param

from ckpt_provider._engine.config.fields import REQUIRED, Fields, declared, unwrapped

FormField = tuple[Any, str] | tuple[Any, str, dict[str, Any]]
"""A default, a description in Markdown, and optionally JSON schema. A field whose default is None may stay empty."""

_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string"}
_BOUNDS = {"ge": "minimum", "le": "maximum", "gt": "exclusiveMinimum"}


def section(title: str, **fields: FormField) -> dict[str, Param]:
    params = {}
    for name, (default, description, *schema) in fields.items():
        rules: dict[str, Any] = {"type": _TYPES.get(type(default), ["null", "string"]), **dict(*schema)}
        params[name] = Param(default, section=title, description_md=description, **rules)
    return params


def field(group: type[Fields], name: str, *, note: str = "", **changes: Any) -> FormField:
    """
    The field for one declared argument.

    :param note: What this form adds to the argument's help.
    :param changes: Another ``default``, or JSON schema.
    """
    argument = declared(group)[name]
    kind, readers = unwrapped(argument.annotation)
    default = changes.pop("default", None if argument.default is REQUIRED else argument.shown_default)
    schema = {key: argument.rules[rule] for rule, key in _BOUNDS.items() if rule in argument.rules}
    if kind in (int, float) and not readers:
        schema["type"] = ["null", _TYPES[kind]] if default is None else _TYPES[kind]
        default = None if default is None else kind(default)
    if get_origin(kind) is Literal:
        schema["enum"] = [None] * (default is None) + list(get_args(kind))
    return default, f"{argument.help} {note}".strip().replace("``", "`"), schema | changes


def fields(group: type[Fields], *names: str) -> dict[str, FormField]:
    return {name: field(group, name) for name in names}
