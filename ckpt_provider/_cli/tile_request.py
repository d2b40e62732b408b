"""Turn the options of ``ckpt tiles`` into a campaign's request."""

import itertools
from dataclasses import dataclass

from ckpt_provider._cli import requests
from ckpt_provider._cli.cluster import Cluster
from ckpt_provider._cli.options import Given, refuse_blanks
from ckpt_provider._engine.agent import api
from ckpt_provider._engine.arrays.fields import ScolaFields
from ckpt_provider._engine.arrays.scola import CampaignRequest, Cube, path
from ckpt_provider._engine.config.fields import declared
from ckpt_provider._engine.config.spelling import option
from ckpt_provider._engine.transport.host import Host, op
from ckpt_provider.errors import InputError

_SCOLA = declared(ScolaFields)
_SCRIPTS = ("script_path", "local_script", "command")


@dataclass(frozen=True)
class TileOptions:
    cluster: Cluster
    host: Host
    location: Given

    def __post_init__(self) -> None:
        for name in ("directory", "output_dir", "tile_output", "workdir"):
            refuse_blanks(name, self.location[name])  # an unset shell variable must not name the default campaign

    @property
    def workdir(self) -> str:
        if not (self.location["tile_output"] and self.location["workdir"]):
            return self.cluster.path(self.location["directory"])
        _refuse_both(self.location, ("directory", "workdir"))
        return self.cluster.path(self.location["workdir"])

    async def tile_output(self) -> str:
        location = self.location
        _refuse_both(location, ("tile_output", "output_dir"), ("tile_output", "tilefile"))
        if location["tile_output"]:
            return str(location["tile_output"])
        _refuse_both(location, ("output_dir", "workdir"))
        folder = await self._folder("-wd", location["output_dir"] or location["workdir"])
        return Cube(location | {"directory": self.workdir, "output_dir": folder}).tile_output

    async def request(self, given: Given) -> CampaignRequest:
        _check(given)
        is_scola = not self.location["tile_output"]
        form = given | {"directory": self.workdir, "slurmdir": await self._folder("-sd", given["slurmdir"])}
        if is_scola and given["jobname"] is None:
            form["jobname"] = _SCOLA["jobname"].default
        cube = Cube(form)
        resources = {"mem": given["memory"], "time": given["time"], "partition": given["partition"]}
        derived = {
            "script_path": given["script_path"] if any(given[name] for name in _SCRIPTS) else cube.script_path,
            "workdir": cube.workdir,
            "tile_output": await self.tile_output(),
            "all_tiles": cube.all_tiles if given["tiles_per_dim"] else given["all_tiles"],
            "default_all_tiles": cube.default_all_tiles if is_scola else None,
            "adopt_name": given["adopt_name"] or cube.adopt_name,
            "options": [f"{name}={value}" for name, value in resources.items() if value] + (given["options"] or []),
            "placeholder": "off" if given["no_placeholder"] else given["placeholder"],
        }
        return requests.read(CampaignRequest, {name: given.get(name) for name in CampaignRequest.names()} | derived)

    async def _folder(self, flag: str, given: str | None) -> str | None:
        """A relative folder may start at the current one, as in sCOLA's script, or at the main one, as in the DAG."""
        if not given:
            return None
        candidates = path(self.workdir, given), self.cluster.path(given)
        found = await self.host.call(*(op(api.locate, path=each, base="~") for each in candidates))
        folders = list(dict.fromkeys(each["path"] for each in found if each["kind"] == "folder"))
        if len(folders) > 1:
            raise InputError(f"{flag} {given} may mean {' or '.join(folders)}; give the whole path")
        return candidates[1] if folders == [found[1]["path"]] else candidates[0]


def _check(given: Given) -> None:
    _refuse_both(given, *itertools.product(_SCRIPTS, ("slurmdir", "slurmfile")), ("all_tiles", "tiles_per_dim"))
    _refuse_both(given, ("adopt_name", "jobname"), ("no_placeholder", "placeholder"))
    low, high = (_SCOLA["tiles_per_dim"].rules[bound] for bound in ("ge", "le"))
    if given["tiles_per_dim"] is not None and not low <= given["tiles_per_dim"] <= high:
        raise InputError(f"-Nt must be from {low} to {high}, not {given['tiles_per_dim']}")
    if given["tiles"] is not None and not given["tiles"].strip():
        raise InputError("--tiles is empty; write it like 3,17,200-260, or leave it out for all tiles")
    for name in ("local_script", "command", "min_size", "validate"):
        refuse_blanks(name, given[name])


def _refuse_both(given: Given, *pairs: tuple[str, str]) -> None:
    """Each pair is two options that say the same thing."""
    defaults = {name: _SCOLA[name].default for name in ("directory", "tilefile", "slurmfile", "placeholder")}
    for pair in pairs:
        if all(given[name] != defaults[name] if name in defaults else given[name] for name in pair):
            flags = (_SCOLA[name].flags[0] if name in _SCOLA and _SCOLA[name].flags else option(name) for name in pair)
            raise InputError(f"{' and '.join(flags)} say the same thing; give only one of them")
