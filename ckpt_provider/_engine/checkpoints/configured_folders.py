"""Find the folders of the configured training runs on their clusters."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable

from pydantic import BaseModel

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.checkpoints.config_file import RunConfig
from ckpt_provider._engine.operation import Log
from ckpt_provider._engine.transport.host import Host
from ckpt_provider.errors import CkptError, InputError

HostOf = Callable[[str | None], Awaitable[Host]]
"""Gives the host of an ``ssh_conn_id``."""


class Folder(BaseModel):
    """One folder of a training run. A training run whose path is a glob may have many."""

    run: str
    match: str = ""
    """What the glob's wildcards stand for."""
    path: str = ""
    error: str = ""
    """Why the folder cannot be used. It fails this folder's tasks, and no others."""

    @property
    def label(self) -> str:
        return f"{self.run}/{self.match}".rstrip("/")


async def find(runs: list[RunConfig], host_of: HostOf, log: Log) -> list[Folder]:
    """Folders that turn out to be the same one, through links, all get an error."""
    by_run = await asyncio.gather(*(_folders_of(run, host_of, log) for run in runs))
    by_place = defaultdict(list)
    for run, folders in zip(runs, by_run, strict=True):
        for folder in folders:
            by_place[run.ssh_conn_id or "", folder.path].append(folder)
    for (_, path), same in by_place.items():
        for folder in same if path and len(same) > 1 else ():
            folder.error = f"{' and '.join(each.label for each in same)} overlap: both are {path}"
    return [folder for folders in by_run for folder in folders]


async def _folders_of(run: RunConfig, host_of: HostOf, log: Log) -> list[Folder]:
    try:
        host = await host_of(run.ssh_conn_id)
        paths = await host.one(api.find_folders, pattern=run.path) if run.is_glob else [run.path]
        if not paths:
            log.warning("No folder matches %s yet", run.path)
        folders = [Folder(run=run.name, match=run.match_of(path) if run.is_glob else "") for path in paths]
        for folder, path in zip(folders, paths, strict=True):
            try:
                folder.path = await host.resolve("the checkpoint folder", path, "folder")
            except InputError as error:
                folder.error = str(error)
        return folders
    except CkptError as error:
        return [Folder(run=run.name, error=str(error))]
