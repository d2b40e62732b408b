"""Write docs/reference/ from the docstrings, forms and options that users meet. A test checks that it is current."""

import inspect
import json
import os
import pkgutil
import re
import tempfile
from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
_Row = Sequence[str]
_FIELD = re.compile(r"^:(param|return|xcom) ?(\w*): (.*(?:\n .*)*)", re.M)
_ARGUMENTS = ("Argument", "Default", "Meaning")
_KEYS = ("Key", "Default", "Meaning")
_OPTIONS = ("Option", "Default", "Meaning")
# The keys of checkpoints.yaml that no operator has, or that mean more there.
_OWN_KEYS = {
    "path": ("required", "The folder that the trainer saves in, or a glob of such folders."),
    "upload": ("`False`", "Whether to copy to `archive_root`: `true`, or the [keys below](#keys-of-upload)."),
    "full_look_every": ('`"6h"`', "The longest that an [idle folder](../idle.md) goes without a full look."),
    "evals": ("", "By name, each with the [keys below](#keys-of-an-eval)."),
}


def pages() -> dict[str, str]:
    """Each page's text, by its path from the root."""
    parts = {"operators": _operators(), "dags": _dags(), "config": _config(), "command": _command()}
    notice = "<!-- Written by scripts/reference.py. Change the source, and run that. -->"
    return {f"docs/reference/{name}.md": "\n\n".join([notice, *blocks]) + "\n" for name, blocks in parts.items()}


def operators() -> list[Any]:
    """The public operators and sensors."""
    packages = map(import_module, ("ckpt_provider.operators", "ckpt_provider.sensors"))
    modules = [
        import_module(f"{package.__name__}.{found.name}")
        for package in packages
        for found in pkgutil.iter_modules(package.__path__)
        if not found.name.startswith("_")
    ]
    return [getattr(module, name) for module in modules for name in module.__all__]


def arguments(kind: type[Any]) -> dict[str, tuple[str, str]]:
    """The default and the meaning of each argument that is ours, the required first."""
    from ckpt_provider._arguments import constructor_defaults

    defaults = {name: _value(default) for name, default in constructor_defaults(kind).items()}
    if "deferrable" in defaults:
        defaults["deferrable"] = "`[operators] default_deferrable`"
    meanings = ChainMap(*(_fields(each, "param") for each in kind.__mro__))
    found = {name: (default, meanings[name]) for name, default in defaults.items()}
    return dict(sorted(found.items(), key=lambda item: item[1][0] != "required"))


def dags() -> list[Any]:
    from airflow.dag_processing.dagbag import DagBag

    bag = DagBag(ROOT / "dags")
    if bag.import_errors:
        raise ImportError(bag.import_errors)
    return [bag.dags[name] for name in sorted(bag.dags)]


def commands() -> dict[str, Any]:
    from typer.main import get_command

    from ckpt_provider._cli.main import app

    def below(name: str, command: Any) -> Iterator[tuple[str, Any]]:
        if not hasattr(command, "commands"):
            yield name, command
        for word, each in getattr(command, "commands", {}).items():
            yield from below(f"{name} {word}", each)

    return dict(below("ckpt", get_command(app)))


def _operators() -> Iterator[str]:
    from ckpt_provider.triggers.checkpoints import NewCheckpointTrigger

    kinds = [*operators(), NewCheckpointTrigger]
    yield "# Operator reference"
    yield (
        "Operators and sensors also take the arguments of Airflow's base classes. Those marked † are templated.\n"
        "[Input](../input.md) says how ranges, durations and sizes may be written."
    )
    yield _contents((kind.__name__, _summary(kind).partition("\n\n")[0]) for kind in kinds)
    for kind in kinds:
        yield f"## {kind.__name__}"
        yield f"In `{kind.__module__.partition('._')[0]}`. {_summary(kind)}"
        templated = getattr(kind, "template_fields", ())
        rows = arguments(kind).items()
        yield _table(_ARGUMENTS, ((f"`{name}`{' †' * (name in templated)}", *row) for name, row in rows))
        results = [("The return value", text) for text in _fields(kind, "return").values()]
        if results := results + [(f"`{name}`", text) for name, text in _fields(kind, "xcom").items()]:
            yield _table(("XCom", "Holds"), results)


def _dags() -> Iterator[str]:
    found = dags()
    yield "# DAG reference"
    yield "`ckpt init` copies these DAGs to your DAGs folder. A field of a form is also a key of a run's `conf`."
    yield _contents((dag.dag_id, dag.doc_md.strip().partition("\n\n")[0]) for dag in found)
    for dag in found:
        yield f"## {dag.dag_id}"
        yield dag.doc_md.strip()
        fields = {name: dag.params.get_param(name) for name in dag.params}
        rows = ((f"`{name}`", _field_default(field), _field_meaning(field.schema)) for name, field in fields.items())
        yield _table(("Field", "Default", "Meaning"), rows)


def _field_default(field: Any) -> str:
    return "required" if field.value is None and "null" not in field.schema["type"] else _value(field.value)


def _field_meaning(schema: dict[str, Any]) -> str:
    choices = ", ".join(f"`{choice}`" for choice in schema.get("enum", ()) if choice)
    return _prose(schema["description_md"]) + (f" One of {choices}." if choices else "")


