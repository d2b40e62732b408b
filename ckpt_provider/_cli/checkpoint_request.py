"""From the options of a checkpoint command to its engine's request."""

import re
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, TypeVar

from ckpt_provider._cli import key_values
from ckpt_provider._cli.blanks import refuse_blanks, spelled
from ckpt_provider._cli.cluster import Cluster
from ckpt_provider._engine.config.arguments import Arguments
from ckpt_provider.errors import InputError

_R = TypeVar("_R", bound=Arguments)
_PLACE_OF_A_FAULT = re.compile(r"(^|; )(\w+)((?:\.[^\s:]+)?): ")
_RENAMED = {"cluster_endpoint_url": "endpoint_url"}


def _one_rule(rules: list[str]) -> str:
    if len(rules) > 1:
        raise InputError("--keep-best takes one rule; pin what another would keep, or name it in --keep-steps")
    return rules[0]


_READERS: dict[str, Callable[[Any], object]] = {
    **dict.fromkeys(("keep_steps", "require_markers", "exclude"), ",".join),
    **dict.fromkeys(("options", "hash_options"), lambda words: key_values.sbatch_options({}, words)),
    "keep_best": _one_rule,
    "require_evals": key_values.spacings,
    "env": key_values.variables,
}


def read(kind: type[_R], cluster: Cluster, *groups: Any, **more: Any) -> _R:
    """:param groups: Dataclasses of options. ``more`` adds to their fields, or replaces them."""
    given = {name: value for group in groups for name, value in asdict(group).items()} | more
    values = {}
    for name, value in given.items():
        if value is None:
            continue
        refuse_blanks(name, value)
        reader = cluster.path if name in ("path", "state_dir") else _READERS.get(name)
        values[_RENAMED.get(name, name)] = reader(value) if reader else value

    def respell(fault: re.Match[str]) -> str:
        return f"{fault[1]}{spelled(fault[2])}{fault[3].replace('.', ' ', 1)}: " if fault[2] in given else fault[0]

    try:
        return kind.read(**values)
    except InputError as error:
        raise InputError(_PLACE_OF_A_FAULT.sub(respell, str(error))) from None
