"""Turn a script written for one tile into the options and batch script of an array."""

import math
import posixpath
import re
import shlex
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.shell.host import Host, op
from ckpt_provider._engine.slurm import answers, arrays, script_checks, units
from ckpt_provider._engine.slurm.launch import Launch, bash_array, shell_source
from ckpt_provider._engine.slurm.options import Options
from ckpt_provider._engine.slurm.parse import Partition
from ckpt_provider._engine.slurm.survey import slurm_log
from ckpt_provider._engine.tiles import placeholder
from ckpt_provider._engine.tiles.ledger import Batch
from ckpt_provider._engine.tiles.pattern import TilePattern
from ckpt_provider._engine.tiles.request import TileRequest
from ckpt_provider._engine.wording import argument
from ckpt_provider._engine.work import digest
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
class Template:
    launch: Launch
    request: TileRequest
    declared: Ranges = Ranges()
    """The tiles of the script's ``--array``, if they are the ones that run."""

    shows_an_array: ClassVar[bool] = True
    """Whether the script sees itself as the array task whose index is its tile."""

    @classmethod
    async def prepare(cls, host: Host, request: TileRequest) -> Self:
        """Check all that can be checked before a job runs, and fill in the request's tiles and cap."""
        launch = await Launch.prepare(host, request)
        whole = request.completed_by(launch.effective.get("array"))
        template = cls(launch, whole, Ranges() if request.tiles or request.all_tiles else whole.tiles)
        template._check()
        await launch.prepare_folders(host, template.placeholder.text)
        if request.validate_command:
            argv = ["bash", "-nc", request.validate_command, "validate"]
            (result,) = await host.call(op("run", argv=argv, seconds=60, unset=[], env={}))
            if result["status"] in (1, 2):
                raise InputError(f"{argument('validate')} is not valid bash: {answers.complaint(result)}")
        return template

    @cached_property
    def placeholder(self) -> placeholder.Placeholder:
        values = [value for value in self.launch.effective.values() if value]
        return placeholder.find(self.launch.script, self.request.placeholder, values)

    def _varies(self, option: str) -> bool:
        return bool(self.placeholder.text) and self.placeholder.text in (self.launch.effective.get(option) or "")

    @property
    def tile_name(self) -> str:
        return self.launch.effective.get("job-name") or posixpath.basename(self.request.script_path)

    @property
    def array_name(self) -> str:
        return self.tile_name.replace(self.placeholder.text, "").strip("_-. ") or "tiles"

    @property
    def validator(self) -> str:
        return digest(self.request.validate_command) if self.request.validate_command else ""

    def partition(self, partitions: list[Partition]) -> Partition | None:
        """The roomiest of the partitions that the job may run in."""
        names = (self.launch.effective.get("partition") or "").split(",")
        usable = [each for each in partitions if each.name in names or (each.default and names == [""])]
        return max(usable, key=lambda each: (each.max_minutes or math.inf, each.node_megabytes), default=None)

    def pack_minutes(self, pack: int, partition: Partition | None) -> int | None:
        """The time limit of a job that runs ``pack`` tiles, or None to leave it as it is."""
        if pack == 1:
            return None
        longest = partition.max_minutes if partition else None
        if not (own := units.minutes(self.launch.effective.get("time") or "")):
            usual = partition.default_minutes if partition and not self.launch.effective.get("time") else None
            return min(usual * pack, longest or usual * pack) if usual else None
        if longest and own * pack > longest:
            raise InputError(
                f"{pack} tiles of {units.clock(own * 60)} each exceed the partition's {units.clock(longest * 60)}; "
                f"set tiles_per_job to {max(1, longest // own)} or less, or ask for less time"
            )
        return own * pack

    def options(self, batch: Batch, pack_minutes: int | None) -> Options:
        assert batch.folder
        log = slurm_log(batch.folder.replace("%", "%%"), "%a")
        added: Options = {"array": f"{batch.open}%{batch.throttle}", "output": log, "error": log}
        added["chdir"] = self.launch.workdir if self._varies("chdir") else self.launch.cwd
        added |= {"input": "/dev/null"} if "input" in self.launch.effective else {}  # each tile opens its own
        raised, own = batch.raised, self.launch.effective
        # Never less than the script asks for, which its owner may have raised meanwhile.
        if raised.memory_option and (raised.megabytes or 0) > (
            units.megabytes(own.get(raised.memory_option) or "") or 0
        ):
            added[raised.memory_option] = units.size(raised.megabytes or 0)
        minutes = pack_minutes if batch.pack > 1 and not batch.validates_only else raised.minutes
        if minutes and minutes > (units.minutes(own.get("time") or "") or 0):
            added["time"] = units.clock(minutes * 60)
        return added

    def batch_script(self, batch: Batch, campaign: str, output: TilePattern, full: Ranges) -> str:
        assert batch.folder
        own = self.launch.effective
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
        text = self.placeholder.text
        variables = {
            "spans": bash_array(str(end) for span in batch.tiles.spans for end in span if not batch.indexed_by_tile),
            "pack": str(batch.pack),
            "placeholder": shlex.quote(text if text in self.launch.script.text else ""),
            "aside": shlex.quote(f"{campaign}/aside"),
            "is_array": "yes" if self.shows_an_array else "",
            "min_bytes": str(self.request.min_size),
            "validate": shlex.quote(self.request.validate_command),
            "validates_only": "yes" if batch.validates_only else "",
        }
        shape = arrays.exports(self.declared or full) if self.shows_an_array else ""
        loop = shell_source("tiles/validate.sh") + shell_source("tiles/pack.sh")
        return self.launch.batch_script(batch.folder, f"{shape}ckpt_name() {{\n{function}}}\n{loop}", variables)

    def _chdir(self) -> list[Piece]:
        own = self.launch.effective["chdir"] or ""
        return [
            _text("" if own.startswith("/") else f"{self.launch.workdir}/"),
            *self._expand(own, slurm_fields=False),
        ]

    def _expand(self, pattern: str, *, slurm_fields: bool = True) -> list[Piece]:
        """Do for each tile what Slurm does for each job, since a task's index need not be the tile's number."""
        text, fields = self.placeholder.text, r"|%%|%[0-9]*[a-zA-Z]" if slurm_fields else ""
        pieces: list[Piece] = []
        for index, part in enumerate(re.split(f"({re.escape(text) or '(?!)'}{fields})", pattern) if pattern else ()):
            if index % 2 and part == text:
                pieces.append(("%d", "$TILE"))
            elif index % 2 and part[-1] in _SLURM_FIELDS:
                pieces.append((f"%0{part[1:-1]}d" if part[-1] in _NUMERIC_FIELDS else "%s", _SLURM_FIELDS[part[-1]]))
            else:
                pieces.append(_text("%" if index % 2 and part == "%%" else part))
        return pieces

    def check_indices(self, index_limit: int) -> None:
        """Refuse what needs Slurm's own indices to be the tiles, if they cannot be."""
        fit = self.request.tiles_per_job == 1 and self.request.tiles.spans[-1][1] < index_limit
        if fit or not self.shows_an_array:
            return
        script_checks.refuse_commands_by_path(self.launch.script, is_array=True, index_is_its_own=False)
        if "aftercorr" in (self.launch.effective.get("dependency") or ""):
            raise InputError(
                "--dependency=aftercorr would pair the wrong tasks, since these tiles are packed or past MaxArraySize "
                f"({index_limit}); write afterok"
            )

    def _check(self) -> None:
        script_checks.refuse_commands_by_path(self.launch.script, is_array=self.shows_an_array)
        placeholder, own = self.placeholder.text, self.launch.effective
        for name, value in own.items():
            if self._varies(name) and name not in _PER_TILE:
                raise InputError(
                    f"--{name}={value} holds {placeholder}, but all tiles share one request to Slurm. Give it a fixed "
                    f"value; {placeholder} may stand in the script's body and in --{', --'.join(_PER_TILE)}"
                )
        refused = {
            "array" in own and not self.shows_an_array: "--array: this script runs as one job for each checkpoint",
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
