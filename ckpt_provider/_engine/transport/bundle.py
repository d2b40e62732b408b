"""The modules that run on the cluster, packed as one Python program, since nothing is installed there."""

import functools
import shlex
from importlib import resources

from ckpt_provider._engine import agent

# The importer comes first, so that the packed modules win over a copy that is installed on the cluster.
_PROGRAM = """
import importlib.util, sys
sources = {sources!a}
class Importer:
    def find_spec(self, name, path, target=None):
        if name.split(".")[0] == "ckpt_provider":
            return importlib.util.spec_from_loader(name, self, is_package=name not in sources)
    def create_module(self, spec):
        return None
    def exec_module(self, module):
        exec(compile(sources.get(module.__name__, ""), module.__name__, "exec"), vars(module))
sys.meta_path.insert(0, Importer())
from {package} import {module}
sys.exit({call})
"""


@functools.cache
def bundle(call: str, *only: str) -> str:
    """
    :param call: What the program does, such as ``server.serve(sys.argv[1])``. Its value is the exit status.
    :param only: The modules to pack, if not all that the agent imports.
    """
    files = {file.name[:-3]: file for file in resources.files(agent).iterdir() if file.name.endswith(".py")}
    names = only or sorted(files.keys() - {"__init__", "replies"})
    sources = {f"{agent.__name__}.{name}": files[name].read_text("utf-8") for name in names}
    return _PROGRAM.format(sources=sources, package=agent.__name__, module=call.partition(".")[0], call=call)


def shell_command(python: str, program: str, *arguments: object) -> str:
    """The bash that runs a program with this Python or, on a node that lacks it, with the node's own."""
    return (
        f"python={shlex.quote(python)}\n"
        "[[ -x $python ]] || python=python3\n"
        f"exec \"$python\" - {shlex.join(map(str, arguments))} <<'CKPT_PROGRAM'\n{program}CKPT_PROGRAM\n"
    )
