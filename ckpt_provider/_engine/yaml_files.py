"""Read the YAML files that users write."""

import difflib
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import yaml

from ckpt_provider.errors import InputError

# What stands under these keys is text as typed: 3.10 is not 3.1, nor is the commit 0123456 an octal number.
_TEXT_KEYS = {"env_variables", "git_commit", "git_branch"}


def _as_text(node: yaml.Node) -> None:
    if isinstance(node, yaml.MappingNode):
        for _, value in node.value:
            _as_text(value)
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _as_text(item)
    elif not node.tag.endswith(":null"):
        node.tag = "tag:yaml.org,2002:str"


class _Lined(dict[Any, Any]):
    """A mapping that knows the line of each key."""

    lines: dict[str, int]


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, value in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
                if key.value in _TEXT_KEYS:
                    _as_text(value)
        return super().construct_mapping(node, deep)


# YAML 1.1 takes 1e-4 for text, which nobody means. 12345e6 stays text: it is more likely a commit.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"[-+]?([0-9]+\.[0-9]*[eE][-+]?|[0-9]+[eE][-+]|[0-9]{1,2}[eE])[0-9]{1,3}$"),
    list("-+0123456789"),
)


class _ExactLoader(_Loader):
    """YAML 1.1 reads the time 1:00:00 as the number 3600, and the step 0100 as 64. Here both stay as typed."""

    def construct_number(self, node: yaml.ScalarNode) -> Any:
        if re.search(r":|^[-+]?0[0-9]", node.value):
            return node.value
        return self.construct_yaml_int(node) if node.tag.endswith(":int") else self.construct_yaml_float(node)

    def construct_lined(self, node: yaml.MappingNode) -> _Lined:
        for key, value in node.value:
            if key.value in ("env", "script_args", "path"):
                _as_text(value)
        mapping = _Lined(self.construct_mapping(node, deep=True))
        mapping.lines = {str(key.value): key.start_mark.line + 1 for key, _ in node.value}
        return mapping


_ExactLoader.add_constructor("tag:yaml.org,2002:int", _ExactLoader.construct_number)
_ExactLoader.add_constructor("tag:yaml.org,2002:float", _ExactLoader.construct_number)
_ExactLoader.add_constructor("tag:yaml.org,2002:map", _ExactLoader.construct_lined)


def line_of(mapping: object, key: object) -> str:
    return f", line {mapping.lines[str(key)]}" if isinstance(mapping, _Lined) and str(key) in mapping.lines else ""


def read_mapping(path: str, *, numbers_as_typed: bool = False) -> dict[str, Any]:
    try:
        with Path(path).expanduser().open("rb") as file:
            content = yaml.load(file, _ExactLoader if numbers_as_typed else _Loader)
    except OSError as error:
        raise InputError(f"cannot read {path} on this Airflow machine: {error.strerror}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"cannot read {path} as YAML: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold lines of the form `key: value`")
    return content


def check_keys(keys: Iterable[object], known: Collection[str], where: str) -> None:
    for key in map(str, keys):
        if key not in known:
            nearest = difflib.get_close_matches(key.lower(), known, n=1)
            hint = f"did you mean {nearest[0]}?" if nearest else f"it takes {', '.join(sorted(known))}"
            raise InputError(f"{where} has an unknown key {key!r}{line_of(keys, key)}; {hint}")
