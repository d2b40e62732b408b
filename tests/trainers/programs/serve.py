"""Run one training program once for each line of input. Its imports take longest, so the runs share them."""

import ast
import os
import runpy
import sys
import traceback
from pathlib import Path

program = sys.argv[1]
imports = [node for node in ast.parse(Path(program).read_text()).body if isinstance(node, ast.Import | ast.ImportFrom)]
exec(compile(ast.Module(imports, []), program, "exec"), {})
for line in sys.stdin:
    if not (child := os.fork()):
        sys.argv, code = [program, line], 0
        try:
            runpy.run_path(program)
        except BaseException:
            traceback.print_exc()
            code = 1
        sys.stdout.flush()
        os._exit(code)
    print("\nexit", os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
