"""From the options of ``ckpt tiles`` to the engine's request."""

import json
from dataclasses import asdict, dataclass

from ckpt_provider._cli import key_values
from ckpt_provider._cli.blanks import refuse_blanks
from ckpt_provider._cli.cluster import Cluster
from ckpt_provider._cli.tile_options import Place, Script, Selection, Tuning
from ckpt_provider._engine.agent import api
from ckpt_provider._engine.arrays.request import TileRequest
from ckpt_provider._engine.arrays.scola import CampaignRequest, Cube, path
from ckpt_provider._engine.transport.host import Host, op
from ckpt_provider.errors import InputError


@dataclass(frozen=True)
class Reader:
    cluster: Cluster
    host: Host
    place: Place

    def __post_init__(self) -> None:
        for name, value in asdict(self.place).items():
            if name not in ("tilefile", "extension"):  # an unset shell variable must not name the default campaign
                refuse_blanks(name, value)

    @property
    def workdir(self) -> str:
        place = self.place
        if not (place.tile_output and place.workdir):
            return self.cluster.path(place.directory)
        _at_most_one({"-d": place.directory != Place.directory, "--workdir": place.workdir})
        return self.cluster.path(place.workdir)

    async def tile_output(self) -> str:
        place = self.place
        _at_most_one({"--tile-output": place.tile_output, "-wd": place.output_dir})
        _at_most_one({"--tile-output": place.tile_output, "-tf": place.tilefile != Place.tilefile})
        if place.tile_output:
            return place.tile_output
        _at_most_one({"-wd": place.output_dir, "--workdir": place.workdir})
        folder = await self._folder("-wd", place.output_dir or place.workdir)
        return Cube(asdict(place) | {"directory": self.workdir, "output_dir": folder}).tile_output

    async def request(self, script: Script, selection: Selection, tuning: Tuning) -> TileRequest:
        _at_most_one({"--script-path": script.script_path, "-sd": script.slurmdir})
        _at_most_one({"--script-path": script.script_path, "-sf": script.slurmfile != Script.slurmfile})
        _at_most_one({"--all-tiles": selection.all_tiles, "-Nt": selection.tiles_per_dim})
        _at_most_one({"--adopt-name": selection.adopt_name, "--jobname": selection.jobname})
        _at_most_one(
            {"--no-placeholder": script.no_placeholder, "--placeholder": tuning.placeholder != Tuning.placeholder}
        )
        if selection.tiles is not None and not selection.tiles.strip():
            raise InputError("--tiles is empty; write it like 3,17,200-260, or leave it out for all tiles")
        refuse_blanks("min_size", tuning.min_size)
        refuse_blanks("validate", tuning.validate)
        form, is_scola = asdict(script) | asdict(selection), not self.place.tile_output
        if is_scola and selection.jobname is None:
            form["jobname"] = "sCOLA_"
        cube = Cube(form | {"directory": self.workdir, "slurmdir": await self._folder("-sd", script.slurmdir)})
        return CampaignRequest.read(
            script_path=script.script_path or cube.script_path,
            workdir=cube.workdir,
            tile_output=await self.tile_output(),
            tiles=selection.tiles,
            all_tiles=cube.all_tiles if selection.tiles_per_dim else selection.all_tiles,
            default_all_tiles=cube.default_all_tiles if is_scola else None,
            reset_all_tiles=selection.reset_all_tiles,
            adopt_name=selection.adopt_name or cube.adopt_name,
            options=key_values.sbatch_options(json.loads(cube.options), script.options),
            env=key_values.variables(script.env),
            **asdict(tuning) | ({"placeholder": "off"} if script.no_placeholder else {}),
        )

    async def _folder(self, flag: str, given: str | None) -> str | None:
        """The sCOLA script starts a relative folder at the current one, and the DAG at the main one. Both work."""
        if not given:
            return None
        candidates = path(self.workdir, given), self.cluster.path(given)
        found = await self.host.call(*(op(api.locate, path=each, base="~") for each in candidates))
        folders = list(dict.fromkeys(each["path"] for each in found if each["kind"] == "folder"))
        if len(folders) > 1:
            raise InputError(f"{flag} {given} may mean {' or '.join(folders)}; give the whole path")
        return candidates[1] if folders == [found[1]["path"]] else candidates[0]


def _at_most_one(given: dict[str, object]) -> None:
    if all(given.values()):
        raise InputError(f"{' and '.join(given)} say the same thing; give only one of them")
