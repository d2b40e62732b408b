"""A request takes a blank for an argument that was left out, so an unset shell variable would lift a gate."""

from ckpt_provider._engine.config.arguments import is_blank
from ckpt_provider._engine.config.spelling import option
from ckpt_provider.errors import InputError

_POSITIONAL = ("path", "checkpoint")


def refuse_blanks(name: str, value: object) -> None:
    words = value if isinstance(value, list) else [value]
    if name != "note" and any(isinstance(word, str) and is_blank(word.strip(", \t\r\n")) for word in words):
        raise InputError(f"{spelled(name)} has no value; is a shell variable unset?")


def spelled(name: str) -> str:
    """A parameter as ``--help`` shows it."""
    return name.upper() if name in _POSITIONAL else option(name)
