"""
Read the YAML files that users write.

libyaml parses them, because ruamel.yaml and PyYAML's own parser refuse a tab between words. The values are built here,
because no loader can keep `no` as text under one key but not under another, or limit what aliases expand to.
"""

import difflib
import json
import re
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any

import yaml

from ckpt_provider._engine.config.parsing import has_thousands
from ckpt_provider._engine.config.spelling import this_machine
from ckpt_provider.errors import InputError

MAX_BYTES = 1 << 20
MAX_VALUES = 200_000  # with every alias written out
MAX_CHARACTERS = 4 << 20  # likewise
MAX_DEPTH = 50

Keys = tuple[str, ...]
"""The keys that lead to a value, from the top of the file."""

_TOO_DEEP = f"it is nested more than {MAX_DEPTH} deep"
_STANDARD = "tag:yaml.org,2002:"
# YAML 1.1 takes 1e-4 for text, which nobody means. 12345e6 stays text: it is more likely a commit.
_EXPONENT = re.compile(r"[-+]?([0-9]+\.[0-9]*[eE][-+]?|[0-9]+[eE][-+]|[0-9]{1,2}[eE])[0-9]{1,3}")
# It also reads the time 1:00:00 as the number 3600, and the step 0100 as 64.
_NO_NUMBER = re.compile(r":|^[-+]?0[0-9_]")
# Web pages indent with no-break spaces. One between two words may be meant.
_GAP = re.compile(r"(^|[-:,#])?[ \xa0]+(#|$)?", re.MULTILINE)
_LIKELY_CAUSES = {
    r"^\s*```": "remove the lines of backticks, which belong to the page that it was copied from",
    r"^ *\t": "indent with spaces, not tabs",
    r'"[^"]*\\': "within double quotes a backslash is an escape; use single quotes",
    r"^\s*[\u2013\u2014\u2022]\s": "begin a list's entry with a plain hyphen",
    r"[\u2018\u2019\u201c\u201d]": "use straight quotes, not curly ones",
    r"[-:,\[]\s*(\*[^\w\s]|[%@`]|\{+\s*\w+\s*\})": "put a value that begins with * { % @ or ` in quotes",
    r"^\s*\w+(:[^\s/]|\s*=)": "write `key: value`, with a colon and a space",
}


class _MappingWithLines(dict[str, Any]):
    """A mapping that knows the line of each key."""

    lines: dict[str, int]


def read_mapping(path: str, is_text: Callable[[Keys], bool] = lambda keys: True) -> dict[str, Any]:
    """
    :param is_text: Says, by the keys that lead to it, whether a value stays text. Keys always do. Any other value
        becomes a number or a boolean if it looks like one.
    """
    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except (OSError, RuntimeError) as error:  # RuntimeError is for ~user, if there is no such user
        raise InputError(f"cannot read {path} on {this_machine()}: {getattr(error, 'strerror', error)}") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES >> 20} MiB; is it the right file?")
    text = re.sub(r"\r\n?", "\n", data.decode(json.detect_encoding(data), "replace"))
    text = _GAP.sub(lambda gap: gap[0].replace("\xa0", " ") if gap.lastindex else gap[0], text)
    reader = _Reader(text, is_text)
    try:
        content = reader.document()
    except yaml.MarkedYAMLError as error:
        raise InputError(f"cannot read {path} as YAML: {reader.explain(error)}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold lines of the form `key: value`")
    return content


def _fault(problem: str, at: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=at.start_mark)


