"""Turn a script written for one tile into the options and batch script of an array."""

import re
import shlex
from dataclasses import dataclass
from typing import Self

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.arrays import work_stealing
from ckpt_provider._engine.arrays.ledger import ArraySubmission
from ckpt_provider._engine.arrays.tile_pattern import TilePattern
from ckpt_provider._engine.operation import digest
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm import array_option, units
from ckpt_provider._engine.slurm.bash import bash_array, shell_source
from ckpt_provider._engine.slurm.job_spec import JobSpec
from ckpt_provider._engine.slurm.options import Options
from ckpt_provider._engine.slurm.poll import slurm_log
from ckpt_provider._engine.transport.host import op
from ckpt_provider._engine.transport.session import AgentCall
from ckpt_provider.errors import InputError

_PER_TILE = ("job-name", "input", "output", "error", "chdir", "comment")
_SLURM_FIELDS = {
    "j": "$SLURM_JOB_ID", "J": "$SLURM_JOB_ID", "A": "$SLURM_ARRAY_JOB_ID", "a": "$TILE", "n": "0", "t": "0",
    "N": "$SLURMD_NODENAME", "u": "${SLURM_JOB_USER:-$USER}", "x": "$ckpt_job_name", "s": "batch",
}  # fmt: skip
_NUMERIC_FIELDS = "jJAant"

Piece = tuple[str, str | None]
"""Part of a printf format, and the bash word that fills it."""


