import textwrap

import pytest

from ckpt_provider._engine.checkpoints import config_file


def _each_line(change):
    return lambda text: "".join(change(line) + "\n" for line in text.splitlines()).encode()


_WAYS_TO_SAVE = {
    "plain": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "mixed line ends": lambda text: text.replace("\n", "\r\n", 2).encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "notepad": lambda text: f"\n{text}".replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big-endian": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "blank lines around": lambda text: f"\n  \n{text}\n\n".encode(),
    "no last line end": lambda text: text.rstrip("\n").encode(),
    "trailing spaces": _each_line(lambda line: f"{line}  "),
    "trailing tabs": _each_line(lambda line: f"{line}\t"),
}


@pytest.fixture(params=_WAYS_TO_SAVE)
def saved(request):
    """From a text to the bytes that one editor writes for it."""
    return _WAYS_TO_SAVE[request.param]


@pytest.fixture
def file(tmp_path):
    def write(content):
        path = tmp_path / "my file [é].yaml"
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
        return str(path)

    return write


@pytest.fixture
def load(file):
    return lambda content: config_file.load(file(content))
