"""``ckpt init``."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ckpt_provider import shipped
from ckpt_provider.cli.exits import Exit
from ckpt_provider.cli.output import Output
from ckpt_provider.errors import InputError

_STYLES = {"written": "green", "replaced": "green", "unchanged": "", "kept": "yellow"}


def init(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Airflow's DAGs folder. It is made if need be.")],
    force: Annotated[bool, typer.Option("--force", help="Replace the files that differ from ours.")] = False,
    *,
    output: Output,
) -> Exit:
    """Copy the ready DAGs and example configs to a DAGs folder."""
    folder = folder.absolute()
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; name Airflow's DAGs folder")
    files = {str(name): _copy(source, folder / name, force) for name, source in _sources().items()}
    output.result({"folder": str(folder), "files": files}, _show)
    return Exit.FAILED if "kept" in files.values() else Exit.OK


def _sources() -> dict[Path, Path]:
    return {
        path.relative_to(root): path
        for root in (shipped.folder("dags"), shipped.folder("examples"))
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


def _show(output: Output, result: dict[str, Any]) -> None:
    output.line(result["folder"], "bold")
    output.table(("File", "State"), [(name, (state, _STYLES[state])) for name, state in result["files"].items()])
    if "kept" in result["files"].values():
        output.line("The kept files differ from ours, by your changes or by version. --force replaces them.")
