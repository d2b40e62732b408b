"""Make a command of a function: expand its groups of options, run it, and turn its errors into exit codes."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import typer

from ckpt_provider._cli import exit_codes
from ckpt_provider._cli.options import OptionsOf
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

    A parameter stands for several options if its type is a dataclass, or is annotated with ``OptionsOf``.
    """

    def add(function: _F) -> _F:
        own = inspect.signature(function).parameters
        groups = {name: group for name, parameter in own.items() if (group := _group_of(parameter.annotation))}
        flat = [each for name in own for each in (groups[name].parameters if name in groups else [own[name]])]

        @functools.wraps(function)
        @spelling.in_options()
        def invoke(**values: Any) -> None:
            output = Output(values.get("as_json", False))
            try:
                built = {name: group.take(values) for name, group in groups.items()}
                code = function(**values, **built)
                if inspect.iscoroutine(code):
                    from ckpt_provider._cli import loop

                    code = loop.run(code)
            except (typer.Exit, typer.Abort, typer.BadParameter, BrokenPipeError):
                raise  # typer handles these itself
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


@dataclasses.dataclass(frozen=True)
class _Group:
    build: Callable[..., object]
    parameters: list[inspect.Parameter]

    def take(self, values: dict[str, Any]) -> object:
        """Remove the group's own from the values of all options, and build the command's argument of them."""
        return self.build(**{each.name: values.pop(each.name) for each in self.parameters})


def _group_of(annotation: Any) -> _Group | None:
    if isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
        return _Group(annotation, list(inspect.signature(annotation).parameters.values()))
    last = getattr(annotation, "__metadata__", [None])[-1]
    return _Group(dict, last.parameters()) if isinstance(last, OptionsOf) else None