def _config() -> Iterator[str]:
    from ckpt_provider._engine.checkpoints import config_file
    from ckpt_provider._engine.checkpoints.stages.evals import Eval
    from ckpt_provider._engine.config.fields import declared
    from ckpt_provider.operators import checkpoints
    from ckpt_provider.provider_info import get_provider_info

    def keys(names: Iterable[str], known: dict[str, tuple[str, str]]) -> str:
        rows = sorted(names, key=list(known).index)  # raises for a key that nothing explains
        return _table(_KEYS, ((f"`{name}`", *known[name]) for name in rows))

    of_a_run = arguments(checkpoints.CheckpointRetentionOperator) | arguments(checkpoints.CheckpointEvalOperator)
    of_an_eval = declared(Eval).items()
    yield "# Config reference"
    yield "The extras of an SSH connection are in [Connecting](../connecting.md#extras)."
    yield "## Airflow's settings"
    yield "These go in the section `[ckpt]` of `airflow.cfg`, or in variables: `AIRFLOW__CKPT__CHECKPOINTS_CONFIG`."
    settings = get_provider_info()["config"]["ckpt"]["options"]
    yield _table(("Setting", "Meaning"), ((f"`{name}`", each["description"]) for name, each in settings.items()))
    yield "## checkpoints.yaml"
    yield "[Checkpoints](../checkpoints.md#the-checkpoint_gc-dag) has an example."
    sections = {
        "`runs`": "By name, each with the keys of a run.",
        "`defaults`": "Keys of a run, for every run that does not set them.",
        "`notifiers`": "A list, each with the `class` of an Airflow notifier, and its arguments.",
    }
    yield _table(("Key", "Holds"), sections.items())
    yield "### Keys of a run"
    yield keys(config_file._RUN_KEYS, of_a_run | _OWN_KEYS)
    yield "### Keys of upload"
    yield keys(config_file._UPLOAD_KEYS, arguments(checkpoints.CheckpointUploadOperator))
    yield "### Keys of an eval"
    yield _table(_KEYS, ((f"`{name}`", _value(each.shown_default), _prose(each.help)) for name, each in of_an_eval))


def _command() -> Iterator[str]:
    from ckpt_provider._cli.cluster import Cluster

    found, shared = commands(), {*Cluster.__dataclass_fields__, "as_json"}
    yield "# Command reference"
    yield "[The ckpt command](../cli.md) has examples and the exit codes. In a long option, `_` may stand for `-`."
    yield _contents((name, inspect.cleandoc(command.help).partition("\n\n")[0]) for name, command in found.items())
    yield "## Shared options"
    yield "Every command that reaches a cluster takes these."
    yield _table(_OPTIONS, (_option(each) for each in found["ckpt ls"].params if each.name in shared))
    for name, command in found.items():
        yield f"## {name}"
        yield inspect.cleandoc(command.help)
        takes_all = shared <= {each.name for each in command.params}
        yield _table(_OPTIONS, (_option(each) for each in command.params if not (takes_all and each.name in shared)))


def _option(option: Any) -> _Row:
    flags = [flag for flag in (*option.opts, *option.secondary_opts) if flag.startswith("-")]
    value = option.metavar or ("" if flags else option.name.upper())
    spelled = ", ".join(f"`{word}`" for word in [*flags[:-1], " ".join([*flags[-1:], value]).strip()])
    default = "required" if option.required else "" if option.default is False else _value(option.default)
    return spelled, default, _prose(option.help) + (f" Also `${option.envvar}`." if option.envvar else "")


def _summary(kind: type[Any]) -> str:
    return _prose(_FIELD.sub("", inspect.cleandoc(kind.__doc__ or "")).strip())


def _fields(kind: type[Any], tag: str) -> dict[str, str]:
    found = _FIELD.findall(inspect.cleandoc(kind.__doc__ or ""))
    return {name: _prose(text) for each, name, text in found if each == tag}


def _prose(text: str) -> str:
    """From a docstring's or a help's markup to Markdown."""
    text = re.sub(r"docs/(\w+\.md)", r"[\1](../\1)", text.replace("``", "`"))
    return re.sub(r"`[^`]*`|([<*])", lambda match: f"\\{match[1]}" if match[1] else match[0], text)


def _value(value: object) -> str:
    if value is inspect.Parameter.empty:
        return "required"
    return "" if value in (None, ()) else f"`{json.dumps(value) if isinstance(value, str) else value}`"


def _contents(summaries: Iterable[tuple[str, str]]) -> str:
    rows = ((f"[{name}](#{name.lower().replace(' ', '-')})", summary) for name, summary in summaries)
    return _table(("Name", "Job"), rows)


def _table(headings: _Row, rows: Iterable[_Row]) -> str:
    lines = [[" ".join(cell.replace("|", r"\|").split()) for cell in row] for row in (headings, *rows)]
    lines.insert(1, ["---"] * len(headings))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    with tempfile.TemporaryDirectory() as home:  # one's own Airflow settings would show as defaults
        for name in [name for name in os.environ if name.startswith("AIRFLOW")]:
            del os.environ[name]
        os.environ["AIRFLOW_HOME"] = home
        for path, text in pages().items():
            (ROOT / path).write_text(text, "utf-8")


if __name__ == "__main__":
    main()
