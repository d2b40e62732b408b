"""Tell from this node's mount tables which file system a path is on, and whether one is missing there."""

import os
import re
from typing import Set

FSTAB, MOUNTED = "/etc/fstab", "/proc/self/mounts"


def _points(table: str) -> Set[str]:
    try:
        with open(table, "rb") as file:
            rows = [line.split() for line in file if not line.lstrip().startswith(b"#")]
    except OSError:
        return set()
    points = (re.sub(rb"\\([0-3][0-7]{2})", lambda code: bytes([int(code[1], 8)]), row[1]) for row in rows if row[1:])
    return {os.fsdecode(point) for point in points if point.startswith(b"/")}


def _nearest(path: str, points: Set[str]) -> str:
    path = os.path.realpath(path)
    while path != "/" and path not in points:
        path = os.path.dirname(path)
    return path


def is_on_system_disk(path: str) -> bool:
    return _nearest(path, _points(MOUNTED)) == "/"


def missing_mount(path: str) -> str:
    """The mount point that fstab gives for the path, if nothing is mounted there."""
    mounted = _points(MOUNTED)
    bare = set(map(os.path.realpath, _points(FSTAB) - mounted)) - mounted - {"/"}
    point = _nearest(path, mounted | bare)
    return point if mounted and point in bare else ""
