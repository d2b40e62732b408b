"""Which tiles have an output file. ``template`` is a path with ``{tile}`` fields, for ``str.format``."""

import contextlib
import os
from typing import Dict, List, Set

_FEW = 64


def present(template: str, spans: List[List[int]]) -> List[List[int]]:
    """
    The tiles among ``spans`` whose output exists, as spans.

    Absence is only ever concluded from a listing, because NFS caches a failed ``stat``. A few tiles
    are tried by ``stat`` first, which spares listing a huge folder.
    """
    few = sum(high - low + 1 for low, high in spans) <= _FEW
    listed = None
    names: Set[str] = set()
    found: List[List[int]] = []
    for low, high in spans:
        for tile in range(low, high + 1):
            path = template.format(tile=tile)
            if not (few and os.path.lexists(path)):
                folder, _, name = path.rpartition("/")
                if folder != listed:
                    listed, names = folder, _names(folder or "/")
                if name not in names:
                    continue
            if found and found[-1][1] == tile - 1:
                found[-1][1] = tile
            else:
                found.append([tile, tile])
    return found


def _names(folder: str) -> Set[str]:
    try:
        return set(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return set()


def modified(template: str, tiles: List[int]) -> Dict[str, float]:
    times = {}
    for tile in tiles:
        with contextlib.suppress(FileNotFoundError):
            times[str(tile)] = os.stat(template.format(tile=tile)).st_mtime
    return times
