"""Run a command in a container image, through Apptainer or Pyxis. ``container.sh`` does it on the node. No I/O."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from ckpt_provider._engine.slurm.bash import assignments, path_in_job, shell_source
from ckpt_provider._engine.slurm.fields import ContainerTool

_FILE_TOOLS: dict[str, ContainerTool] = {"sif": "apptainer", "simg": "apptainer", "sqsh": "pyxis", "sqfs": "pyxis"}
_TOOL_NAMES = {"auto": "Apptainer or Pyxis", "apptainer": "Apptainer", "pyxis": "Pyxis"}


@dataclass(frozen=True)
class Container:
    image: str
    tool: ContainerTool = "auto"
    mounts: Sequence[str] = ()

    def launcher(self, shared: str, kept: str = "") -> list[str]:
        """
        The words that go before a command, to run it in the container.

        :param shared: Bash that expands to the names of variables. The container sees the folders that they name.
        :param kept: The same, for variables that win over the image's own. With any, the current folder is kept too.
        """
        tool, (for_apptainer, for_pyxis) = self.tool, self._spellings()
        if tool == "auto":
            tool = _FILE_TOOLS.get(self.image.rpartition(".")[2], tool)
        refusal = (
            f"ckpt: the image {self.image} needs {_TOOL_NAMES[tool]}, which this node lacks. "
            "If a module provides it, load that in the connection's setup"
        )
        settings = {
            "tool": tool,
            "apptainer_image": for_apptainer,
            "pyxis_image": for_pyxis,
            "refusal": shlex.quote(refusal),
            "mounts": f"({' '.join(map(_mount, self.mounts))})",
            "shared": f"({shared})",
            "kept": f"({kept})",
        }
        return ["/bin/bash", "-c", assignments(settings) + shell_source("slurm/container.sh"), "ckpt"]

    def _spellings(self) -> tuple[str, str]:
        """The image as each program takes it, in bash."""
        image = self.image
        if "://" in image and not image.startswith("docker://"):
            return shlex.quote(image), shlex.quote(image)
        if "://" not in image and (image.startswith(("/", ".", "~")) or image.rpartition(".")[2] in _FILE_TOOLS):
            return path_in_job(image), path_in_job(image)
        name = image.removeprefix("docker://").replace("#", "/")
        registry, slash, rest = name.partition("/")
        names_registry = slash and ("." in registry or ":" in registry or registry == "localhost")
        return shlex.quote(f"docker://{name}"), shlex.quote(f"{registry}#{rest}" if names_registry else name)


def split_mount(mount: str) -> tuple[str, str, str]:
    """The source, the target if it is another, and ``:ro`` if it is read-only."""
    paths = mount.removesuffix(":rw").removesuffix(":ro")
    source, colon, target = paths.partition(":")
    if not source or (colon and not target.startswith("/")) or ":" in target or "," in mount:
        raise ValueError(f"cannot read {mount!r}; write it like /data, /data:ro or /scratch/me/data:/data")
    return source, target, ":ro" if mount.endswith(":ro") else ""


def _mount(mount: str) -> str:
    source, target, flag = split_mount(mount)
    return f'"$(printf %s:%s {path_in_job(source)} {path_in_job(target or source)})"{flag}'
