"""Make command-line options of declared arguments."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from inspect import Parameter
from typing import Annotated, Any, Literal, get_args, get_origin

import typer

from ckpt_provider._engine.checkpoints.fields import RunFields
from ckpt_provider._engine.config.fields import REQUIRED, Argument, Fields, ReadBy, declared, unwrapped
from ckpt_provider._engine.config.parsing import is_blank
from ckpt_provider._engine.config.spelling import option
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.storage.fields import ProofFields
from ckpt_provider.errors import InputError

Given = dict[str, Any]
"""The values of a group of options, by the names of their arguments."""

_POSITIONAL = ("path", "checkpoint")
_ALSO_REPEATED = ("keep_steps", "options", "env", "items", "grid")  # as is every list and mapping
_METAVARS = {int: "N", float: "SECONDS", Ranges: "RANGES"}


@dataclass(frozen=True)
class OptionsOf:
    """A command's parameter of the type ``Annotated[Given, OptionsOf(group)]`` stands for the group's arguments."""

    group: type[Fields]
    only: Collection[str] = ()
    without: Collection[str] = ()

    def parameters(self) -> list[Parameter]:
        arguments = declared(self.group)
        return [_parameter(name, arguments[name]) for name in self.only or arguments if name not in self.without]


RunOptions = Annotated[Given, OptionsOf(RunFields)]
ProofOptions = Annotated[Given, OptionsOf(ProofFields, without=["aws_conn_id"])]
PollInterval = Annotated[float, typer.Option(metavar="SECONDS", help="The longest pause between polls.")]
Config = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="Work on the runs of this checkpoints.yaml. Options that you give win over it."),
]


class PathOrRun(Fields):
    path: Any = None
    """The folder in which the trainer saves. With --config: a run's name, or nothing for all of its runs."""


def _parameter(name: str, argument: Argument) -> Parameter:
    kind, metadata = unwrapped(argument.annotation)
    reader = next((each for each in metadata if isinstance(each, ReadBy)), None)
    choices = "|".join(get_args(kind)) if get_origin(kind) is Literal else ""
    metavar = argument.metavar or choices or (reader.metavar if reader else _METAVARS.get(kind, "TEXT"))
    text = re.sub(r"``([a-z0-9]+_\w+)``", lambda word: _in_help(word[1], argument), argument.help).replace("``", "")
    default, flags = argument.shown_default, [*argument.flags, option(name)]

    # Typer reads flags and plain numbers. Every other value goes to the request model as text.
    parsed_as: Any = kind if kind in (bool, int, float) and not reader else str
    if get_origin(kind) in (list, tuple, dict) or name in _ALSO_REPEATED:
        parsed_as, text = list[str], f"{text} May be repeated."
    if name == "keep_best":  # a second rule must be refused, not silently take the place of the first
        parsed_as = list[str]
    if default is not None and default is not REQUIRED:
        default = parsed_as(default)

    if name in _POSITIONAL:
        info = typer.Argument(metavar=name.upper(), help=text)
    elif kind is bool:
        info = typer.Option(*([f"{option(name)}/{option(f'no_{name}')}"] if default else flags), help=text)
    else:
        info = typer.Option(*flags, metavar=metavar, help=text)
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[parsed_as | None, info])


def _in_help(word: str, argument: Argument) -> str:
    return option(word) if argument.owner and word in declared(argument.owner) else word


def spelled(name: str) -> str:
    """An argument's name as ``--help`` shows it."""
    return name.upper() if name in _POSITIONAL else option(name)


def refuse_blanks(name: str, value: object) -> None:
    """A request takes a blank for its default, so an unset shell variable could turn a delete condition off."""
    words = value if isinstance(value, list) else [value]
    if any(isinstance(word, str) and is_blank(word.strip(", \t\r\n")) for word in words):
        raise InputError(f"{spelled(name)} has no value; is a shell variable unset?")
