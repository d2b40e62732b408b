"""One collection: plan, and if asked to, take the lease, check again, and delete."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.agent.replies import PurgeResult
from ckpt_provider._engine.checkpoints import eval_archive, replicas
from ckpt_provider._engine.checkpoints.catalog import CheckpointJob
from ckpt_provider._engine.checkpoints.jobs.dispatcher import LINES, JobDispatcher
from ckpt_provider._engine.checkpoints.managed_folder import ManagedFolder
from ckpt_provider._engine.checkpoints.retention import lease, report, rotation, rules
from ckpt_provider._engine.checkpoints.retention.config import RetentionRequest
from ckpt_provider._engine.checkpoints.retention.rules import Decision, Verdict
from ckpt_provider._engine.checkpoints.retention.warnings import about_settings, about_state
from ckpt_provider._engine.config.spelling import argument
from ckpt_provider._engine.operation import Log, Operation, ResumeState, TaskAttempt
from ckpt_provider._engine.state.store import retry_on_conflict
from ckpt_provider._engine.storage.checksum_cache import ChecksumCache
from ckpt_provider._engine.storage.s3_client import Clients
from ckpt_provider._engine.storage.verify import Verification, Verifier
from ckpt_provider._engine.transport.host import DiskFullError, op
from ckpt_provider._engine.transport.session import AgentCall
from ckpt_provider.errors import CkptError, InputError, OutageError, SetupError

_PURGE_SECONDS = 120


class RetentionState(ResumeState):
    caller: TaskAttempt
    freed: int = 0


class RetentionRun(Operation[Clients, RetentionState]):
    state_type = RetentionState

    def __init__(self, host: Clients, memory: RetentionState, log: Log) -> None:
        super().__init__(host, memory, log)
        self._proofs: dict[str, Verification] = {}
        self._deleted: list[str] = []
        self._errors: list[str] = []
        self._history = ""
        self._made_room = False
        self._archive: dict[tuple[str, str], list[CheckpointJob]] = {}
        self._folder: ManagedFolder | None = None

    async def step(self, request: RetentionRequest) -> dict[str, Any]:
        """Returns the report, whose ``errors`` the caller must not hide."""
        folder = await ManagedFolder.open(self.host.cluster, request.path, request.layout, request.require_markers)
        self._folder, self.memory.under_way = folder, True
        try:
            decisions = await retry_on_conflict(lambda: self._collect(folder, request))
        except DiskFullError as error:  # which is when a collection is needed most
            if not request.delete:
                raise
            self.log.warning("Making room, and beginning again: %s", error)
            self._made_room = True
            await folder.host.call(lease.spend_reserve(folder))
            await self._purge(folder)
            decisions = await retry_on_conflict(lambda: self._collect(folder, request))
        if request.delete and not folder.catalog_lost and (self._deleted or folder.trash or folder.purging):
            await self._purge(folder)
        if request.delete and folder.snapshot.checkpoints:
            await folder.host.call(lease.keep_reserve(folder), folder.keep_inspections())
        snapshot, notes, warnings = folder.snapshot, report.notes(folder), report.warnings(folder, decisions, request)
        warnings |= about_state(folder) | about_settings(folder, request, self._archive)
        if self._made_room:  # perhaps a quota, which the disk's figures do not show
            warnings.setdefault(
                "bytes", f"The disk of {snapshot.root} has run full, and the reserve was spent to collect"
            )
        result = {
            "path": snapshot.root,
            "layout": snapshot.layout.name if snapshot.layout else None,
            "at": snapshot.now,
            "delete": request.delete,
            "checkpoints": report.rows(folder, decisions, self._unproven(), self._archive),
            "deleted": self._deleted,
            "bytes_freed": self.memory.freed,
            **report.room(folder, decisions, request),
            "metric": request.keep_best.model_dump() if request.keep_best else None,
            "unrecognised": snapshot.unrecognised,
            "trash": [{key: item[key] for key in ("name", "step", "size", "deleted")} for item in folder.trash],
            "disk": snapshot.disk,
            "history": report.history(self._history),
            "notes": notes,
            "warnings": warnings,
            "errors": self._errors,
        }
        for line in report.lines(result):
            self.log.info("%s", line)
        for line in dict.fromkeys((*notes, *warnings.values())):
            self.log.warning("%s", line)
        return result

    async def watch(self) -> bool:
        await self.host.cluster.call()
        return True

    async def cancel(self) -> None:
        """The next collection closes a sweep that was cut short."""

    async def unsent_warnings(self, warnings: dict[str, str], every: float) -> list[str]:
        """The warnings that have not been sent lately. They count as sent from now on."""
        folder = self._folder
        assert folder
        now, warned = folder.host.now, folder.catalog.warned
        topics = [topic for topic in warnings if now - warned.get(topic, 0) >= every]
        try:  # with no topic too: a plan stores here which checkpoints it wants
            await folder.store.refresh()
            await folder.ensure_catalog()
            await folder.change(lambda catalog: catalog.warned.update(dict.fromkeys(topics, now)))
        except CkptError as error:  # a full disk is just what must be told
            self.log.warning("Could not store what was warned of, so it may be sent again: %s", error)
        return [warnings[topic] for topic in topics]

    def _unproven(self) -> dict[str, str]:
        return {name: proof.reason for name, proof in self._proofs.items()}

    def _decide(
        self, folder: ManagedFolder, request: RetentionRequest, leased: set[str] | None = None
    ) -> list[Decision]:
        snapshot = folder.snapshot
        if folder.catalog_lost:
            snapshot = dataclasses.replace(snapshot, pointer_errors=[*snapshot.pointer_errors, "the catalog was lost"])
        return rules.decide(snapshot, folder.catalog, request, self._unproven(), paused=folder.paused, leased=leased)

    async def _collect(self, folder: ManagedFolder, request: RetentionRequest) -> list[Decision]:
        keep = [] if self._made_room else [folder.keep_inspections()]  # that room is for the catalog
        self._history, *_ = await folder.scan(self._read_history(folder), *keep)
        layout = folder.snapshot.layout
        if request.trust_upload_marker and layout and not layout.upload_marker:
            raise InputError(
                f"the {layout.name} layout has no upload marker to trust; name yours in {argument('require_markers')}"
            )
        if request.delete:
            await lease.wait_out(folder, errors=self._errors)
        await self._end_leases(folder)
        rotation.compare(folder.snapshot, folder.catalog, request, folder.host.now)
        if request.delete and (folder.snapshot.checkpoints or folder.store.revision):
            await self._store_what_was_seen(folder)
        self._proofs = {}
        decisions = self._decide(folder, request)
        if await self._prove(folder, request, [each for each in decisions if each.needs_proof], afresh=False):
            decisions = self._decide(folder, request)
            if request.delete and request.s3_root:
                await replicas.note_what_is_gone(folder, self._proofs, request.s3_root)
                await folder.store.commit()
        to_delete = [each.checkpoint.name for each in decisions if each.verdict is Verdict.DELETE]
        if not (request.delete and to_delete):
            return decisions
        async with lease.holding(folder, self.memory.caller.name, to_delete, self._errors) as lease_id:
            await folder.scan(afresh=[name for each in decisions if each.relied_on for name in each.checkpoint.members])
            decisions = await self._check_again(folder, request, set(to_delete))
            await self._move_to_trash(folder, request, lease_id, decisions)
        return decisions

    async def _end_leases(self, folder: ManagedFolder) -> None:
        for line in LINES:
            try:
                await JobDispatcher(folder, line, self.memory.caller, self.log).settle()
            except (OutageError, SetupError) as error:
                self.log.warning("The leases of %s stand, since their jobs cannot be asked about: %s", line, error)

    async def _store_what_was_seen(self, folder: ManagedFolder) -> None:
        snapshot = folder.snapshot
        if not snapshot.pointer_errors:
            folder.catalog.pointed |= {
                name: snapshot.pointer_targets[name]
                for name in snapshot.pointer_texts
                if name in snapshot.pointer_targets
            }
        await folder.ensure_catalog()
        await folder.tidy()

    async def _prove(
        self, folder: ManagedFolder, request: RetentionRequest, decisions: Sequence[Decision], *, afresh: bool
    ) -> bool:
        if not (request.s3_root and decisions):
            return False
        subjects = [replicas.subject(folder, each.checkpoint, request.s3_root) for each in decisions]
        verifier = Verifier(self.host, folder.root, folder.state, request, self.log)
        self._proofs |= await verifier.verify(subjects, afresh=afresh, act=not afresh)
        return True

    async def _check_again(self, folder: ManagedFolder, request: RetentionRequest, leased: set[str]) -> list[Decision]:
        self._proofs = {name: proof for name, proof in self._proofs.items() if name not in leased}
        again = [each for each in self._decide(folder, request) if each.needs_proof and each.checkpoint.name in leased]
        await self._prove(folder, request, again, afresh=True)
        return self._decide(folder, request, leased)

    async def _move_to_trash(
        self, folder: ManagedFolder, request: RetentionRequest, lease_id: str, decisions: Sequence[Decision]
    ) -> None:
        snapshot, to_delete = folder.snapshot, rules.deletion_order(decisions)
        await retry_on_conflict(lambda: self._remember(folder, request, to_delete))
        items = [
            {
                "members": each.checkpoint.members,
                "link_targets": sorted(each.checkpoint.link_targets),
                "entry": {
                    "name": each.checkpoint.name,
                    "step": each.checkpoint.step,
                    "size": each.checkpoint.size,
                    "allocated": each.checkpoint.allocated,
                    "saved": each.checkpoint.saved,
                    "save": each.checkpoint.save,
                    "reasons": each.reasons,
                    "by": self.memory.caller.name,
                    "undo_seconds": request.undo_window,
                },
            }
            for each in to_delete
        ]
        outcome = await folder.host.one(
            api.move_to_trash,
            root=folder.root,
            state=folder.state,
            lease_id=lease_id,
            items=items,
            pointers=snapshot.pointer_texts,
        )
        try_again = outcome["no_room"] and not self._made_room
        self._errors += [] if try_again else outcome["errors"]
        gone = [each.checkpoint for each in to_delete if each.checkpoint.name not in outcome["spared"]]
        self._deleted += [each.name for each in gone]
        for each in to_delete:
            each.blocks += filter(None, [outcome["spared"].get(each.checkpoint.name)])
        self._archive |= folder.catalog.jobs_by_save()
        await retry_on_conflict(lambda: self._forget(folder, {(each.name, each.save) for each in gone}))
        if request.s3_root:
            members = (member for each in gone for member in each.members)
            await folder.host.call(
                *(each for member in members for each in ChecksumCache.of(folder.state, member).remove())
            )
        if try_again:
            raise DiskFullError(outcome["no_room"])

    @staticmethod
    async def _forget(folder: ManagedFolder, deleted: set[eval_archive.Save]) -> None:
        await folder.store.refresh()
        await folder.store.commit(*eval_archive.archive(folder, deleted))

    async def _remember(self, folder: ManagedFolder, request: RetentionRequest, to_delete: Sequence[Decision]) -> None:
        """Store where the copies are, before anything goes."""
        await folder.store.refresh()
        await replicas.load_archived(folder, [(each.checkpoint.name, each.checkpoint.save) for each in to_delete])
        if request.s3_root:
            proven = [(e.checkpoint, self._proofs[e.checkpoint.name]) for e in to_delete if e.checkpoint.complete]
            await folder.store.commit(*await replicas.record(folder, proven, request.s3_root))

    async def _purge(self, folder: ManagedFolder) -> None:
        outcome: PurgeResult = {"more": True, "freed": 0, "errors": []}
        while outcome["more"]:
            outcome = await folder.host.one(api.purge, state=folder.state, seconds=_PURGE_SECONDS)
            self.memory.freed += outcome["freed"]
        self._errors += outcome["errors"][:100]
        trashed, self._history = await folder.host.call(
            op(api.list_trash, state=folder.state), self._read_history(folder)
        )
        folder.trash = trashed["items"]
        if trashed["purging"] and not (self._errors or folder.paused):
            self.log.warning("Some deleted files are still open or being purged; the next run finishes that")

    @staticmethod
    def _read_history(folder: ManagedFolder) -> AgentCall[Any]:
        return op(api.tail, path=f"{folder.state}/audit.jsonl", limit=report.HISTORY_BYTES)