@dataclass(frozen=True)
class ArrayScript:
    job_spec: JobSpec
    output: TilePattern
    placeholder: str = ""
    whole: Ranges = Ranges()
    """The array of which the script sees itself as a task. Empty if it is not written for an array."""
    min_bytes: int = 0
    validate: str = ""
    item_list: str = ""
    """In a sweep, the path of the list that has the tiles' values and the names of their outputs."""

    @classmethod
    def of(cls, job_spec: JobSpec, output: str = "") -> Self:
        """
        For a script that runs as one job.

        :param output: A file that it may write. What a failed attempt left of it is moved aside.
        """
        if "array" in job_spec.effective:
            raise InputError("remove --array: this script runs as one job for each checkpoint")
        check_options(job_spec, "")
        return cls(job_spec, TilePattern((output,), ()))

    @property
    def tile_name(self) -> str:
        return self.job_spec.effective.get("job-name") or self.job_spec.request.file_name or "job"

    @property
    def array_name(self) -> str:
        return self.tile_name.replace(self.placeholder, "").strip("_-. ") or "tiles"

    def _varies(self, option: str) -> bool:
        return bool(self.placeholder) and self.placeholder in self.job_spec.option(option)

    def options(self, array: ArraySubmission) -> Options:
        assert array.folder
        log = slurm_log(array.folder.replace("%", "%%"), "%a")
        added: Options = {"array": f"{array.open}%{array.throttle}", "output": log, "error": log}
        added["chdir"] = self.job_spec.workdir if self._varies("chdir") else self.job_spec.cwd
        added |= {"input": "/dev/null"} if "input" in self.job_spec.effective else {}  # each tile opens its own
        return added | self.raised(array)

    def raised(self, array: ArraySubmission) -> Options:
        """The memory and time that an array needs beyond what the script asks for."""
        added: Options = {}
        escalated, own = array.escalated, self.job_spec.effective
        # Never less than the script asks for, which its owner may have raised meanwhile.
        asked = units.megabytes(own.get(escalated.memory_option or "") or "") or 0
        if escalated.memory_option and (escalated.megabytes or 0) > asked:
            added[escalated.memory_option] = units.size(escalated.megabytes or 0)
        minutes = array.pack_minutes or escalated.minutes
        if minutes and minutes > (units.minutes(own.get("time") or "") or 0):
            added["time"] = units.clock(minutes * 60)
        return added

    def files(self, array: ArraySubmission) -> list[AgentCall[None]]:
        """The calls that write what else the array's jobs read."""
        calls = work_stealing.start(array)
        if self.item_list:
            folder = f"{array.folder}/items"
            calls.append(op(api.write_item_pages, item_list=self.item_list, spans=array.tiles.spans, folder=folder))
        return calls

    def batch_script(self, array: ArraySubmission, campaign: str) -> str:
        assert array.folder
        own, output = self.job_spec.effective, self.output
        stdout = self._expand(own.get("output") or "") or [_text(f"{campaign}/logs/"), ("%d.out", "$TILE")]
        fields: list[Piece] = [(f"%{width}d", "$TILE") for width in output.widths]
        names = {
            "job_name": self._expand(self.tile_name, slurm_fields=False),
            "output": [
                piece for pair in zip(map(_text, output.texts), [*fields, _text("")], strict=True) for piece in pair
            ],
            "stdin": self._expand(own.get("input") or "/dev/null"),
            "stdout": stdout,
            "stderr": self._expand(own.get("error") or "") or stdout,
            "chdir": self._chdir() if self._varies("chdir") else [],
        }
        function = "".join(f"    {_printf(f'ckpt_{name}', pieces)}\n" for name, pieces in names.items())
        variables = {
            "spans": bash_array(str(end) for span in array.tiles.spans for end in span if not array.indexed_by_tile),
            "pack": str(array.pack),
            "placeholder": shlex.quote(self.placeholder if self.placeholder in self.job_spec.script.text else ""),
            "aside": shlex.quote(f"{campaign}/aside"),
            "open_mode": shlex.quote(own.get("open-mode") or ""),
            "is_array": "yes" if self.whole else "",
            "min_bytes": str(self.min_bytes),
            "validate": shlex.quote(self.validate),
            "validates_only": "yes" if array.validates_only else "",
            **work_stealing.variables(array),
        }
        shape = array_option.exports(self.whole) if self.whole else ""
        loop = shell_source("arrays/validate.sh") + shell_source("arrays/pack.sh")
        loop += shell_source("arrays/steal.sh") if array.thieves else ""
        if self.item_list:
            variables["outputs"] = shlex.quote(output.split_folder()[0].rstrip("/"))
            function, loop = f"{function}    ckpt_read_item\n", shell_source("arrays/items.sh") + loop
        return self.job_spec.batch_script(array.folder, f"{shape}ckpt_name() {{\n{function}}}\n{loop}", variables)

    def _chdir(self) -> list[Piece]:
        own = self.job_spec.effective["chdir"] or ""
        start = "" if own.startswith("/") else f"{self.job_spec.workdir}/"
        return [_text(start), *self._expand(own, slurm_fields=False)]

    def _expand(self, pattern: str, *, slurm_fields: bool = True) -> list[Piece]:
        """Do for each tile what Slurm does for each job, since a task's index need not be the tile's number."""
        text, fields = self.placeholder, r"|%%|%[0-9]*[a-zA-Z]" if slurm_fields else ""
        pieces: list[Piece] = []
        for index, part in enumerate(re.split(f"({re.escape(text) or '(?!)'}{fields})", pattern) if pattern else ()):
            if index % 2 and part == text:
                pieces.append(("%d", "$TILE"))
            elif index % 2 and part[-1] in _SLURM_FIELDS:
                pieces.append((f"%0{part[1:-1]}d" if part[-1] in _NUMERIC_FIELDS else "%s", _SLURM_FIELDS[part[-1]]))
            else:
                pieces.append(_text("%" if index % 2 and part == "%%" else part))
        return pieces


def validator_of(validate: str) -> str:
    """What a ``validate`` command is known by in the ledger."""
    return digest(validate) if validate else ""


def check_options(job_spec: JobSpec, placeholder: str) -> None:
    """Refuse the sbatch options that an array of ours cannot have."""
    own = job_spec.effective
    for name, value in own.items():
        if placeholder and placeholder in (value or "") and name not in _PER_TILE:
            raise InputError(
                f"--{name}={value} holds {placeholder}, but all tiles share one request to Slurm. Give it a fixed "
                f"value; {placeholder} may stand in the script's body and in --{', --'.join(_PER_TILE)}"
            )
    refused = {
        "hetjob" in own or "packjob" in own: "hetjob: Slurm has no heterogeneous arrays",
        "singleton" in (own.get("dependency") or ""): "--dependency=singleton: no tile runs twice at once anyway",
        "," in (own.get("clusters") or ""): "all but one name from --clusters: a campaign runs on one cluster",
    }
    if True in refused:
        raise InputError(f"remove {refused[True]}")


def _text(literal: str) -> Piece:
    return literal.replace("\\", "\\\\").replace("%", "%%"), None


def _printf(variable: str, pieces: list[Piece]) -> str:
    words = "".join(f' "{word}"' for _, word in pieces if word)
    return f"printf -v {variable} -- {shlex.quote(''.join(part for part, _ in pieces))}{words}"
