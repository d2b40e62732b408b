"""Decide whether the placeholder in a script, such as ``BOX``, stands for the tile's number. No I/O."""

import re
from dataclasses import dataclass

from ckpt_provider._engine.config.spelling import either
from ckpt_provider._engine.slurm.script import Script

_COMMENT = re.compile(r"\s*#(?!SBATCH)")
_READS_TILE = re.compile(r"""[${"']TILE(_OUTPUT)?\b""")
_READS_INDEX = re.compile(r"(?<!JOB_ID\}_\$)(?<!JOB_ID\}_\$\{)SLURM_ARRAY_TASK_ID")  # not only to address itself


@dataclass(frozen=True)
class Placeholder:
    text: str
    """What is replaced. Empty if nothing is."""
    warning: str = ""


def find(script: Script, text: str, option_values: list[str]) -> Placeholder:
    """
    A script that learns its tile from a variable has no need of a placeholder, so the text may be there by chance.

    :param option_values: The values of its sbatch options, where the placeholder may stand too.
    """
    reads_tile = bool(_READS_TILE.search(script.text))
    is_array_script = bool(_READS_INDEX.search(script.text)) or "array" in script.options
    numbered = enumerate(script.text.split("\n"), script.first_line)
    lines = [(number, line) for number, line in numbered if text and text in line and not _COMMENT.match(line)]
    in_options = [value for value in option_values if text and text in value]
    if not (text and (text in script.text or in_options)):
        unused = f"{script.source} holds none of $SLURM_ARRAY_TASK_ID, $TILE{f' and {text}' if text else ''}"
        return Placeholder("", "" if reads_tile or is_array_script else f"{unused}; do its tiles know which they are?")
    # As in BBOX, $BOX or BOX_SIZE=3.
    is_only_in_names = text not in _in_a_name(text).sub("", "\n".join([*dict(lines).values(), *in_options]))
    if not (lines and (reads_tile or is_array_script or is_only_in_names)):
        return Placeholder(text)
    number, line = next((each for each in lines if _in_a_name(text).search(each[1])), lines[0])
    place = f"Line {number} of {script.source}, `{line.strip()}`, holds {text}"
    if is_array_script and is_only_in_names:  # it was written for plain sbatch, which would not touch them
        return Placeholder("", f"{place}. It is part of a name in an array script, so it is left as it is")
    advice = either('set placeholder="off"', "give --no-placeholder")
    return Placeholder(text, f"{place}, which becomes the tile's number. If that is not meant, {advice}")


def _in_a_name(text: str) -> re.Pattern[str]:
    """Only a placeholder of capital letters, such as the default one, can be part of a name by chance."""
    word = re.escape(text) if text.isalpha() and text.isupper() else "(?!)"
    return re.compile(rf"(?:(?<=[A-Z$])|(?<=[A-Z]_)|(?<=\$\{{)){word}|{word}(?=_?[A-Z]|=)")
