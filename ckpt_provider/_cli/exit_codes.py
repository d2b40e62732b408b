"""The exit code and the words for each way that a command can fail. docs/cli.md lists the codes."""

import re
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
# The engines' advice speaks of an Airflow connection, whose part the options play here.
_IN_OPTIONS = {
    r"the connection's setup and python extras": "--setup and --python",
    r"the connection's setup extra": "--setup",
    r"the connection's allowed_paths": "--allowed-paths",
    r"the connection's host_key extra or in ": "",
    r"the connection's host\b": "--ssh",
    r"the user and key_file": "the user and the key in your ssh config",
    r"this Airflow machine": "this machine",
    r"\bset (layout|order)\b": r"set --\1",
    r"\bexclude it if\b": "name it in --exclude if",
}
# It also names the operators' arguments. The same letters in a path, or in quotes, are the user's own.
_ARGUMENT = re.compile(
    r"(?<![^\s(])(as_is|fallback_path|hash_(?:on_login|options|threads|wait)|keep_(?:best|every|last|steps|within)"
    r"|max_deletions|remove_incomplete_after|require_(?:evals|markers)|s3_root|s3_uri|skip_evals|start_fresh"
    r"|state_dir|trust_upload_marker|undo_window)(?=[,;:.)]?(?:\s|$))"
)


def reworded(message: str) -> str:
    for pattern, words in _IN_OPTIONS.items():
        message = re.sub(pattern, words, message)
    return _ARGUMENT.sub(lambda name: f"--{name[0].replace('_', '-')}", message)


def explain(error: Exception) -> tuple[Exit, str]:
    code = next((code for kind, code in _CODES.items() if isinstance(error, kind)), Exit.BUG)
    if code is Exit.BUG:
        return code, "this is a bug; please report it.\n" + "".join(traceback.format_exception(error))
    if isinstance(error, OSError) and error.filename:
        return code, f"{error.strerror}: {error.filename}"
    return code, reworded(str(error))
