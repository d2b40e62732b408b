"""A user's batch script, read as sbatch would read it."""

import itertools
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Self

from ckpt_provider._engine.config.encodings import as_saved
from ckpt_provider._engine.slurm import options
from ckpt_provider.errors import InputError

MAX_BYTES = 4 << 20  # Slurm's default max_script_size


@dataclass(frozen=True)
class Script:
    text: str
    interpreter: tuple[str, ...]
    header: str
    """The comments before the first command, where sbatch and its plugins look for directives."""
    options: options.Options
    source: str
    """What to call it in a message."""
    first_line: int = field(default=1, compare=False)
    """The number of the ``#!`` line in what the user wrote."""

    @classmethod
    def parse(cls, text: str, source: str, *, may_indent: bool = False) -> Self:
        """Forgives what editors add and sbatch refuses: UTF-16, a byte-order mark, CRLF, blank lines before ``#!``."""
        if len(text.encode(errors="surrogateescape")) >= MAX_BYTES:
            raise InputError(f"{source} is larger than the {MAX_BYTES >> 20} MiB that Slurm takes")
        try:
            saved = as_saved(text)
        except UnicodeDecodeError:
            raise InputError(f"{source} is damaged, or is not a text file; save it as UTF-8") from None
        text = saved.lstrip()
        first_line = 1 + saved[: len(saved) - len(text)].count("\n")
        if "\0" in text:
            raise InputError(f"{source} is not a text file; save it as UTF-8")
        first, _, _ = text.partition("\n")
        if "\r" in first.removesuffix("\r"):
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        text = text.replace("\r\n", "\n")
        shebang, *lines = text.split("\n")
        # As for the kernel, all that follows the interpreter is one argument.
        interpreter = tuple(shebang[2:].strip().split(None, 1))
        if not shebang.startswith("#!") or not interpreter:
            raise InputError(f"{source} must begin with a line that names its interpreter, such as #!/bin/bash")
        comments = itertools.takewhile(lambda line: line.strip()[:1] in ("", "#"), lines)
        header = [_as_typed(line.lstrip() if may_indent else line, source) for line in comments]
        words = [word for line in header if line.startswith("#SBATCH") for word in _words(line, source)]
        directives = options.checked(options.from_words(words), f"the #SBATCH lines of {source}")
        return cls(text, interpreter, "\n".join(header), directives, source, first_line)

    @classmethod
    def of_command(cls, command: str) -> Self:
        # sbatch skips an indented directive, but in a DAG's source it is indented only because the code around it is.
        has_shebang = command.lstrip().startswith("#!")
        script = cls.parse(command if has_shebang else f"#!/bin/bash\n{command}\n", "the command", may_indent=True)
        return script if has_shebang else replace(script, first_line=0)

    def code_lines(self) -> Iterator[tuple[int, str]]:
        """The numbered lines that may be run: no comments or here-documents, and a continued line as one."""
        lines = enumerate(self.text.split("\n"), self.first_line)
        for number, line in lines:
            parts = [line]
            while parts[-1].endswith("\\"):
                parts[-1:] = parts[-1][:-1], next(lines, (0, ""))[1].lstrip()
            if code := re.sub(r"(^|\s)#.*", "", "".join(parts)):
                yield number, code
            if document := re.search(r"""\bcat\b.*(?<!<)<<-?\s*['"]?(\w+)""", code):
                any(each.strip() == document[1] for _, each in lines)  # passes over it


def _as_typed(line: str, source: str) -> str:
    """A directive without what documents and web pages bring: long dashes, curly quotes, odd and stray spaces."""
    if not line.startswith("#SBATCH"):
        if re.match(r"\s*#sbatch\s+-", line, re.IGNORECASE):
            raise InputError(
                f"sbatch would skip {line!r} in {source}; begin the line with #SBATCH, or with ## to switch it off"
            )
        return line if line.strip() else ""
    line = re.sub(r"[\xa0\u202f]", " ", line)
    line = re.sub(r"(?<=\s)-?[\u2010-\u2015\u2212]+-?(?=([a-z][a-z-])|[A-Za-z])", lambda m: "--" if m[1] else "-", line)
    line = re.sub(r"^(#SBATCH\s+--[\w-]+)(\s+=\s*|=\s+)(?=[^\s#-])", r"\1=", line)
    return re.sub(r"(?<=[\s=])[\u2018\u201c]([^\u2018\u201c\"]*?)[\u2019\u201d](?=\s|$)", r'"\1"', line)


def _words(line: str, source: str) -> list[str]:
    try:
        return shlex.split(line.removeprefix("#SBATCH"), comments=True)
    except ValueError:
        raise InputError(f"{source} has an unclosed quote in the line: {line}") from None
