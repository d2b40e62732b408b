"""Calls the function of a ``@task.slurm`` task on a compute node. Standard library only, Python 3.6 and up."""

import __future__

import ast
import base64
import inspect
import json
import linecache
import os
import sys
import traceback
import types
from typing import Any, Dict

RETURNED = "returned.json"


def compiled(call: Dict[str, Any]) -> types.CodeType:
    """Code that defines the function, under the line numbers of its file. What only Airflow could evaluate is gone."""
    source, indented = call["source"], call["source"][0] in " \t"
    tree: Any = ast.parse("if 1:\n" * indented + source, call["file"])  # dedenting would change multi-line strings
    ast.increment_lineno(tree, call["line"] - 1 - indented)
    tree.body = tree.body[0].body if indented else tree.body
    (function,) = tree.body
    function.decorator_list, function.returns = [], None
    for node in ast.iter_child_nodes(function.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    feature = getattr(__future__, "annotations", None) if call["lazy_annotations"] else None
    code: types.CodeType = compile(tree, call["file"], "exec", feature.compiler_flag if feature else 0, True)
    return code


def plain(value: Any) -> Any:
    """For ``json.dumps``: a path is its text, and an array or number of NumPy or PyTorch is its ``tolist()``."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError("a value of the type {} cannot travel as JSON".format(type(value).__name__))


def _call(call: Dict[str, Any]) -> Any:
    lines = ["\n"] * (call["line"] - 1) + [line + "\n" for line in call["source"].split("\n")]
    linecache.cache[call["file"]] = (0, None, lines, call["file"])  # for tracebacks: the file is not on this machine
    names: Dict[str, Any] = {"__name__": "__main__"}
    exec(compiled(call), names)
    value = names[call["name"]](*call["args"], **call["kwargs"])
    if inspect.iscoroutine(value):
        import asyncio

        return asyncio.new_event_loop().run_until_complete(value)
    return value


def main(encoded: str) -> None:
    path = os.path.join(os.path.dirname(os.path.abspath(sys.argv[0])), RETURNED)
    sys.path[0] = os.getcwd()
    try:
        value = _call(json.loads(base64.b64decode(encoded)))
    except SystemExit as leaving:
        if leaving.code not in (None, 0):
            raise
        value = None
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals is globals():
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        sys.exit(1)
    if os.environ.get("SLURM_PROCID", "0") != "0":  # under srun, the first rank speaks for all
        return
    try:
        text = json.dumps(value, default=plain)
    except (TypeError, ValueError) as error:
        sys.exit("ckpt: cannot send back what the function returned: {}. Save it, and return the path".format(error))
    with open(path + ".part", "w") as file:
        file.write(text)
    os.replace(path + ".part", path)
