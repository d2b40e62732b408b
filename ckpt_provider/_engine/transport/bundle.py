"""The modules that run on the cluster, packed as one Python program, since nothing is installed there."""

import functools
from importlib import resources

from ckpt_provider._engine import agent

# A module is loaded when it is first asked for, so their order does not matter.
_PROGRAM = """
import sys, types
sources = {sources!a}
class Package(types.ModuleType):
    def __getattr__(self, name):
        if name not in sources:
            raise AttributeError(name)
        module = vars(self)[name] = types.ModuleType(name)
        exec(compile(sources[name], "ckpt/" + name + ".py", "exec"), vars(module))
        return module
sys.modules["ckpt_provider"] = types.ModuleType("ckpt_provider")
package = sys.modules[{package!a}] = Package({package!a})
sys.exit(package.{call})
"""


@functools.cache
def bundle(call: str, *only: str) -> str:
    """
    :param call: What the program does, such as ``server.serve(sys.argv[1])``. Its value is the exit status.
    :param only: The modules to pack, if not all that the agent imports.
    """
    files = {file.name[:-3]: file for file in resources.files(agent).iterdir() if file.name.endswith(".py")}
    sources = {name: files[name].read_text("utf-8") for name in only or sorted(files.keys() - {"replies"})}
    return _PROGRAM.format(sources=sources, package=agent.__name__, call=call)
