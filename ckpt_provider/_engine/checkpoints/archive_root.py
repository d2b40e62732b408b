"""The archive that a user names for a training run, and whether a folder can serve as one."""

from dataclasses import dataclass
from typing import Self

from pydantic import model_validator

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.checkpoints.catalog import Catalog
from ckpt_provider._engine.config.arguments import Arguments
from ckpt_provider._engine.config.spelling import argument
from ckpt_provider._engine.storage.archive import is_s3
from ckpt_provider._engine.storage.fields import Location, S3Uri
from ckpt_provider._engine.storage.folder_archive import why_unmounted
from ckpt_provider._engine.transport.host import Host
from ckpt_provider.errors import InputError


class ArchiveChoice(Arguments):
    """``s3_root`` is another name for an ``archive_root`` in S3. The engine reads only the latter."""

    archive_root: Location = ""
    s3_root: S3Uri | None = None

    @model_validator(mode="after")
    def _merge_roots(self) -> Self:
        if self.s3_root and self.archive_root not in ("", self.s3_root):
            raise ValueError(f"give either {argument('archive_root')} or {argument('s3_root')}")
        self.archive_root = self.s3_root or self.archive_root
        if getattr(self, "archive_every", None) and not self.archive_root:
            raise ValueError(f"{argument('archive_every')} needs {argument('archive_root')}")
        return self


def needs_copy(step: int | None, archive_every: int | None) -> bool:
    return (step or 0) % (archive_every or 1) == 0


@dataclass(frozen=True)
class ArchiveRoot:
    location: str = ""
    """As the catalog records it. Links in a path stay, since sites move the folders behind them."""
    fault: str = ""
    """Why it cannot be used now."""
    warning: str = ""

    @classmethod
    async def find(cls, host: Host, given: str, run: str, catalog: Catalog) -> Self:
        """:param run: The training run's folder, or empty if that is not known. An archive in there is refused."""
        if not given or is_s3(given):
            return cls(given)
        real = await host.resolve("the archive", given, None)
        root = real if given.startswith("~") else given
        status = await host.one(api.archive_status, root=real, run=run)
        if status["is_in_run"]:
            raise InputError(f"the archive {root} is inside {run}, and would be lost with it; choose another folder")
        is_suspect = status["fault"] or status["missing_mount"] or catalog.has_copied_to(root)
        if is_suspect and (fault := why_unmounted(root, status)):
            return cls(root, fault)
        if status["is_empty"] and status["is_alone_on_system_disk"]:
            return cls(
                root,
                f"the archive {root} would be on the login node's own system disk. Is its file system mounted? "
                f"If you mean that disk, make the folder {root}/.ckpt",
            )
        warning = f"The archive {root} is on the same file system as {run}, so one failure or purge may take both"
        return cls(root, warning=warning if status["is_on_same_device"] else "")
