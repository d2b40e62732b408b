"""Print results to standard output, as tables or as JSON, and everything else to standard error."""

import contextlib
import functools
import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from rich.console import Console

Cell = str | tuple[str, str]
"""A text, or a text and its rich style."""

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def _printable(text: str) -> str:
    """Replace control characters, so that a job's log or a file's name cannot control the terminal."""
    return _UNPRINTABLE.sub("?", text.replace("\r\n", "\n"))


def _unless_closed(write: Callable[[], None]) -> None:
    """Ignore a terminal that has closed, so that the command can still end in order."""
    try:
        write()
    except OSError:
        with open(os.devnull, "w") as nowhere:  # or Python's last flush fails too, and the exit code becomes 120
            os.dup2(nowhere.fileno(), sys.stderr.fileno())


@functools.cache
def _console(*, stderr: bool) -> "Console":
    from rich.console import Console

    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)
    if not console.is_terminal:
        console.width = 1000  # a path stays on one line, for grep
    return console


@dataclass(frozen=True)
class Output:
    """The ``--json`` option and all printing. It also serves as an operation's ``Log``."""

    as_json: Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")] = False

    def result(self, value: object, show: Callable[["Output", Any], None]) -> None:
        """Print ``value`` for a script, or have ``show`` print it for a person."""
        if self.as_json:
            typer.echo(json.dumps(value, indent=2))
        else:
            show(self, value)

    def line(self, text: str, style: str = "") -> None:
        _console(stderr=False).print(_printable(text), style=style)

    def verbatim(self, text: str) -> None:
        """Print a name for another program to read. Its bytes are unchanged, unless the output is a terminal."""
        typer.echo(_printable(text) if sys.stdout.isatty() else text.encode(errors="surrogateescape"))

    def table(self, headings: Sequence[str], rows: Iterable[Sequence[Cell]], *, numbers: Sequence[str] = ()) -> None:
        """The columns that ``numbers`` names are aligned to the right."""
        from rich import box
        from rich.table import Table
        from rich.text import Text

        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for heading in headings:
            table.add_column(heading, overflow="fold", justify="right" if heading in numbers else "left")
        for row in rows:
            cells = ((cell, "") if isinstance(cell, str) else cell for cell in row)
            table.add_row(*(Text(_printable(text), style) for text, style in cells))
        console = _console(stderr=False)
        for column in table.columns:  # people copy names, so other columns wrap first
            if column.header == "Name" and max(map(len, map(str, column.cells)), default=0) <= console.width * 0.4:
                column.no_wrap = True
        console.print(table, soft_wrap=False)

    @contextlib.contextmanager
    def bar(self) -> Iterator[Callable[[int, int, str], None]]:
        """A progress bar, on a terminal only. Yields what sets its count, its total and its caption."""
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn
        from rich.table import Column

        console = _console(stderr=True)
        caption = TextColumn("{task.description}", markup=False, table_column=Column())
        columns = BarColumn(20), TaskProgressColumn(), caption
        progress = Progress(*columns, console=console, transient=True, refresh_per_second=2)
        task = progress.add_task("Starting", total=None)
        with contextlib.ExitStack() as stack:
            if console.is_interactive:
                progress.start()
                stack.callback(_unless_closed, progress.stop)
            yield lambda done, total, text: progress.update(task, completed=done, total=total, description=text)

    def info(self, message: str, /, *arguments: Any) -> None:
        self._tell(message % arguments if arguments else message, "")

    def warning(self, message: str, /, *arguments: Any) -> None:
        self._tell(message % arguments if arguments else message, "yellow")

    def complain(self, message: str) -> None:
        self._tell(f"ckpt: {message}", "red")

    def error(self, message: str, code: int) -> None:
        self.complain(message)
        self.result({"error": message, "exit_code": code}, lambda *_: None)

    def _tell(self, text: str, style: str) -> None:
        _unless_closed(lambda: _console(stderr=True).print(_printable(text), style=style))


class Terse(Output):
    """A ``Log`` for an engine whose ordinary lines would only repeat the command's result."""

    def info(self, message: str, /, *arguments: Any) -> None:
        pass
