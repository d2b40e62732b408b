"""A user's batch script, read as sbatch would read it."""

import itertools
import shlex
from dataclasses import dataclass
from typing import Self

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

    @classmethod
    def parse(cls, text: str, source: str) -> Self:
        """Forgives what editors add and sbatch refuses: a byte-order mark, CRLF, blank lines before ``#!``."""
        if "\0" in text:
            raise InputError(f"{source} is not a text file, or is saved as UTF-16; save it as UTF-8")
        if len(text) >= MAX_BYTES:
            raise InputError(f"{source} is larger than the {MAX_BYTES >> 20} MiB that Slurm takes")
        text = text.removeprefix("\ufeff").lstrip()
        first, _, _ = text.partition("\n")
        if "\r" in first.removesuffix("\r"):
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        text = text.replace("\r\n", "\n")
        shebang, *lines = text.split("\n")
        # As for the kernel, all that follows the interpreter is one argument.
        interpreter = tuple(shebang[2:].strip().split(None, 1))
        if not shebang.startswith("#!") or not interpreter:
            raise InputError(f"{source} must begin with a line that names its interpreter, such as #!/bin/bash")
        header = list(itertools.takewhile(lambda line: line.strip()[:1] in ("", "#"), lines))
        words = [word for line in header if line.startswith("#SBATCH") for word in _words(line, source)]
        directives = options.checked(options.from_words(words), f"the #SBATCH lines of {source}")
        return cls(text, interpreter, "\n".join(header), directives)

    @classmethod
    def of_command(cls, command: str) -> Self:
        has_shebang = command.lstrip().startswith("#!")
        return cls.parse(command if has_shebang else f"#!/bin/bash\n{command}\n", "the command")


def _words(line: str, source: str) -> list[str]:
    try:
        return shlex.split(line.removeprefix("#SBATCH"), comments=True)
    except ValueError:
        raise InputError(f"{source} has an unclosed quote in the line: {line}") from None
