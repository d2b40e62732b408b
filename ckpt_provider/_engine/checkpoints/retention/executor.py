"""Carry out one collection: plan and, if asked to delete, take the lease, check again and delete."""

from collections.abc import Sequence
from typing import Any

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.checkpoints import eval_records, lease, replicas
from ckpt_provider._engine.checkpoints.archive_root import ArchiveRoot
from ckpt_provider._engine.checkpoints.idle import Look
from ckpt_provider._engine.checkpoints.job_kinds import POOLS, EvalJob
from ckpt_provider._engine.checkpoints.jobs.dispatcher import JobDispatcher
from ckpt_provider._engine.checkpoints.managed_folder import ManagedFolder
from ckpt_provider._engine.checkpoints.retention import next_look, report, rotation, rules, slimming, summary, warnings
from ckpt_provider._engine.checkpoints.retention.config import RetentionRequest
from ckpt_provider._engine.checkpoints.retention.copy_states import CopyStates
from ckpt_provider._engine.checkpoints.retention.decisions import Decision, Verdict, decide, deletion_order
from ckpt_provider._engine.checkpoints.snapshot.model import Checkpoint
from ckpt_provider._engine.config.spelling import argument
from ckpt_provider._engine.operation import Log, Operation, ResumeState, TaskAttempt
from ckpt_provider._engine.state.store import ConflictError, retry_on_conflict
from ckpt_provider._engine.storage.checksum_cache import ChecksumCache
from ckpt_provider._engine.storage.s3_client import Clients
from ckpt_provider._engine.storage.verification import Verification
from ckpt_provider._engine.storage.verify import Verifier
from ckpt_provider._engine.transport.host import DiskFullError, op
from ckpt_provider._engine.transport.session import AgentCall
from ckpt_provider.errors import CkptError, InputError, OutageError, SetupError

_PURGE_SECONDS = 120
_RESERVE_BYTES = 8 << 20
"""Disk space that we hold back, and give up when the disk is too full to write the catalog."""
_HISTORY_BYTES = 1 << 16
_HISTORY_EVENTS = 200


class RetentionState(ResumeState):
    caller: TaskAttempt
    freed: int = 0


