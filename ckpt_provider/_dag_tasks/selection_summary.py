"""Tell the overview page of every configured folder, also of those that get no tasks in this DAG run."""

import posixpath
import time
from collections.abc import Mapping, Sequence

from ckpt_provider._engine.checkpoints.config_file import RunConfig
from ckpt_provider._engine.checkpoints.configured_folders import Folder
from ckpt_provider._engine.summaries import ListedFolder, ListedRun, Selection


def summarize(
    runs: Mapping[str, RunConfig], names: Sequence[str], found: Sequence[Folder], selected: Sequence[Folder]
) -> Selection:
    """
    :param names: The training runs that were looked up.
    :param found: All of their folders. Those that are not ``selected`` are idle.
    """
    busy, listed = {each.label for each in selected}, {}
    for name in names:
        own = [each for each in found if each.run == name]
        base = posixpath.commonprefix([each.path for each in own])
        folders = [
            ListedFolder(match=e.match, path=e.path.removeprefix(base), idle=e.label not in busy, error=e.error)
            for e in own
        ]
        run = runs[name]
        listed[name] = ListedRun(conn_id=run.ssh_conn_id or "", pattern=run.path, base=base, folders=folders)
    is_whole = runs.keys() <= listed.keys()
    return Selection(
        kind="selection" if is_whole else "partial selection",
        path="",
        at=time.time(),
        configured=list(runs),
        runs=listed,
    )
