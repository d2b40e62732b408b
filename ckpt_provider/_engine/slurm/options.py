"""sbatch options, from a mapping, from ``#SBATCH`` lines or from the environment, under one spelling."""

import math
import re
from collections.abc import Mapping, Sequence

from ckpt_provider._engine.slurm import units
from ckpt_provider.errors import InputError

Options = dict[str, str | None]
"""Long names without dashes. A flag's value is None."""

MEMORY = ("mem", "mem-per-cpu", "mem-per-gpu")

_SHORT = {
    "a": "array", "A": "account", "b": "begin", "B": "extra-node-info", "c": "cpus-per-task", "C": "constraint",
    "d": "dependency", "D": "chdir", "e": "error", "F": "nodefile", "G": "gpus", "h": "help", "H": "hold",
    "i": "input", "J": "job-name", "k": "no-kill", "L": "licenses", "m": "distribution", "M": "clusters",
    "n": "ntasks", "N": "nodes", "o": "output", "O": "overcommit", "p": "partition", "q": "qos", "Q": "quiet",
    "s": "oversubscribe", "S": "core-spec", "t": "time", "v": "verbose", "V": "version", "w": "nodelist",
    "W": "wait", "x": "exclude",
}  # fmt: skip
# sbatch takes any unambiguous start of a long name. These are the ones that we read, with their shortest.
_ABBREVIATED = {
    "array": "ar", "chdir": "ch", "clusters": "cluster", "dependency": "dep", "error": "er", "job-name": "job",
    "output": "ou", "partition": "part",
}  # fmt: skip
_REFUSED = {
    "wrap": "give the command as `command`",
    "wait": "the operator does the waiting",
    "quiet": "it hides the job id",
    **dict.fromkeys(("test-only", "help", "usage", "version"), "it submits nothing"),
}
_FROM_VARIABLE = {"TIMELIMIT": "time", "MEM_PER_NODE": "mem", "ARRAY_INX": "array"}


def canonical(name: str) -> str:
    name = name.strip().lstrip("-").replace("_", "-")
    name = _SHORT.get(name, name) if len(name) == 1 else name.lower()
    return next(
        (full for full, least in _ABBREVIATED.items() if full.startswith(name) and name.startswith(least)),
        name,
    )


def from_mapping(given: Mapping[str, object]) -> Options:
    """True makes a flag and a list is joined by commas. None, False and empty values, as forms send, vanish."""
    options: Options = {}
    for key, value in given.items():
        name = canonical(key)
        if not re.fullmatch(r"[a-z][a-z0-9-]+", name):
            raise InputError(f"{key!r} is not the name of an sbatch option; write options as {{'time': '1:00:00'}}")
        text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value).strip()
        if value is None or value is False or not text:
            continue
        if name in options:
            raise InputError(f"options names --{name} twice")
        if "\n" in text or "\0" in text:
            raise InputError(f"the value of --{name} holds a line break or a NUL")
        options[name] = None if value is True else _in_slurms_units(name, text)
    return checked(options, "options")


def _in_slurms_units(name: str, text: str) -> str:
    if name in MEMORY and (amount := units.megabytes(text)):
        return units.size(math.ceil(amount))
    if name in ("time", "time-min") and (duration := units.seconds(text)):
        return units.clock(duration)
    return text


def from_words(words: Sequence[str]) -> Options:
    """Read the words of ``#SBATCH`` lines. They hold no operands, so a bare word is the last option's value."""
    options: Options = {}
    name = None
    for word in words:
        if word.startswith("--"):
            spelled, equals, value = word.partition("=")
            options[name := canonical(spelled)] = value if equals else None
        elif re.match(r"-[A-Za-z]", word):
            options[name := canonical(word[1])] = word[2:] or None
        elif name and options[name] is None:
            options[name] = word
        elif word in ("hetjob", "packjob"):
            options[word] = None
    return options


def from_environment(variables: Mapping[str, str]) -> dict[str, tuple[str, str]]:
    """For each variable that sbatch reads: the option that it sets, and its value."""
    names = {variable: variable.partition("_")[2] for variable in variables}
    return {
        variable: (canonical(_FROM_VARIABLE.get(name, name)), variables[variable]) for variable, name in names.items()
    }


def checked(options: Options, source: str) -> Options:
    for name in options.keys() & _REFUSED.keys():
        raise InputError(f"remove --{name} from {source}: {_REFUSED[name]}")
    return options


def overlaid(*layers: Options) -> Options:
    """Later layers win. The ways to ask for memory exclude each other, so they count as one option."""
    result: Options = {}
    for layer in layers:
        if layer.keys() & set(MEMORY):
            result = {name: value for name, value in result.items() if name not in MEMORY}
        result |= layer
    return result


def arguments(options: Options) -> list[str]:
    return [f"--{name}" if value is None else f"--{name}={value}" for name, value in options.items()]
