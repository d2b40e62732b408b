"""Make a restored checkpoint the same as the one that was copied."""

import contextlib
import os
from typing import Dict, List

from ckpt_provider._engine.agent import files


def empty_folders(root: str, members: List[str]) -> List[str]:
    """The members' empty folders, relative to ``root``. S3 has no folders, so the manifest must list them."""
    walks = (os.walk(os.path.join(root, member)) for member in members)
    return sorted(os.path.relpath(top, root) for walk in walks for top, folders, names in walk if not folders + names)


def restore_metadata(root: str, manifest: Dict[str, List[int]], folders: List[str]) -> None:
    """Give restored files the times and modes that they had, and make the empty files and folders."""
    for folder in folders:
        files.make_folder(os.path.join(root, folder))
    for name, (size, modified, _, mode) in manifest.items():
        path = os.path.join(root, name)
        if not size and not os.path.lexists(path):
            files.write(path, "")
        with contextlib.suppress(FileNotFoundError):
            if mode:
                os.chmod(path, mode)
            os.utime(path, ns=(modified, modified))


def link_missing_files(source: str, root: str, members: List[str]) -> None:
    """Hard-link the files of ``source`` into a checkpoint that has lost them. No existing file is replaced."""
    tops = [os.path.join(root, member) for member in members]
    dates = {top: os.stat(top) for top in tops if os.path.isdir(top)}
    for folder, _, names in os.walk(source):
        target = os.path.join(root, os.path.relpath(folder, source))
        files.make_folder(target)
        for name in names:
            with contextlib.suppress(FileExistsError):
                files.link(os.path.join(folder, name), os.path.join(target, name))
    for top, facts in dates.items():  # trainers rotate by a folder's mtime
        with contextlib.suppress(PermissionError):  # only its owner may set that
            os.utime(top, ns=(facts.st_atime_ns, facts.st_mtime_ns))
