"""Turn a script written for one tile into the options and batch script of an array."""

import math
import posixpath
import re
import shlex
from dataclasses import dataclass
from importlib import resources
from typing import Self

from ckpt_provider._engine.shell.host import Host
from ckpt_provider._engine.slurm import units
from ckpt_provider._engine.slurm.launch import Launch, bash_array
from ckpt_provider._engine.slurm.options import Options
from ckpt_provider._engine.slurm.parse import Partition
from ckpt_provider._engine.slurm.survey import slurm_log
from ckpt_provider._engine.tiles.ledger import Batch
from ckpt_provider._engine.tiles.pattern import TilePattern
from ckpt_provider._engine.tiles.request import TileRequest
from ckpt_provider.errors import InputError

_PER_TILE = ("job-name", "output", "error", "chdir", "comment")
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

    @classmethod
    async def prepare(cls, host: Host, request: TileRequest) -> Self:
        template = cls(await Launch.prepare(host, request), request)
        template._check()
        await template.launch.prepare_folders(host, request.placeholder)
        return template

    @property
    def _chdir_varies(self) -> bool:
        return self.request.placeholder in (self.launch.effective.get("chdir") or "")

    @property
    def tile_name(self) -> str:
        return self.launch.effective.get("job-name") or posixpath.basename(self.request.script_path)

    @property
    def array_name(self) -> str:
        return self.tile_name.replace(self.request.placeholder, "").strip("_-. ") or "tiles"

    @property
    def uses_the_tile(self) -> bool:
        return self.request.placeholder in self.launch.script.text or "TILE" in self.launch.script.text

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
        added["chdir"] = self.launch.workdir if self._chdir_varies else self.launch.cwd
        raised, own = batch.raised, self.launch.effective
        # Never less than the script asks for, which its owner may have raised meanwhile.
        if raised.memory_option and (raised.megabytes or 0) > (
            units.megabytes(own.get(raised.memory_option) or "") or 0
        ):
            added[raised.memory_option] = units.size(raised.megabytes or 0)
        minutes = pack_minutes if batch.pack > 1 else raised.minutes
        if minutes and minutes > (units.minutes(own.get("time") or "") or 0):
            added["time"] = units.clock(minutes * 60)
        return added

    def batch_script(self, batch: Batch, campaign: str, output: TilePattern) -> str:
        assert batch.folder
        own = self.launch.effective
        stdout = (
            self._expand(own["output"] or "")
            if own.get("output")
            else [_text(f"{campaign}/logs/"), ("%d.out", "$TILE")]
        )
        fields: list[Piece] = [(f"%{width}d", "$TILE") for width in output.widths]
        names = {
            "job_name": self._expand(self.tile_name, slurm_fields=False),
            "output": [
                piece for pair in zip(map(_text, output.texts), [*fields, _text("")], strict=True) for piece in pair
            ],
            "stdout": stdout,
            "stderr": self._expand(own["error"] or "") if own.get("error") else stdout,
            "chdir": self._chdir() if self._chdir_varies else [],
        }
        function = "".join(f"    {_printf(f'ckpt_{name}', pieces)}\n" for name, pieces in names.items())
        variables = {
            "spans": bash_array(str(end) for span in batch.tiles.spans for end in span),
            "pack": str(batch.pack),
            "placeholder": shlex.quote(self.request.placeholder),
            "aside": shlex.quote(f"{campaign}/aside"),
        }
        loop = resources.files("ckpt_provider._engine.tiles").joinpath("pack.sh").read_text("utf-8")
        return self.launch.batch_script(batch.folder, f"ckpt_name() {{\n{function}}}\n{loop}", variables)

    def _chdir(self) -> list[Piece]:
        own = self.launch.effective["chdir"] or ""
        return [
            _text("" if own.startswith("/") else f"{self.launch.workdir}/"),
            *self._expand(own, slurm_fields=False),
        ]

    def _expand(self, pattern: str, *, slurm_fields: bool = True) -> list[Piece]:
        """Do for each tile what Slurm does for each job, since an array index is not the tile's number."""
        fields = r"|%%|%[0-9]*[a-zA-Z]" if slurm_fields else ""
        pieces: list[Piece] = []
        for index, part in enumerate(re.split(f"({re.escape(self.request.placeholder)}{fields})", pattern)):
            if part == self.request.placeholder:
                pieces.append(("%d", "$TILE"))
            elif index % 2 and part[-1] in _SLURM_FIELDS:
                pieces.append((f"%0{part[1:-1]}d" if part[-1] in _NUMERIC_FIELDS else "%s", _SLURM_FIELDS[part[-1]]))
            else:
                pieces.append(_text("%" if index % 2 and part == "%%" else part))
        return pieces

    def _check(self) -> None:
        placeholder, own = self.request.placeholder, self.launch.effective
        for name, value in own.items():
            if placeholder in (value or "") and name not in _PER_TILE:
                raise InputError(
                    f"--{name}={value} holds {placeholder}, but all tiles share one request to Slurm. Give it a fixed "
                    f"value; {placeholder} may stand in the script's body and in --{', --'.join(_PER_TILE)}"
                )
        refused = {
            "array" in own: f"--array: the arrays are ours to make. Use {placeholder} or $TILE for the tile's number",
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