class RetentionRun(Operation[Clients, RetentionState]):
    state_type = RetentionState
    subject = "folder"
    _folder: ManagedFolder
    _request: RetentionRequest
    _outcome: tuple[list[Decision], dict[str, str]]
    """The decisions, and the warnings by topic."""
    _copies: CopyStates

    def __init__(self, host: Clients, memory: RetentionState, log: Log) -> None:
        super().__init__(host, memory, log)
        self._verified: dict[str, Verification] = {}
        self._seen: dict[str, Verification] = {}
        """Also of the copies that were looked at only for the report. No decision may rest on these."""
        self._deleted: list[str] = []
        self._slimmed: dict[str, int] = {}
        """The bytes that this collection has dropped from each checkpoint."""
        self._errors: list[str] = []
        self._history = ""
        self._archive = ArchiveRoot()
        self._made_room = self._holds_last_copies = False
        self._archived_jobs: dict[eval_records.Save, list[EvalJob]] = {}
        """The jobs that this collection has moved out of the catalog. The report still shows them."""

    async def step(self, request: RetentionRequest) -> report.Report:
        """Returns the report, whose ``errors`` the caller must not hide."""
        folder = await ManagedFolder.open(self.host.cluster, request.path, request.layout, request.require_markers)
        self._folder, self._request, self.memory.under_way = folder, request, True
        try:
            decisions = await retry_on_conflict(self._collect)
        except DiskFullError as error:  # a full disk is when a collection is needed most
            if not request.delete:
                raise
            self.log.warning("Making room, and beginning again: %s", error)
            self._made_room = True
            await folder.host.call(op(api.reserve_space, state=folder.state, size=0))
            await self._purge()
            decisions = await retry_on_conflict(self._collect)
        if (
            request.delete
            and not folder.catalog_lost
            and (self._deleted or self._slimmed or folder.trash or folder.purging)
        ):
            await self._purge()
        if request.delete and folder.snapshot.checkpoints:
            reserve = op(api.reserve_space, state=folder.state, size=_RESERVE_BYTES)
            await folder.host.call(reserve, folder.keep_inspections())
        result = self._report(decisions)
        self._outcome = decisions, result["warnings"]
        self.summary = summary.of_report(result, folder.snapshot, folder.catalog)
        for line in report.lines(result):
            self.log.info("%s", line)
        for line in dict.fromkeys((*result["notes"], *result["warnings"].values())):
            self.log.warning("%s", line)
        return result

    def look(self) -> Look:
        """What the collection learnt of the folder."""
        decisions, found = self._outcome
        has_acted = bool(self._deleted or self._slimmed)
        folder, waits = self._folder, self._copies.waits(self._folder.snapshot.now)
        return next_look.after(
            folder, self._request, decisions, self._unproven(), found, has_acted=has_acted, waits_for_copies=waits
        )

    async def watch(self) -> bool:
        await self.host.cluster.call()
        return True

    async def cancel(self) -> None:
        """There is nothing to cancel: the next collection closes a lease that was left open."""

    async def unsent_warnings(self, by_topic: dict[str, str], every: float) -> list[str]:
        """The warnings that have not been sent in the last ``every`` seconds. They count as sent from now on."""
        folder, now = self._folder, self._folder.host.now
        topics = [topic for topic in by_topic if now - folder.catalog.warned.get(topic, 0) >= every]
        topics = [topic for topic in topics if topic != "copies" or self._copies.is_overdue(folder.snapshot.now)]
        try:  # even with no topic, since this is where a mere plan stores which checkpoints the rules want
            await folder.store.refresh()
            await folder.ensure_catalog()
            await folder.change(lambda catalog: catalog.warned.update(dict.fromkeys(topics, now)))
        except CkptError as error:  # the warning may be about the very disk that is full
            self.log.warning("Could not store what was warned of, so it may be sent again: %s", error)
        return [by_topic[topic] for topic in topics]

    def _report(self, decisions: Sequence[Decision]) -> report.Report:
        folder, request, snapshot = self._folder, self._request, self._folder.snapshot
        jobs = self._archived_jobs | folder.catalog.evals_by_save()
        found = warnings.by_topic(folder, decisions, request, jobs)
        if text := self._archive.fault and f"Keeping everything in {folder.root}: {self._archive.fault}":
            found["archive"] = text
        elif self._archive.warning:
            found["device"] = self._archive.warning
        if self._holds_last_copies:
            found["idle"] = (
                f"Keeping everything in {folder.root}: it is the archive of a training run, and may hold its last "
                f"copies. If you mean to delete those, remove the folder {folder.root}/.ckpt/archived-runs"
            )
        self._copies = self._copy_states(decisions, self._seen)
        if text := self._copies.warning(folder.root):
            found["copies"] = text
        if text := slimming.warning(folder.root, decisions):
            found["slim"] = text
        if self._made_room:  # the cause may be a quota, which the disk's figures do not show
            found.setdefault("bytes", f"The disk of {folder.root} has run full, and the reserve was spent to collect")
        to_delete = sum(each.checkpoint.allocated for each in decisions if each.verdict is Verdict.DELETE)
        to_delete += sum(self._slimmed.values()) + sum(size for each in decisions for size in each.drop.values())
        to_trash = to_delete if request.undo_window else 0
        expired = [item for item in folder.trash if folder.host.now >= item["deleted"] + item["undo_seconds"]]
        to_purge = 0 if self._blockers() else sum(item.get("allocated", item["size"]) for item in expired)
        return {
            "path": folder.root,
            "layout": snapshot.layout.name if snapshot.layout else None,
            "at": snapshot.now,
            "delete": request.delete,
            "archive_root": self._archive.location or None,
            "archive_every": request.archive_every,
            "checkpoints": report.rows(folder.catalog, decisions, self._copies.states, jobs),
            "deleted": self._deleted,
            "slimmed": list(self._slimmed),
            "bytes_freed": self.memory.freed,
            "bytes_to_free": to_delete - to_trash + to_purge,
            "bytes_to_trash": to_trash,
            "metric": request.keep_best.model_dump() if request.keep_best else None,
            "best": report.best(snapshot, jobs, request),
            "unrecognised": snapshot.unrecognised,
            "trash": list(map(report.trash_row, folder.trash)),
            "disk": snapshot.disk,
            "history": report.events(self._history)[-_HISTORY_EVENTS:],
            "notes": warnings.notes(folder),
            "warnings": found,
            "errors": self._errors,
        }

    def _policy(self) -> RetentionRequest:
        return self._request.model_copy(update={"archive_root": self._archive.location})  # as the catalog has it

    def _copy_states(self, decisions: Sequence[Decision], results: dict[str, Verification]) -> CopyStates:
        catalog, policy = self._folder.catalog, self._policy()
        best = policy.keep_best and rules.best(self._folder.snapshot, catalog.evals_by_save(), policy)
        return CopyStates(decisions, catalog, policy, best[0].name if best else None, results, self._archive.fault)

    def _unproven(self) -> dict[str, str]:
        return {name: verification.reason for name, verification in self._verified.items()}

    def _blockers(self) -> list[str]:
        causes = {"the catalog was lost": self._folder.catalog_lost, "the collection is paused": self._folder.paused}
        return [cause for cause, applies in causes.items() if applies]

    def _reasons_to_keep_all(self) -> list[str]:
        causes = {
            "the archive is missing or cannot be read": self._archive.fault,
            "this folder is an archive": self._holds_last_copies,
        }
        return [*self._blockers(), *(cause for cause, applies in causes.items() if applies)]

    def _decide(self, leased: set[str] | None = None) -> list[Decision]:
        snapshot, catalog = self._folder.snapshot, self._folder.catalog
        blockers, policy = self._reasons_to_keep_all(), self._policy()
        plan = decide(snapshot, catalog, policy, self._unproven(), blockers=blockers, leased=leased)
        slimming.plan(plan, snapshot, catalog, policy, self._verified, blockers=blockers, leased=leased)
        for each in plan:
            if (verification := self._verified.get(each.checkpoint.name)) and verification.remark:
                each.delete_reasons.append(verification.remark)
        return plan

    async def _collect(self) -> list[Decision]:
        folder, request = self._folder, self._request
        await self._observe()
        self._verified, self._seen = {}, {}
        decisions = self._decide()
        if self._archive.location and not self._archive.fault:
            unverified = [each for each in decisions if each.needs_proof]
            await self._verify(unverified, self._copy_states(decisions, {}).to_look_at(), afresh=False)
            decisions = self._decide() if unverified else decisions
            await self._store_what_was_seen()
        names = [each.checkpoint.name for each in decisions if each.verdict is Verdict.DELETE or each.drop]
        if not (request.delete and names):
            return decisions
        async with lease.holding(folder, self.memory.caller.name, names, self._errors) as lease_id:
            decisions = await self._check_again(decisions, names)
            await self._move_to_trash(lease_id, deletion_order(decisions), [each for each in decisions if each.drop])
        return decisions

    async def _observe(self) -> None:
        """Scan the folder, and bring the catalog up to date with it and with the jobs that have ended."""
        folder, request = self._folder, self._request
        keep = [] if self._made_room else [folder.keep_inspections()]  # the room that was made is for the catalog
        archived_here = op(api.archived_runs, root=folder.root)
        self._history, runs, *_ = await folder.scan(self._read_history(), archived_here, *keep)
        # A glob in a path may match an archive, whose copies are the last of all that its own run has deleted.
        self._holds_last_copies = bool(runs) and (not request.archive_root or (request.archive_every or 1) > 1)
        snapshot, layout = folder.snapshot, folder.snapshot.layout
        self._archive = await ArchiveRoot.find(folder.host, request.archive_root, folder.root, folder.catalog)
        if request.trust_upload_marker and layout and not layout.upload_marker:
            raise InputError(
                f"the {layout.name} layout has no upload marker to trust; name yours in {argument('require_markers')}"
            )
        if request.delete:
            await lease.wait_out(folder, errors=self._errors)
        await self._end_leases(folder)
        rotation.compare(snapshot, folder.catalog, request, folder.host.now)
        if request.delete and (snapshot.checkpoints or folder.store.revision):
            if not snapshot.pointer_errors:
                targets = snapshot.pointer_targets
                folder.catalog.pointed |= {name: targets[name] for name in snapshot.pointer_texts if name in targets}
            await folder.ensure_catalog()
            await JobDispatcher(folder, "evals", self.memory.caller, self.log).tidy()

    async def _end_leases(self, folder: ManagedFolder) -> None:
        for line in POOLS:
            try:
                await JobDispatcher(folder, line, self.memory.caller, self.log).poll()
            except (OutageError, SetupError) as error:
                self.log.warning("The leases of %s stand, since their jobs cannot be asked about: %s", line, error)

    async def _verify(self, decisions: Sequence[Decision], shown: Sequence[Checkpoint] = (), *, afresh: bool) -> None:
        folder, root = self._folder, self._archive.location
        items = [replicas.item_to_verify(folder, each.checkpoint, root) for each in decisions]
        items += [replicas.item_to_verify(folder, each, root, for_display=True) for each in shown]
        verifier = Verifier(self.host, folder.root, folder.state, self._request, self.log, must_last=True)
        self._seen |= await verifier.verify(items, afresh=afresh, act=not afresh)
        self._verified |= {each.checkpoint.name: self._seen[each.checkpoint.name] for each in decisions}

    async def _store_what_was_seen(self) -> None:
        """Even a plan stores that a copy is gone, or the catalog would go on calling it proven."""
        try:
            await replicas.store_changes(self._folder, self._seen, self._archive.location, self._request.proof)
        except CkptError as error:
            if self._request.delete or isinstance(error, ConflictError):
                raise
            self.log.warning("Could not store what was seen of the copies: %s", error)

    async def _check_again(self, plan: Sequence[Decision], names: list[str]) -> list[Decision]:
        """Under the lease, read the checkpoints that the plan relies on and verify the copies once more."""
        await self._folder.scan(afresh=[name for each in plan if each.relied_on for name in each.checkpoint.members])
        leased = set(names)
        self._verified = {name: each for name, each in self._verified.items() if name not in leased}
        await self._verify([e for e in self._decide() if e.needs_proof and e.checkpoint.name in leased], afresh=True)
        return self._decide(leased)

    async def _move_to_trash(self, lease_id: str, to_delete: Sequence[Decision], to_slim: Sequence[Decision]) -> None:
        folder = self._folder
        await retry_on_conflict(lambda: self._record_copies([*to_delete, *to_slim]))
        outcome = await folder.host.one(
            api.move_to_trash,
            root=folder.root,
            state=folder.state,
            lease_id=lease_id,
            items=[*map(self._trash_item, to_delete), *map(self._slim_item, to_slim)],
            pointers=folder.snapshot.pointer_texts,
        )
        try_again = outcome["no_room"] and not self._made_room
        self._errors += [] if try_again else outcome["errors"]
        gone = [each.checkpoint for each in to_delete if each.checkpoint.name not in outcome["spared"]]
        self._deleted += [each.name for each in gone]
        for each in to_delete:
            each.blocks += filter(None, [outcome["spared"].get(each.checkpoint.name)])
        for each in to_slim:
            self._note_slimming(each, outcome["spared"].get(each.checkpoint.name, ""))
        self._archived_jobs |= folder.catalog.evals_by_save()
        await retry_on_conflict(lambda: self._archive_jobs(gone))
        if self._archive.location:
            caches = (ChecksumCache.of(folder.state, member) for each in gone for member in each.members)
            await folder.host.call(*(call for cache in caches for call in cache.remove()))
        if try_again:
            raise DiskFullError(outcome["no_room"])

    def _note_slimming(self, decision: Decision, why_not: str) -> None:
        checkpoint, size = decision.checkpoint, sum(decision.drop.values())
        decision.drop, decision.slim_block = {}, why_not
        if not why_not:
            self._slimmed[checkpoint.name] = size
            checkpoint.size, checkpoint.dropped_bytes = checkpoint.size - size, checkpoint.dropped_bytes + size

    def _slim_item(self, decision: Decision) -> dict[str, Any]:
        result, layout, slim = (
            self._verified[decision.checkpoint.name],
            self._folder.snapshot.layout,
            self._request.slim,
        )
        assert layout
        assert slim
        item, size = self._trash_item(decision), sum(decision.drop.values())
        reasons = [f"dropped {', '.join(slim.drop)}", f"the full save is in {self._archive.location}"]
        item["entry"] |= {"size": size, "allocated": size, "reasons": reasons}
        drop: dict[str, dict[str, list[str]]] = {}
        for name in decision.drop:
            member, _, inner = name.partition("/")
            drop.setdefault(member, {})[inner] = [result.etags[name], result.digests.get(name, "")]
        weights = slimming.weights(decision.checkpoint, result, layout, decision.drop)
        kept = {member: [name.partition("/")[2] for name in names] for member, names in weights.items()}
        return item | {"drop": drop, "kept": kept, "globs": slim.drop}

    def _trash_item(self, decision: Decision) -> dict[str, Any]:
        checkpoint = decision.checkpoint
        entry = {key: getattr(checkpoint, key) for key in ("name", "step", "size", "allocated", "saved", "save")}
        entry |= {"reasons": decision.reasons, "by": self.memory.caller.name, "undo_seconds": self._request.undo_window}
        return {"members": checkpoint.members, "link_targets": sorted(checkpoint.link_targets), "entry": entry}

    async def _record_copies(self, decisions: Sequence[Decision]) -> None:
        """Store where the copies are, before anything goes."""
        folder, going = self._folder, [each.checkpoint for each in decisions]
        await folder.store.refresh()
        folder.catalog.has_slimmed |= any(each.drop for each in decisions)
        await replicas.load_moved_out(folder, [(each.name, each.save) for each in going])
        if root := self._archive.location:
            verified = ((each, self._verified.get(each.name)) for each in going if each.complete)
            proven = [(each, result) for each, result in verified if result and not result.reason]
            await folder.store.commit(*await replicas.record(folder, proven, root))

    async def _archive_jobs(self, deleted: Sequence[Checkpoint]) -> None:
        await self._folder.store.refresh()
        await self._folder.store.commit(*eval_records.move_out(self._folder, {(e.name, e.save) for e in deleted}))

    async def _purge(self) -> None:
        folder = self._folder
        while True:
            outcome = await folder.host.one(api.purge, state=folder.state, seconds=_PURGE_SECONDS)
            self.memory.freed += outcome["freed"]
            if not outcome["more"]:
                break
        self._errors += outcome["errors"][:100]
        trash, self._history = await folder.host.call(op(api.list_trash, state=folder.state), self._read_history())
        folder.trash = trash["items"]
        if folder.catalog.has_slimmed:
            in_trash = [member for item in folder.trash for member in item["members"]]
            await folder.host.one(api.prune_slim_records, root=folder.root, state=folder.state, in_trash=in_trash)
        if trash["purging"] and not (self._errors or folder.paused):
            self.log.warning("Some deleted files are still open or being purged; the next run finishes that")

    def _read_history(self) -> AgentCall[str]:
        return op(api.tail, path=f"{self._folder.state}/audit.jsonl", limit=_HISTORY_BYTES)
