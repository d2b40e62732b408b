"""
Declare each argument once: its type, default, bounds and help.

In a subclass of :class:`Fields`, write ``max_attempts: int = argument(3, ge=1)``, and the help as a docstring below it.
A request model inherits such a class and validates it. The command line, the DAG forms, the operators' docstrings and
docs/reference read it through :func:`declared`. ``ckpt --help`` has to be fast, so neither this module nor any other
``fields.py`` may import pydantic or asyncio.
"""

import ast
import functools
import inspect
import itertools
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

REQUIRED: Any = inspect.Parameter.empty


@dataclass(frozen=True)
class ReadBy:
    """In ``Annotated``, names the function that reads what the user wrote, and what ``--help`` calls such a value."""

    function: Callable[[Any], Any]
    metavar: str = "TEXT"

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic import BeforeValidator

        return BeforeValidator(self.function).__get_pydantic_core_schema__(source, handler)


@dataclass(frozen=True)
class Argument:
    """One declared argument. :func:`declared` fills in the last three attributes."""

    default: Any = REQUIRED
    rules: Mapping[str, Any] = field(default_factory=dict)
    metavar: str = ""
    flags: tuple[str, ...] = ()
    attribute: str = ""
    annotation: Any = Any
    owner: "type[Fields] | None" = None

    @property
    def shown_default(self) -> Any:
        """The default as users see it, where an empty text, list or mapping is None."""
        return self.default if self.default or isinstance(self.default, int | float) else None

    @property
    def help(self) -> str:
        """The docstring below the field, in the nearest class that gives it one."""
        assert self.owner
        classes = (each for each in self.owner.__mro__ if self.attribute in vars(each).get("__own_fields__", ()))
        texts = (_docstrings(each.__module__).get((each.__name__, self.attribute)) for each in classes)
        return self.owner.reworded(next(filter(None, texts), ""))


def argument(default: Any = REQUIRED, *, metavar: str = "", flags: tuple[str, ...] = (), **rules: Any) -> Any:
    """
    The value of a field that needs more than a plain default.

    :param default: A text is read as if the user had written it, so a size may be ``"16G"``.
    :param metavar: What ``--help`` calls the value, if its type does not say.
    :param flags: More spellings of its command-line option, such as ``-d``.
    :param rules: For pydantic's ``Field``, such as ``ge=1`` or ``alias``.
    """
    return Argument(default, rules | {"validate_default": isinstance(default, str)}, metavar, flags)


class Fields:
    """A group of arguments. A subclass may change a field's type, default or help, and inherits the rest."""

    def __init_subclass__(cls) -> None:
        kinds = {name: kind for name, kind in inspect.get_annotations(cls).items() if not name.startswith("_")}
        own = {name: (kind, vars(cls).get(name, REQUIRED)) for name, kind in kinds.items()}
        for name in own.keys() & vars(cls).keys():
            delattr(cls, name)  # pydantic warns of a field that hides an attribute of a base class
        cls.__own_fields__ = own  # type: ignore[attr-defined]

    @staticmethod
    def reworded(text: str) -> str:
        """An argument's help in this group's own terms."""
        return text


def declared(group: type[Fields]) -> dict[str, Argument]:
    """The arguments of a class and its bases, by the names that users know."""
    found: dict[str, Argument] = {}
    for base in reversed(group.__mro__):
        for name, (annotation, value) in vars(base).get("__own_fields__", {}).items():
            each = value if isinstance(value, Argument) else found.get(name, Argument())
            if each is not value and value is not REQUIRED:
                each = replace(each, default=value)
            found[name] = replace(each, attribute=name, annotation=annotation, owner=group)
    return {each.rules.get("alias", name): each for name, each in found.items()}


def unwrapped(annotation: Any) -> tuple[Any, list[Any]]:
    """A type without its ``| None`` and its ``Annotated``, and the metadata that the latter held."""
    origin, inner = get_origin(annotation), [each for each in get_args(annotation) if each is not NoneType]
    if origin is Annotated or (origin in (Union, UnionType) and len(inner) == 1):
        kind, metadata = unwrapped(inner[0])
        return kind, [*metadata, *inner[1:]]
    return annotation, []


@functools.cache
def _docstrings(module: str) -> dict[tuple[str, str], str]:
    """The docstrings of a module's fields, by class and field. Python keeps them only in the source."""
    return {
        (group.name, ast.unparse(line.target)): " ".join(ast.literal_eval(below.value).split())
        for group in ast.parse(inspect.getsource(sys.modules[module])).body
        if isinstance(group, ast.ClassDef)
        for line, below in itertools.pairwise(group.body)
        if isinstance(line, ast.AnnAssign) and isinstance(below, ast.Expr)
    }
