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
_FLAGS = {
    "contiguous", "exclusive", "get-user-env", "hold", "ignore-pbs", "no-kill", "no-requeue", "overcommit",
    "oversubscribe", "parsable", "reboot", "requeue", "spread-job", "use-min-nodes", "verbose",
}  # fmt: skip
PATHS = ("chdir", "error", "input", "output")
_TAKE_NONE = ("export", "gpu-bind", "gres", "mail-type", "mem-bind", "profile", "propagate")
_NEED_A_VALUE = {
    *PATHS, *MEMORY, "account", "acctg-freq", "array", "batch", "bb", "bbf", "begin", "cluster-constraint",
    "clusters", "comment", "constraint", "container", "core-spec", "cores-per-socket", "cpu-freq", "cpus-per-gpu",
    "cpus-per-task", "deadline", "delay-boot", "dependency", "distribution", "exclude", "export", "export-file",
    "extra-node-info", "gpu-bind", "gpu-freq", "gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task", "gres",
    "gres-flags", "hint", "job-name", "kill-on-invalid-dep", "licenses", "mail-type", "mail-user", "mcs-label",
    "mem-bind", "mincpus", "network", "nodefile", "nodelist", "nodes", "ntasks", "ntasks-per-core", "ntasks-per-gpu",
    "ntasks-per-node", "ntasks-per-socket", "open-mode", "partition", "prefer", "priority", "profile", "qos",
    "reservation", "signal", "sockets-per-node", "switches", "thread-spec", "threads-per-core", "time", "time-min",
    "tmp", "tres-bind", "tres-per-task", "wait-all-nodes", "wckey",
}  # fmt: skip
KNOWN = frozenset({*_FLAGS, *_NEED_A_VALUE, "nice", "propagate"})
"""A site's plugins, and later releases of Slurm, add more."""
_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_REFUSED = {
    "wrap": "give the command as `command`",
    "wait": "the operator does the waiting",
    "quiet": "it hides the job id",
    **dict.fromkeys(("test-only", "help", "usage", "version"), "it submits nothing"),
}
_FROM_VARIABLE = {"TIMELIMIT": "time", "MEM_PER_NODE": "mem", "ARRAY_INX": "array"}


def canonical(name: str) -> str:
    name = name.strip().lstrip("-\u2013\u2014").replace("_", "-")
    name = _SHORT.get(name, name) if len(name) == 1 else name.lower()
    return next(
        (full for full, least in _ABBREVIATED.items() if full.startswith(name) and name.startswith(least)),
        name,
    )


def from_mapping(given: Mapping[str, object]) -> Options:
    """True makes a flag and a list is joined by commas. None, False and empty values, as forms send, vanish."""
    options: Options = {}
    for key, written in given.items():
        name = canonical(key)
        if not re.fullmatch(r"[a-z][a-z0-9-]+", name):
            raise InputError(f"{key!r} is not the name of an sbatch option; write options as {{'time': '1:00:00'}}")
        value = _meant(name, written)
        if name == "requeue" and value is False:  # left out, it would be the cluster's default, which is to requeue
            name, value = "no-requeue", True
        if not value:
            continue
        if name in options:
            raise InputError(f"options names --{name} twice")
        options[name] = None if value is True else _in_slurms_units(name, value)
    return checked(options, "options")


def _meant(name: str, value: object) -> str | bool:
    """An option's text, or whether a flag is set. A template or a file gives True, False and None as text too."""
    if isinstance(value, Mapping):
        raise InputError(f"the value of --{name} must be text, a number or a list")
    words = value if isinstance(value, list | tuple) else [value]
    text = ",".join(str(word).strip() for word in words)
    if "\n" in text or "\0" in text:
        raise InputError(f"the value of --{name} holds a line break or a NUL")
    if value is None or (text == "None" and name not in _TAKE_NONE):
        return ""
    truth = _TRUTH.get(text.lower())
    if truth is not None and name == "kill-on-invalid-dep":
        return "yes" if truth else "no"
    if truth is not None and name == "wait-all-nodes":
        return str(int(truth))
    if value is True and name in _NEED_A_VALUE:  # sbatch would take the next argument for it
        raise InputError(f"--{name} needs a value")
    if truth is not None and (name in _FLAGS or (text.lower() in ("true", "false") and name not in _NEED_A_VALUE)):
        return truth
    return value is not False and text


def _in_slurms_units(name: str, text: str) -> str:
    if name in (*MEMORY, "time", "time-min") and re.fullmatch(r"[0-9]*\.[0-9]*[1-9][0-9]*", text):
        raise InputError(f"--{name}={text} has no unit; write it like {text}{'G' if name in MEMORY else 'h'}")
    if name in ("partition", "nodelist", "exclude", "mail-type", "gres", "clusters"):
        return re.sub(r"\s*,\s*", ",", text)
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
    read = (each for each in variables if each.startswith("SBATCH_") or each == "SLURM_CLUSTERS")
    names = {variable: variable.partition("_")[2] for variable in read}
    return {
        variable: (canonical(_FROM_VARIABLE.get(name, name)), variables[variable]) for variable, name in names.items()
    }


def checked(options: Options, source: str) -> Options:
    for name in options.keys() & _REFUSED.keys():
        raise InputError(f"remove --{name} from {source}: {_REFUSED[name]}")
    for name in PATHS:
        if re.match(r"\$(\w+|\{\w+\})(/|$)", options.get(name) or ""):
            raise InputError(f"Slurm expands no variable in --{name}={options[name]}, in {source}; write the path out")
        if name != "chdir" and (options.get(name) or "").endswith("/"):  # Slurm would fail the job without a word
            raise InputError(f"--{name}={options[name]}, in {source}, is a folder; add a file's name, such as %j.out")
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
