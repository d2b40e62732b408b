"""Choose the kind of archive for a location."""

from functools import cached_property

from ckpt_provider._engine.storage.archive import Archive, is_s3
from ckpt_provider._engine.storage.folder_archive import FolderArchive
from ckpt_provider._engine.storage.s3_archive import S3Archive
from ckpt_provider._engine.storage.s3_client import Clients


class Archives:
    """Make one for each look at the archives: once S3 has failed, it is not asked again through the same one."""

    def __init__(self, clients: Clients, aws_conn_id: str | None) -> None:
        self._clients, self._aws_conn_id, self._folder = clients, aws_conn_id, FolderArchive(clients.cluster)

    def at(self, location: str) -> Archive:
        return self._s3 if is_s3(location) else self._folder

    @cached_property
    def _s3(self) -> S3Archive:
        return S3Archive(self._clients.s3(self._aws_conn_id))
