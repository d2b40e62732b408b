"""The exit code and the message for each way that a command can fail. docs/cli.md lists the codes."""

import traceback
from enum import IntEnum

from ckpt_provider._engine.transport.errors import AgentCrashError
from ckpt_provider.errors import CkptError, GaveUpError, InputError, JobFailedError, OutageError, SetupError


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    MISTAKE = 2
    MISSING = 3
    OUTAGE = 4
    GAVE_UP = 5
    BUG = 70


_CODES: dict[type[Exception], Exit] = {  # each before its base class
    JobFailedError: Exit.FAILED,
    SetupError: Exit.MISSING,
    InputError: Exit.MISTAKE,
    OutageError: Exit.OUTAGE,
    GaveUpError: Exit.GAVE_UP,
    AgentCrashError: Exit.BUG,
    CkptError: Exit.FAILED,
    OSError: Exit.MISSING,
}


def explain(error: Exception) -> tuple[Exit, str]:
    code = next((code for kind, code in _CODES.items() if isinstance(error, kind)), Exit.BUG)
    if code is Exit.BUG:
        return code, "this is a bug; please report it.\n" + "".join(traceback.format_exception(error))
    if isinstance(error, OSError) and error.filename:
        return code, f"{error.strerror}: {error.filename}"
    return code, str(error)
