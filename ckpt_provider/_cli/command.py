"""Make a command of a function: groups of options, an event loop, and errors as exit codes."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import typer

from ckpt_provider._cli import exit_codes
from ckpt_provider._cli.output import Output
from ckpt_provider._engine.config import spelling

_F = TypeVar("_F", bound=Callable[..., Any])


def group(summary: str) -> typer.Typer:
    return typer.Typer(
        help=summary,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,  # rich's help takes three times as long to show
        context_settings={
            "help_option_names": ["-h", "--help"],
            "default_map": {"help": False},  # typer imports pydantic to check a flag that has no value
            "max_content_width": 120,
            "token_normalize_func": lambda name: name.replace("_", "-"),
        },
    )


def command(app: typer.Typer) -> Callable[[_F], _F]:
    """
    Add a function, plain or ``async``, to ``app``. It may return an exit code, or raise one of our errors.

    A parameter whose type is a dataclass stands for that class's fields, each of which is an option.
    """

    def add(function: _F) -> _F:
        own = inspect.signature(function).parameters
        groups: dict[str, Any] = {name: p.annotation for name, p in own.items() if _is_group(p.annotation)}
        fields = {name: inspect.signature(kind).parameters for name, kind in groups.items()}
        flat = [field for name, parameter in own.items() for field in fields.get(name, {name: parameter}).values()]

        @functools.wraps(function)
        @spelling.in_options()
        def invoke(**values: Any) -> None:
            output = Output(values.get("as_json", False))
            try:
                built = {name: kind(**{key: values.pop(key) for key in fields[name]}) for name, kind in groups.items()}
                code = function(**values, **built)
                if inspect.iscoroutine(code):
                    from ckpt_provider._cli import loop

                    code = loop.run(code)
            except (typer.Exit, typer.Abort, typer.BadParameter, BrokenPipeError):
                raise  # typer's to handle
            except Exception as error:
                code, message = exit_codes.explain(error)
                output.error(message, code)
            raise typer.Exit(int(code or 0))

        signature = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in flat])
        invoke.__signature__ = signature  # type: ignore[attr-defined]
        invoke.__annotations__ = {each.name: each.annotation for each in flat}
        app.command()(invoke)
        return function

    return add


def _is_group(annotation: object) -> bool:
    return isinstance(annotation, type) and dataclasses.is_dataclass(annotation)
