"""Derive a campaign's arguments from sCOLA's fields, which the ``tiled_array`` form and ``ckpt tiles`` share."""

import json
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from ckpt_provider._engine.arrays.fields import TILES_PER_DIM
from ckpt_provider._engine.arrays.request import TileRequest
from ckpt_provider._engine.arrays.tile_names import numbered
from ckpt_provider._engine.config.spelling import argument
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm import array_option
from ckpt_provider.errors import InputError


class CampaignRequest(TileRequest):
    """A request that may carry a default for ``all_tiles``. The script's ``--array`` line wins over that default."""

    default_all_tiles: Ranges | None = None
    """Every tile of the campaign, if neither ``all_tiles`` nor an ``--array`` line gives them. With this argument, such
    a line is the whole campaign even where ``tiles`` is given."""

    def completed_by(self, array: str | None) -> Self:
        request = self
        if self.default_all_tiles and not self.all_tiles and (self.tiles or not array):
            if self.reset_all_tiles and not array:  # a default must not replace what earlier runs said
                raise InputError(f"{argument('reset_all_tiles')} needs {argument('all_tiles')}, the set to change to")
            request = self.model_copy(
                update={"all_tiles": array_option.parse(array)[0] if array else self.default_all_tiles}
            )
        return super(CampaignRequest, request).completed_by(array)


def missing_text(summary: Mapping[str, Any]) -> str:
    """The advice for a run that has finished its own tiles, while others of the campaign are still missing."""
    missing = Ranges.parse(summary["missing_tiles"])
    return (
        f"The campaign still lacks {numbered(missing)} ({len(missing):,} in all). To make them, run it again "
        f"with those in {argument('tiles')}. If they are not part of it, run it with the right "
        f"{argument('all_tiles')} and with {argument('reset_all_tiles')}."
    )


def path(*parts: str | None) -> str:
    """Join a path from the login's home. As with ``cd``, a part that begins with ``/`` or ``~`` starts afresh."""
    joined = "~"
    for part in filter(None, ((part or "").strip() for part in parts)):
        joined = part if part.startswith("~") else posixpath.join(joined, part)
    return joined


@dataclass(frozen=True)
class Cube:
    """A campaign as the fields of ``ScolaFields`` describe it. Each property reads only the fields that it needs."""

    form: Mapping[str, Any]

    def script(self, field: str) -> str:
        return path(self.workdir, self.form["slurmdir"] or "slurm_scripts", self.form[field])

    @property
    def workdir(self) -> str:
        return path(self.form["directory"])

    @property
    def output_dir(self) -> str:
        return path(self.workdir, self.form["output_dir"] or "work")

    @property
    def output_name(self) -> str:
        return f"{self.form['tilefile'].strip()}{{tile}}{(self.form['extension'] or '').strip()}"

    @property
    def tile_output(self) -> str:
        return f"{self.output_dir}/{self.output_name}"

    @property
    def script_path(self) -> str:
        return self.script("slurmfile")

    @property
    def all_tiles(self) -> str:
        return (self.form.get("all_tiles") or "").strip() or f"1-{self.form['tiles_per_dim'] ** 3}"

    @property
    def given_all_tiles(self) -> str:
        """``all_tiles``, or an empty text if the form left both it and ``tiles_per_dim`` at their defaults."""
        is_given = (self.form["all_tiles"] or "").strip() or self.form["tiles_per_dim"] != TILES_PER_DIM
        return self.all_tiles if is_given else ""

    @property
    def default_all_tiles(self) -> str:
        return f"1-{TILES_PER_DIM**3}"

    @property
    def tiles(self) -> str:
        return (self.form["tiles"] or "").strip() or self.all_tiles

    @property
    def adopt_name(self) -> str:
        return f"{self.form['jobname']}{{tile}}" if self.form["jobname"] else ""

    @property
    def options(self) -> str:
        return json.dumps({"mem": self.form["memory"], "time": self.form["time"], "partition": self.form["partition"]})
