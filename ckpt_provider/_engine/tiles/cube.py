"""From the fields of ``tiled_array``'s form to a campaign's arguments. The DAG and ``ckpt tiles`` both go by this."""

import json
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


def path(*parts: str | None) -> str:
    """Join a path from the login's home. As with ``cd``, a part that begins with ``/`` or ``~`` starts afresh."""
    joined = "~"
    for part in filter(None, ((part or "").strip() for part in parts)):
        joined = part if part.startswith("~") else posixpath.join(joined, part)
    return joined


@dataclass(frozen=True)
class Cube:
    """A campaign laid out in the sCOLA script's way. A property reads only the fields that it needs."""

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
        return f"1-{self.form['tiles_per_dim'] ** 3}"

    @property
    def tiles(self) -> str:
        return (self.form["tiles"] or "").strip() or self.all_tiles

    @property
    def adopt_name(self) -> str:
        return f"{self.form['jobname']}{{tile}}" if self.form["jobname"] else ""

    @property
    def options(self) -> str:
        return json.dumps({"mem": self.form["memory"], "time": self.form["time"], "partition": self.form["partition"]})
