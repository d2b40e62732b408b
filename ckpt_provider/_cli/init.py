"""``ckpt init``."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ckpt_provider import _shipped_files
from ckpt_provider._cli.exit_codes import Exit
from ckpt_provider._cli.output import Output
from ckpt_provider.errors import InputError

_CONFIG = "checkpoints.yaml"
_STYLES = {"written": "green", "replaced": "green", "unchanged": "", "kept": "yellow"}


def init(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Airflow's DAGs folder. It is made if need be.")],
    force: Annotated[bool, typer.Option("--force", help="Replace the files that differ from ours.")] = False,
    *,
    output: Output,
) -> Exit:
    """Copy the ready-made DAGs and example configs to a DAGs folder."""
    folder = folder.absolute()
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; name Airflow's DAGs folder")
    files = {str(name): _copy(source, folder / name, force) for name, source in _sources().items()}
    config = _config(folder / _CONFIG)
    output.result({"folder": str(folder), "files": files, "config": config, "next": _next(config)}, _show)
    return Exit.FAILED if "kept" in files.values() or config["error"] else Exit.OK


def _sources() -> dict[Path, Path]:
    return {
        path.relative_to(root): path
        for root in (_shipped_files.folder("dags"), _shipped_files.folder("examples"))
        for path in sorted(root.rglob("*"))
        if path.is_file() and "__pycache__" not in path.relative_to(root).parts
    }


def _copy(source: Path, target: Path, force: bool) -> str:
    content, taken = source.read_bytes(), target.exists() or target.is_symlink()
    if target.is_file() and target.read_bytes() == content:
        return "unchanged"
    if taken and not force:
        return "kept"
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}.draft")  # Airflow may be parsing the folder
    try:
        draft.write_bytes(content)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    return "replaced" if taken else "written"


def _config(file: Path) -> dict[str, Any]:
    """Check checkpoints.yaml. We never write it: with an example's paths, the DAGs would fail every five minutes."""
    from ckpt_provider._engine.checkpoints import config_file

    found: dict[str, Any] = {"file": str(file), "runs": [], "error": None}
    try:
        return found | {"runs": list(config_file.load(str(file)).runs)} if file.exists() else found
    except InputError as error:
        return found | {"error": str(error)}


def _next(config: dict[str, Any]) -> list[str]:
    if config["error"]:
        return [f"Mend the config, without which the checkpoint DAGs do not load: {config['error']}"]
    examples = [str(name) for name, source in _sources().items() if b"\nruns:" in source.read_bytes()]
    write = (
        f"For the checkpoint DAGs, copy one of {', '.join(examples)} to {config['file']}, and put in your own paths. "
        "Until then they have nothing to do."
    )
    return [
        "Add an SSH connection to your login node in Airflow, if it has none. The examples call it `cluster`.",
        *([] if config["runs"] else [write]),
        "Unpause checkpoint_gc, and read its plan. A run deletes nothing until it has `delete: true`.",
        "Unpause checkpoint_lifecycle for uploads and evals, and checkpoint_admin for pins and restores.",
    ]


def _show(output: Output, result: dict[str, Any]) -> None:
    output.line(result["folder"], "bold")
    output.table(("File", "State"), [(name, (state, _STYLES[state])) for name, state in result["files"].items()])
    if "kept" in result["files"].values():
        output.line("The kept files differ from ours, by your changes or by version. --force replaces them.")
    if runs := result["config"]["runs"]:
        output.line(f"{_CONFIG} is valid. Its runs: {', '.join(runs)}", "green")
    output.line("\nNext", "bold")
    for number, step in enumerate(result["next"], 1):
        output.line(f"{number}. {step}")
