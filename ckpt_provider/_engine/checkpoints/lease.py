"""
The deletion lease, which lets one collection at a time delete in a training run's folder.

Its holder records it in the catalog, and touches a file as a heartbeat. Once the heartbeat stops, anyone may close the
lease. The holder of a closed lease cannot move anything more to the trash, so closing too early never loses data.
"""

import asyncio
import contextlib
import secrets
import time
from collections.abc import AsyncIterator, Collection

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.checkpoints.catalog import Catalog, DeletionLease
from ckpt_provider._engine.checkpoints.run_folder import RunFolder
from ckpt_provider._engine.state.store import ConflictError
from ckpt_provider._engine.transport.host import op
from ckpt_provider.errors import CkptError, OutageError

SILENT_SECONDS = 20
_HEARTBEAT_SECONDS = 3
_GRACE_SECONDS = 45


async def wait_out(folder: RunFolder, names: Collection[str] | None = None, errors: list[str] | None = None) -> None:
    """Wait for a lease on any of ``names`` (by default, any lease) to end, and raise so that the caller scans again."""
    lease = folder.catalog.lease
    if not lease or (names is not None and set(names).isdisjoint(lease.names)):
        return
    deadline = time.monotonic() + _GRACE_SECONDS
    while True:
        ages = await folder.host.one(api.heartbeat_ages, folder=f"{folder.state}/alive", own="clock")
        if ages.get(lease.id, float("inf")) > SILENT_SECONDS:
            break
        if time.monotonic() > deadline:
            raise OutageError(f"{lease.holder} is deleting in {folder.root}")
        await asyncio.sleep(0.25)
    faults = await _close(folder, lease.id)
    if errors is not None:
        errors += faults
    raise ConflictError(f"{lease.holder} has been deleting in {folder.root}")


@contextlib.asynccontextmanager
async def holding(folder: RunFolder, holder: str, names: list[str], errors: list[str]) -> AsyncIterator[str]:
    """Hold the lease on ``names``, so that nobody pins them or starts a job on them. Closing it adds to ``errors``."""
    lease = DeletionLease(id=secrets.token_hex(6), holder=holder, names=names)
    await _take(folder, lease)
    heartbeat = asyncio.create_task(_beat(folder, lease.id))
    try:
        yield lease.id
    except Exception:
        heartbeat.cancel()
        with contextlib.suppress(CkptError):  # the next collector closes it
            await _close(folder, lease.id)
        raise
    finally:
        heartbeat.cancel()
    errors += await _close(folder, lease.id)


async def _take(folder: RunFolder, lease: DeletionLease) -> None:
    opening = (
        op(api.make_folder, path=f"{folder.state}/trash/{lease.id}"),
        op(api.write, path=f"{folder.state}/alive/{lease.id}", text=""),
    )

    def claim(catalog: Catalog) -> None:
        if not catalog.lease or catalog.lease.id == lease.id:
            catalog.lease = lease
            for name in lease.names:  # a collection with other rules may have noted them as wanted
                catalog.wanted.pop(name, None)

    await folder.change(claim, *opening)
    if folder.catalog.lease != lease:
        await folder.host.one(api.close_lease, root=folder.root, state=folder.state, lease_id=lease.id)
        raise ConflictError(f"another collector is deleting in {folder.root}")


async def _beat(folder: RunFolder, lease_id: str) -> None:
    while True:
        await asyncio.sleep(_HEARTBEAT_SECONDS)
        with contextlib.suppress(CkptError):
            await folder.host.one(api.touch, path=f"{folder.state}/alive/{lease_id}")


async def _close(folder: RunFolder, lease_id: str) -> list[str]:
    def release(catalog: Catalog) -> None:
        if catalog.lease and catalog.lease.id == lease_id:
            catalog.lease = None

    errors: list[str] = await folder.host.one(api.close_lease, root=folder.root, state=folder.state, lease_id=lease_id)
    await folder.change(release)
    return errors
