"""Turn the values of a command's options into a validated request."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar, get_origin

from ckpt_provider._cli.cluster import Cluster
from ckpt_provider._cli.options import Given, refuse_blanks, spelled
from ckpt_provider._engine.config.arguments import ArgumentError, Arguments
from ckpt_provider._engine.slurm import options
from ckpt_provider.errors import InputError

_Request = TypeVar("_Request", bound=Arguments)


def _sbatch_options(words: list[str]) -> dict[str, object]:
    result: dict[str, object] = {}
    for written, equals, value in (word.partition("=") for word in words):
        if (name := options.canonical(written)) in result:
            raise InputError(f"sbatch's --{name} is given twice")
        result[name] = value if equals else True
    return result


def _variables(words: list[str]) -> dict[str, str]:
    if not all("=" in word for word in words):
        raise InputError("write --env as NAME=VALUE")
    return dict(word.split("=", 1) for word in words)


def _required_evals(words: list[str]) -> dict[str, str]:
    result: dict[str, str] = {}
    for name, equals, every in (each.strip().partition("=") for word in words for each in word.split(",")):
        if not name or name in result:
            raise InputError("name each eval of --require-evals once, as NAME or NAME=EVERY")
        result[name] = every if equals else "1"
    return result


def _one_rule(rules: list[str]) -> str:
    if len(rules) > 1:
        raise InputError("--keep-best takes one rule; pin what another would keep, or name it in --keep-steps")
    return rules[0]


_COMBINERS: dict[str, Callable[[list[str]], object]] = {
    "options": _sbatch_options,
    "hash_options": _sbatch_options,
    "env": _variables,
    "require_evals": _required_evals,
    "keep_best": _one_rule,
    "items": "\n".join,
    "grid": "\n".join,
}


def read(kind: type[_Request], given: Given, settings: Given | None = None) -> _Request:
    """
    The values of a repeated option are combined into one. An error names the option, not the argument.

    :param settings: Those of a config file. An option wins over one, or is merged with it if both are mappings.
    """

    def combined(name: str, words: list[str]) -> Any:
        if name in _COMBINERS:
            return _COMBINERS[name](words)
        return words if get_origin(kind.model_fields[name].annotation) is list else ",".join(words)

    values = dict(settings or {})
    for name, written in given.items():
        value, setting = combined(name, written) if isinstance(written, list) else written, values.get(name)
        values[name] = {**setting, **value} if isinstance(setting, Mapping) and isinstance(value, Mapping) else value
    try:
        return kind.read(**values)
    except ArgumentError as error:
        raise InputError(error.describe(lambda keys: " ".join([spelled(keys[0]), *keys[1:]]))) from None


def read_for_checkpoints(
    kind: type[_Request], cluster: Cluster, given: Given, settings: Given | None = None
) -> _Request:
    """As :func:`read`, but no option may be blank, and relative paths start where the user's shell is."""
    for name in (name for name in given if name != "note"):
        refuse_blanks(name, given[name])
    paths = {name: cluster.path(given[name]) for name in ("path", "state_dir") if given.get(name)}
    if (root := given.get("archive_root")) and ":" not in root.partition("/")[0]:
        paths["archive_root"] = path if (path := cluster.path(root)).startswith(("/", "~")) else f"~/{path}"
    values = given | paths
    if "cluster_endpoint_url" in values:  # --endpoint-url is the address as this machine sees it
        values["endpoint_url"] = values.pop("cluster_endpoint_url")
    return read(kind, values, settings)
