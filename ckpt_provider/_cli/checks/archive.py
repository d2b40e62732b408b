"""Whether a folder can serve as an archive."""

import posixpath
from collections.abc import Sequence

from ckpt_provider._cli.checks import folders
from ckpt_provider._cli.checks.finding import Finding, State, failed
from ckpt_provider._engine.agent import api
from ckpt_provider._engine.checkpoints.archive_root import ArchiveRoot
from ckpt_provider._engine.checkpoints.catalog import Catalog
from ckpt_provider._engine.checkpoints.layouts.spec import LayoutChoice
from ckpt_provider._engine.checkpoints.run_folder import RunFolder
from ckpt_provider._engine.transport.host import Host
from ckpt_provider.errors import CkptError


async def check(host: Host, root: str, runs: Sequence[str]) -> Finding:
    """:param runs: The folders whose checkpoints would be copied there."""
    try:
        found = [await _archive_of(host, root, run) for run in runs] or [
            await ArchiveRoot.find(host, root, "", Catalog())
        ]
    except CkptError as error:
        return failed("Archive", error, "Name a folder outside the training run, within --allowed-paths if you set it.")
    if fault := next((each.fault for each in found if each.fault), ""):
        return failed("Archive", fault, "Mount its file system, or correct the path.")
    root = found[0].location
    written_to = root if await host.one(api.exists, path=root) else posixpath.dirname(root)
    finding = await folders.check(host, written_to, {}, name="Archive", needs_links=False)
    if finding.state is State.OK and (warning := next((each.warning for each in found if each.warning), "")):
        return Finding("Archive", State.WARNING, warning, "Choose a folder on another file system, or S3.")
    return finding


async def _archive_of(host: Host, root: str, run: str) -> ArchiveRoot:
    folder = await RunFolder.open(host, run, LayoutChoice())
    await folder.store.refresh()
    return await ArchiveRoot.find(host, root, folder.root, folder.catalog)
