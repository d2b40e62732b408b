"""
Refuse, before anything runs, a script that would do something else here than under plain sbatch.

This goes by the script's text, so it finds only what is written out. ``shim.sh`` deals with the rest at run time.
"""

import posixpath
import re

from ckpt_provider._engine.slurm.script import Script
from ckpt_provider.errors import InputError

RESUBMIT_ADVICE = (
    "the new job would run unwatched, perhaps beside a retry. To go on in a later job, "
    "write `scontrol requeue $SLURM_JOB_ID`, or exit with an error and let the retry do it"
)
_ITSELF = r"\$0\b|\$\{0\b|\$\{?BASH_SOURCE\b|\b__file__\b|\bargv\[0\]|\bCommand="
# Many scripts submit themselves when a person starts them by hand, and only then.
_DISPATCHES = re.compile(
    r"""-[znv]\s+["']?\$?\{?SLURM_|SLURM_\w+(:?-)?\}?["']?\s*[!=]?=\s*(""|'')|SLURM_\w+["'] (not )?in |"""
    r"""\bcase\s+"?\$\{?1\b|\$\{?1(:?-\w*)?\}?"?\s*[!=]?=\s"""
)
_LEAVES_THE_FOLDER = re.compile(r"""\b(cd|pushd|chdir)\b(?!\s+"?\$\{?SLURM_SUBMIT_DIR\}?"?\s*($|[;|&]))""")
_BY_PATH = r"(?<![\w$])(/|\$\{?\w+\}?/)[\w./+-]*?(?<=/)(?P<program>scontrol|scancel)\b"
_SLURM_COMMAND = (
    r"(?:^|[;&|`{]|\$\(|\b(?:then|do|else|exec|time)\s)\s*(?:\w+=\S*\s+)*(?:/[\w./-]*/)?"
    r"(srun|sbatch|scontrol|scancel|squeue|sacct)\s+[^\s=]"
)
_OWN_ID = r"\bSLURM_JOB_?ID\b"


def refuse_resubmission(script: Script, path: str | None, cwd: str) -> None:
    """:param path: Where the script is, unless it was given as a command."""
    itself, has_moved = [_ITSELF], False
    for number, line in script.code_lines():
        if _DISPATCHES.search(line):
            return
        has_moved |= bool(_LEAVES_THE_FOLDER.search(line))
        for command in re.split(r"[;&|]+", line):
            is_text = re.search(r"\b(echo|printf|print|die|usage)\b(?!.*(\$\(|`)\s*sbatch)", command)
            if (call := re.search(r"\bsbatch\b(.*)", command)) and not is_text:
                words = re.findall(r"""[^\s"'`,()\[\]]+""", call[1].replace("$SLURM_SUBMIT_DIR/", ""))
                named = (posixpath.normpath(posixpath.join("" if has_moved else cwd, word)) for word in words)
                if _names_itself(call[1], itself) or path in list(named):
                    raise _refusal(script, number, line, f"submits the script again, and {RESUBMIT_ADVICE}")
        assigned = re.match(r"\s*(?:export |local |readonly )?(\w+)=(.*)", line)
        if assigned and _names_itself(assigned[2], itself):
            itself.append(rf"\$\{{?{assigned[1]}\b")


def refuse_commands_by_path(script: Script, *, is_array: bool, index_is_its_own: bool = True) -> None:
    """
    ``/usr/bin/scontrol`` bypasses the shim, which is found through PATH.

    :param index_is_its_own: Whether ``$SLURM_ARRAY_TASK_ID`` is the index that Slurm knows the task by.
    """
    for number, line in script.code_lines():
        if not (call := re.search(_BY_PATH, line)):
            continue
        rest = line[call.end() :]
        faults = {
            "can reach every task of the array": is_array and re.search(_OWN_ID, rest) and "show" not in rest,
            "would name another task": not index_is_its_own and "SLURM_ARRAY_TASK_ID" in rest,
            "would find our wrapper, and not the script": "Command" in rest,
        }
        for fault in (fault for fault, found in faults.items() if found):
            raise _refusal(script, number, line, f"{fault}. Write plain `{call['program']}`, without its folder")


def refuse_slurm_commands(script: Script) -> None:
    """For a script that runs in a container."""
    for number, line in script.code_lines():
        if call := re.search(_SLURM_COMMAND, re.sub(r"""'[^']*'|"[^"$`]*\"""", "''", line)):
            advice = "Leave the image out, and start the container in the script, as in `srun apptainer exec IMAGE …`"
            raise _refusal(script, number, line, f"would run inside the image, which has no {call[1]}. {advice}")


def _names_itself(text: str, patterns: list[str]) -> bool:
    """Whether the text holds the script's whole path, and not only its folder or its name."""
    return bool(re.search("|".join(patterns), text)) and not re.search(r"dirname|basename|\$\{[^}]*[%#]", text)


def _refusal(script: Script, number: int, line: str, fault: str) -> InputError:
    return InputError(f"line {number} of {script.source}, `{line.strip()}`, {fault}")
