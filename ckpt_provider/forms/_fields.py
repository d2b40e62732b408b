"""Build the fields of a DAG's form, from declared arguments or by hand."""

import re
from typing import Any, Literal, get_args, get_origin

from airflow.providers.common.compat.sdk import Param

from ckpt_provider._engine.config.fields import REQUIRED, Fields, declared, unwrapped

FormField = tuple[Any, str] | tuple[Any, str, dict[str, Any]]
"""
A default, a description in Markdown, and optionally JSON schema. A field whose default is None may stay empty.

Airflow chooses a field's widget by its ``type``, and requires it unless that includes null. Where a run's conf may hold
more than the form should offer, the key ``accepts`` lists the conf's types. The task then checks the value.
"""

TEXT_OR_INTEGER = ["null", "string", "integer"]
ANY_INTEGER = ["null", "integer"]
"""For a number that the first release's form did not bound as closely. What it let through is still let through."""

_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string"}
_BOUNDS = {"ge": "minimum", "le": "maximum", "gt": "exclusiveMinimum"}
_DRAFT_7 = "http://json-schema.org/draft-07/schema#"


def open_section(**fields: FormField) -> dict[str, Param]:
    """The few fields that matter most. Airflow opens only the section of the fields that name none."""
    return {name: _param(*each) for name, each in fields.items()}


def section(title: str, **fields: FormField) -> dict[str, Param]:
    """:param title: Only letters and spaces, since Airflow 2 makes an HTML id of it."""
    return {name: _param(*each, section=title) for name, each in fields.items()}


def _param(default: Any, description: str, schema: dict[str, Any] | None = None, **place: Any) -> Param:
    rules: dict[str, Any] = {"type": _TYPES.get(type(default), ["null", "string"]), **(schema or {}), **place}
    if isinstance(default, bool):  # Airflow knows a switch by its value, and with a type would mark it as required
        rules["accepts"] = [rules.pop("type")]
    if accepted := rules.pop("accepts", None):
        # In draft 7, validation ignores every keyword beside $ref. The form reads only those.
        rules |= {"$schema": _DRAFT_7, "$ref": "#/definitions/conf", "definitions": {"conf": {"type": accepted}}}
    # Airflow 3 prefers the plain text. It would draw Markdown's code in boxes that cover the lines above and below.
    return Param(default, re.sub("`(.*?)`", "\u201c\\1\u201d", description), description_md=description, **rules)


def field(group: type[Fields], name: str, *, note: str = "", **changes: Any) -> FormField:
    """
    The field for one declared argument.

    :param note: What this form adds to the argument's help.
    :param changes: Another ``default``, which may be ``REQUIRED``, or JSON schema.
    """
    argument = declared(group)[name]
    kind, readers = unwrapped(argument.annotation)
    default = changes.pop("default", argument.shown_default)
    schema = {key: argument.rules[rule] for rule, key in _BOUNDS.items() if rule in argument.rules}
    if default is REQUIRED:  # Airflow would refuse to schedule a DAG whose defaults are not valid
        default, schema = None, schema | {"type": "string", "accepts": ["null", "string"]}
    elif kind in (int, float) and not readers:
        schema["type"] = ["null", _TYPES[kind]] if default is None else _TYPES[kind]
        default = None if default is None else kind(default)
    if get_origin(kind) is Literal:
        schema["enum"] = list(get_args(kind))
        if default is None:  # as a choice, None would read "null", and Airflow 2 would send it as text
            schema |= {"enum": ["", *schema["enum"]], "values_display": {"": "not set"}, "accepts": ["null", "string"]}
    return default, f"{argument.help} {note}".strip().replace("``", "`"), schema | changes


def fields(group: type[Fields], *names: str) -> dict[str, FormField]:
    return {name: field(group, name) for name in names}
