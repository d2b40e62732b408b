"""Spell a name in a message as its reader knows it: ``keep_last`` in Airflow, ``--keep-last`` on the command line."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

_in_options = ContextVar("in_options", default=False)


@contextlib.contextmanager
def in_options() -> Iterator[None]:
    """Messages that are made within this block are for the command line."""
    token = _in_options.set(True)
    try:
        yield
    finally:
        _in_options.reset(token)


def option(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def either(for_airflow: str, for_the_command: str) -> str:
    return for_the_command if _in_options.get() else for_airflow


def argument(name: str) -> str:
    return either(name, option(name))


def extra(name: str) -> str:
    """An extra of the SSH connection, which is an option on the command line."""
    return either(f"the connection's {name} extra", option(name))


def this_machine() -> str:
    return either("this Airflow machine", "this machine")