class _Reader:
    def __init__(self, text: str, is_text: Callable[[Keys], bool]) -> None:
        self._text, self._is_text = text, is_text
        self._lines = re.split(r"[\n\x85\u2028\u2029]", text)
        self._constructor = yaml.constructor.SafeConstructor()
        self._count = self._characters = 0

    def document(self) -> Any:
        if found := yaml.reader.Reader.NON_PRINTABLE.search(self._text):
            line = self._text.count("\n", 0, found.start()) + 1
            raise yaml.MarkedYAMLError(problem=f"line {line} holds the control character {found[0]!r}")
        depth = 0
        for event in yaml.parse(self._text, yaml.CSafeLoader):  # libyaml's composer would overflow its stack
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise _fault(_TOO_DEEP, event)
        documents = [node for node in yaml.compose_all(self._text, yaml.CSafeLoader) if node.value != ""]
        if not documents:
            return {}
        first, *others = documents
        if others:
            raise _fault("only one document is read, so remove the --- before the second, which begins", others[0])
        return self._value(first, (), 0) if isinstance(first, yaml.MappingNode) else None

    def explain(self, error: yaml.MarkedYAMLError) -> str:
        if not error.problem_mark:
            return str(error.problem)
        too_deep = "nesting depth" in str(error.problem)  # libyaml reads ahead, and may meet its own limit first
        message = f"{_TOO_DEEP if too_deep else error.problem} on line {error.problem_mark.line + 1}"
        if too_deep or type(error) is yaml.MarkedYAMLError:  # raised by _fault, so it names its cause
            return message
        marks = [mark for mark in (error.problem_mark, error.context_mark) if mark and mark.line < len(self._lines)]
        if error.context_mark and error.context_mark.line != error.problem_mark.line:
            message += f" ({error.context} from line {error.context_mark.line + 1})"
        # The line itself is not shown, since it may hold a secret.
        lines = [self._lines[mark.line][:1000] for mark in marks]
        causes = (cause for line in lines for sign, cause in _LIKELY_CAUSES.items() if re.search(sign, line))
        return f"{message}; {next(causes, 'check its indentation, brackets and quotes')}"

    def _value(self, node: yaml.Node, keys: Keys, depth: int) -> Any:
        self._count += 1
        if self._count > MAX_VALUES or depth > MAX_DEPTH:
            raise _fault(f"with its aliases written out it passes {MAX_VALUES:,} values or {MAX_DEPTH} levels", node)
        if not node.tag.startswith(_STANDARD):
            raise _fault("a value that begins with ! needs quotes", node)
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, keys, depth)
        if isinstance(node, yaml.SequenceNode):
            items = [self._value(item, keys, depth + 1) for item in node.value]
            if node.flow_style and all(isinstance(item, str) and item.isdigit() for item in items):
                line = self._lines[node.start_mark.line]
                end = node.end_mark.column if node.end_mark.line == node.start_mark.line else None
                if has_thousands(line[node.start_mark.column : end]):
                    raise _fault("write 1500, not 1,500, and a space after each comma: thousands seem separated", node)
            return items
        assert isinstance(node, yaml.ScalarNode)
        return self._scalar(node, keys)

    def _mapping(self, node: yaml.MappingNode, keys: Keys, depth: int) -> _MappingWithLines:
        mapping, merged = _MappingWithLines(), []
        mapping.lines = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _fault("a value that begins with {{ needs quotes, and is no template,", key)
            if key.tag == f"{_STANDARD}merge":
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if not isinstance(source, yaml.MappingNode):
                        raise _fault("<< takes mappings, such as *common,", key)
                    merged.append(self._value(source, keys, depth + 1))
                continue
            name = self._checked_text(key)
            if name in mapping:
                raise _fault(f"{name} is given twice, on line {mapping.lines[name]} and", key)
            mapping[name], mapping.lines[name] = self._value(value, (*keys, name), depth + 1), key.start_mark.line + 1
        for source in merged:  # PyYAML would put these first, and the order of keys goes into an mcli run's label
            for name in [name for name in source if name not in mapping]:
                mapping[name], mapping.lines[name] = source[name], source.lines[name]
        return mapping

    def _scalar(self, node: yaml.ScalarNode, keys: Keys) -> Any:
        kind, text = node.tag.removeprefix(_STANDARD), self._checked_text(node)
        if kind == "null":
            return None
        if node.style or self._is_text(keys) or _NO_NUMBER.search(text):
            return text
        if _EXPONENT.fullmatch(text):
            return float(text)
        try:
            return self._constructor.construct_object(node) if kind in ("bool", "int", "float") else text
        except (KeyError, ValueError):
            raise _fault(f"a value is no {kind}", node) from None

    def _checked_text(self, node: yaml.ScalarNode) -> str:
        """The text of a key or a value. It is refused if an editor or a web page has visibly changed it."""
        text: str = node.value
        self._characters += len(text)
        if self._characters > MAX_CHARACTERS:
            raise _fault(f"with its aliases written out it passes {MAX_CHARACTERS >> 20} MiB", node)
        if "\ufffd" in text:
            raise _fault("save the file as UTF-8: a letter is in another encoding", node)
        if not node.style and re.match(r"[\u2018\u201c\u201e]", text):
            raise _fault("use straight quotes: there are curly ones", node)
        if not node.style and re.match(r"[\u2013\u2014\u2022]\s", text):
            raise _fault("begin a list's entry with a plain hyphen: there is a dash or a bullet", node)
        if node.style == '"' and re.match(r"[A-Za-z]:[\0-\x1f\x85\xa0\u2028\u2029]", text):
            raise _fault("use single quotes: a backslash within double ones is an escape", node)
        return text


def line_of(mapping: object, key: object) -> str:
    return (
        f", line {mapping.lines[str(key)]}"
        if isinstance(mapping, _MappingWithLines) and str(key) in mapping.lines
        else ""
    )


def nearest(name: str, known: Iterable[str], likeness: float = 0.6) -> str | None:
    """The known name that ``name`` is most likely a misspelling of."""
    return next(iter(difflib.get_close_matches(name.strip().lower(), list(known), n=1, cutoff=likeness)), None)


def check_keys(keys: Iterable[object], known: Collection[str], where: str) -> None:
    for key in map(str, keys):
        if key not in known:
            meant = nearest(key, known)
            hint = f"did you mean {meant}?" if meant else f"it takes {', '.join(sorted(known))}"
            raise InputError(f"{where} has an unknown key {key!r}{line_of(keys, key)}; {hint}")
