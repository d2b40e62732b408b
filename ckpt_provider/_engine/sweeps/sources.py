"""Get a sweep's items from its arguments or from the cluster, and check their outputs against what is there."""

import posixpath
import re
from pathlib import PurePosixPath

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.config.spelling import argument
from ckpt_provider._engine.slurm.job_spec import JobSpec
from ckpt_provider._engine.sweeps import items, items_file
from ckpt_provider._engine.sweeps.item_list import ItemList
from ckpt_provider._engine.sweeps.item_pattern import folders_of, nested
from ckpt_provider._engine.sweeps.items import Items
from ckpt_provider._engine.sweeps.request import SweepRequest
from ckpt_provider._engine.threads import run_in_thread
from ckpt_provider._engine.transport.host import Host, op
from ckpt_provider.errors import InputError


async def named_items(host: Host, request: SweepRequest, job_spec: JobSpec, outputs: str) -> tuple[Items, list[str]]:
    """
    The items, and the name of each.

    :param outputs: The real path of the outputs' folder.
    """
    inputs: list[str] = []
    if request.items_glob:
        found, inputs = await _matches(host, request.items_glob, job_spec)
    elif request.items_file:
        path = await host.resolve(argument("items_file"), request.items_file, "file", job_spec.workdir)
        text = await host.one(api.read, path=path, limit=items_file.MAX_BYTES + 1)
        found = await run_in_thread(lambda: items_file.read(text or "", path, request.pattern.keys))
    else:
        found = await run_in_thread(lambda: _given(request))
    names = await run_in_thread(lambda: request.pattern.names(found))
    for path in sorted({posixpath.join(outputs, name) for name in names}.intersection(inputs)):
        raise InputError(
            f"{path} matches {argument('items_glob')}, and is also an item's output. Put the outputs in another "
            "folder, or give them another ending"
        )
    folders = sorted({folder for name in names for folder in folders_of(name)})
    if folders and (link := await host.one(api.first_link, folder=outputs, names=folders)):
        raise InputError(f"{posixpath.join(outputs, link)} is a link, which could lead an output out of {outputs}")
    return found, names


def _given(request: SweepRequest) -> Items:
    try:
        return items.from_list(request.items) if request.grid is None else items.from_grid(request.grid)
    except InputError as error:
        raise InputError(f"{argument('items' if request.grid is None else 'grid')}: {error}") from None


async def _matches(host: Host, glob: str, job_spec: JobSpec) -> tuple[Items, list[str]]:
    """The items of a glob, and their paths from the root."""
    what = argument("items_glob")
    fixed = re.split(r"[*?[]", glob, maxsplit=1)[0]
    start = fixed[: fixed.rfind("/") + 1]
    if ".." in (pattern := glob.removeprefix(start)).split("/"):
        raise InputError(f"{what} {glob} cannot have .. after a wildcard")
    folder = await host.resolve(f"the folder of {what}", start or ".", "folder", job_spec.workdir)
    matches = await host.one(api.matching_paths, folder=folder, pattern=pattern, limit=items.MAX_ITEMS + 1)
    if not matches:
        raise InputError(f"{what} {glob} matches nothing in {folder}")
    if start.startswith("~") or job_spec.cwd != job_spec.workdir:  # as written, the job would not find it
        start = folder
    paths = (PurePosixPath(start, match) for match in matches)
    found = Items(("path", "name", "stem"), [(str(path), path.name, path.stem) for path in paths])
    return found, [posixpath.join(folder, match) for match in matches]


async def refuse_nesting(host: Host, item_list: ItemList, latest: ItemList, outputs: str) -> None:
    """The folder that was made for an earlier item's output must not pass for a new item's output, nor hold one."""
    listed = {item_list.names[number] for number in item_list.listed}
    earlier = item_list.numbers.keys() - listed
    added = listed - {latest.names[number] for number in latest.listed}  # the others have passed this check
    pairs = dict([*nested(earlier, added), *nested(added, earlier)])
    exists = await host.call(*(op(api.exists, path=posixpath.join(outputs, outer)) for outer in pairs)) if pairs else []
    for (outer, inner), is_there in zip(pairs.items(), exists, strict=True):
        if is_there:
            raise InputError(
                f"the output {inner!r} lies inside {outer!r}, and one of them is that of an earlier run's item; "
                f"move {posixpath.join(outputs, outer)} away, or choose other names"
            )
