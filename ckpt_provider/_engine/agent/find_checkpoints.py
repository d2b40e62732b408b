"""Search the file system for training runs' folders, for stray checkpoints, and for eval results that have moved."""

import fnmatch
import itertools
import os
import re
from typing import TYPE_CHECKING, List

if TYPE_CHECKING:
    from ckpt_provider._engine.agent.replies import FoundFiles

_DEPTH = 6
_MOST_IN_A_FOLDER = 5000  # a data set must not use up the search
_MOST_ENTRIES = 100000
_MOST_FOUND = 50
_SKIPPED = re.compile(r"\..*|lost\+found|site-packages|node_modules|__pycache__")


def find_files(root: str, pattern: str, skip: List[str]) -> "FoundFiles":
    """
    Files whose path below ``root`` matches, the nearest first and one for each folder. Links to folders are followed.

    Folders that are too deep to enter are matched too, with a slash at the end of their name.

    :param skip: Paths to leave out, which may be relative to ``root``.
    """
    is_wanted = re.compile(pattern, re.IGNORECASE).search
    seen = {os.path.realpath(os.path.join(root, os.path.expanduser(path))) for path in skip} | {root}
    found: List[str] = []
    unreadable: List[str] = []
    folders, left, cut_short = [("", root)], _MOST_ENTRIES, False
    for folder, real in folders:  # it grows as we go
        if left <= 0 or len(found) >= _MOST_FOUND:
            cut_short = True
            break
        try:
            with os.scandir(real) as listing:
                entries = list(itertools.islice(listing, _MOST_IN_A_FOLDER))
        except FileNotFoundError:
            continue
        except OSError as error:
            unreadable.append("{} ({})".format(folder, error.strerror))
            continue
        left -= len(entries)
        cut_short = cut_short or len(entries) == _MOST_IN_A_FOLDER
        names = []
        for entry in sorted(entries, key=lambda entry: (entry.is_symlink(), entry.name)):
            is_link = entry.is_symlink()
            target = os.path.realpath(entry.path) if is_link else entry.path
            if _SKIPPED.fullmatch(entry.name) or target in seen or root.startswith(target.rstrip("/") + "/"):
                continue
            if not (os.path.isdir(target) if is_link else entry.is_dir()):
                names.append(folder + entry.name)
            elif folder.count("/") >= _DEPTH:
                names.append(folder + entry.name + "/")
            else:
                seen.add(target)
                folders.append((folder + entry.name + "/", target))
        found.extend(itertools.islice(filter(is_wanted, reversed(names)), 1))
    return {"found": found, "unreadable": unreadable, "cut_short": cut_short}


def find_folders(pattern: str) -> List[str]:
    """The folders that a glob names, after ``~`` is expanded. Unlike ``glob``, it reports what it cannot read."""
    found = ["/"]
    for part in filter(None, os.path.join(os.path.expanduser("~"), os.path.expanduser(pattern)).split("/")):
        paths = [os.path.join(folder, name) for folder in found for name in _names_for(part, folder)]
        found = sorted(filter(os.path.isdir, paths))
    return found


def _names_for(part: str, folder: str) -> List[str]:
    """The names that one part of a glob stands for. Brackets are literal if a folder of exactly that name exists."""
    if re.search(r"[*?]", part) or ("[" in part and not os.path.isdir(os.path.join(folder, part))):
        return [name for name in os.listdir(folder) if name[0] != "." and fnmatch.fnmatchcase(name, part)]
    return [part]


def find_moved_results(paths: List[str], root: str) -> List[str]:
    """
    Find each eval's folder of results after the training run was moved: below ``root``, in place, or above ``root``.

    The last two parts of its path, which name the eval and the save, identify it. One that is not found keeps its path.
    """
    above = [root.rsplit("/", count)[0] for count in range(1, root.count("/") + 1)]

    def find(path: str) -> str:
        ends = [path.split("/", count)[-1] for count in range(1, path.count("/") - 1)]
        places = [*(root + "/" + end for end in ends), path, *(top + "/" + end for top in above for end in ends)]
        return next(filter(os.path.isdir, places), path)

    return list(map(find, paths))
