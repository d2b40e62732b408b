"""Where a campaign's outputs and its ledger are."""

from ckpt_provider._engine.shell.host import Host
from ckpt_provider._engine.store import STATE_FOLDER
from ckpt_provider._engine.tiles.pattern import TilePattern
from ckpt_provider._engine.work import digest
from ckpt_provider.errors import InputError


async def locate(host: Host, tile_output: str, workdir: str) -> tuple[str, str]:
    """The resolved ``tile_output``, which is the campaign's identity, and the campaign's folder."""
    folder, name = TilePattern.parse(tile_output, "tile_output").split_folder()
    folder = await host.resolve("the output folder", folder, "folder", workdir)
    if "\\" in folder or "{tile" in folder or "/../" in f"/{name}/":
        raise InputError(f"tile_output cannot lie in {folder}/{name}: no backslash, and no .. after {{tile}}")
    output = str(name.inside(folder))
    return output, f"{folder.rstrip('/')}/{STATE_FOLDER}/tiles/{digest(output)}"
