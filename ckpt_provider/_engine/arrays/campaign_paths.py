"""Where a campaign's outputs and its ledger are, also after their folder has moved."""

import posixpath
from typing import Literal

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.arrays.ledger import Ledger
from ckpt_provider._engine.arrays.tile_pattern import TilePattern
from ckpt_provider._engine.operation import digest
from ckpt_provider._engine.state.store import STATE_FOLDER
from ckpt_provider._engine.transport.host import Host
from ckpt_provider.errors import InputError


async def locate(
    host: Host, tile_output: str, workdir: str, kind: Literal["tiles", "sweeps"] = "tiles"
) -> tuple[str, str]:
    """
    The resolved ``tile_output``, and the campaign's folder.

    The folder is named after the outputs' first path. After a move, it is found as the one whose ledger has the same
    pattern for the outputs' names.
    """
    folder, name = TilePattern.parse(tile_output, "tile_output").split_folder()
    folder = await host.resolve("the output folder", folder, "folder", workdir)
    if "\\" in folder or "{tile" in folder or "/../" in f"/{name}/":
        if kind == "sweeps":
            raise InputError(f"item_output cannot lie in {folder}, whose path holds a backslash or {{tile")
        raise InputError(f"tile_output cannot lie in {folder}/{name}: no backslash, and no .. after {{tile}}")
    output, campaigns = str(name.inside(folder)), posixpath.join(folder, STATE_FOLDER, kind)
    own = campaign_id(output, f"{campaigns}/")
    others = await host.one(api.outputs_of_ledgers, parent=campaigns, unless=own)
    same = (each for each, theirs in others if theirs and _inside(folder, theirs) == output)
    return output, f"{campaigns}/{next(same, own)}"


def campaign_id(output: str, campaign: str) -> str:
    """A sweep's differs from that of tiles with the same pattern, or each would cancel the other's jobs as orphans."""
    return digest(output, "sweep") if posixpath.dirname(campaign).endswith("/sweeps") else digest(output)


def outputs_folder(campaign: str) -> str:
    return campaign.rpartition(f"/{STATE_FOLDER}/")[0] or "/"


def follow_move(ledger: Ledger, campaign: str) -> None:
    """Point a ledger's paths at where its folder is now: it may have been moved, or be mounted elsewhere here."""
    folder = outputs_folder(campaign)
    if ledger.sweep:
        ledger.sweep.folder = campaign
    if not ledger.output or (output := _inside(folder, ledger.output)) == ledger.output:
        return
    before = ledger.outputs_folder
    for failure in (failure for failures in ledger.failures.values() for failure in failures):
        if failure.log.startswith(f"{before}/"):
            failure.log = posixpath.join(folder, failure.log.removeprefix(f"{before}/"))
    ledger.output = output


def _inside(folder: str, output: str) -> str:
    return str(TilePattern.parse(output).split_folder()[1].inside(folder))
