"""Compare local files with their objects. The sensor, retention's gate, uploads and restores all go through here."""

import asyncio
import fnmatch
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.agent.replies import HashSupport, Inventory, ProcessStatus
from ckpt_provider._engine.config.spelling import either
from ckpt_provider._engine.operation import Log
from ckpt_provider._engine.state.store import STATE_FOLDER
from ckpt_provider._engine.storage import checksums, hashing
from ckpt_provider._engine.storage.checksum_cache import ChecksumCache, Seen
from ckpt_provider._engine.storage.hashing import Hashing, Where
from ckpt_provider._engine.storage.object_metadata import ObjectMetadata
from ckpt_provider._engine.storage.request import ProofRequest
from ckpt_provider._engine.storage.s3_client import Clients, Listed, S3Error
from ckpt_provider._engine.transport.host import op
from ckpt_provider._engine.transport.session import AgentCall
from ckpt_provider.errors import CkptError

_ROUNDS = 3
MOST_FILES = 250_000  # in one entry, whose files the hasher gets as one order

Kind = Literal["missing", "differs", "expires", "unprovable", "refused", "unanswered", "unhashed", "unhashable"]


@dataclass(frozen=True)
class Item:
    name: str
    uris: Mapping[str, str]
    """For each of its entries in the folder, where its copy should be."""
    markers: Sequence[str] = ()
    """Globs for small files that need not be in S3."""
    marker_bytes: int = 1024
    run_id: str | None = None
    """The id of its training run's catalog, if it is a checkpoint."""

    def is_marker(self, inner: str, size: int) -> bool:
        globs = (glob for glob in self.markers if glob.count("/") == inner.count("/"))
        return size <= self.marker_bytes and any(fnmatch.fnmatchcase(inner, glob) for glob in globs)


@dataclass
class Verification:
    files: dict[str, list[int]] = field(default_factory=dict)
    """Every local file's size, mtime, ctime and mode."""
    compared: list[str] = field(default_factory=list)
    """Those that must be in S3."""
    etags: dict[str, str] = field(default_factory=dict)
    objects: dict[str, Listed] = field(default_factory=dict)
    """All that S3 has in its place, by the path that each would have here."""
    extra_objects: list[str] = field(default_factory=list)
    """Those that stand for no local file."""
    faults: dict[str, tuple[Kind, str]] = field(default_factory=dict)

    def having(self, *kinds: Kind) -> list[str]:
        return [name for name, (kind, _) in self.faults.items() if kind in kinds]

    @property
    def is_hashing(self) -> bool:
        """Whether nothing speaks against it, and its answer will come by itself."""
        return bool(self.faults) and all(kind == "unhashed" for kind, _ in self.faults.values())

    @property
    def reason(self) -> str:
        """Why it is not proven; empty if it is."""
        if not self.faults:
            return "" if self.compared else "it holds no files"
        name = min(self.faults, key=lambda each: (self.faults[each][0] == "unhashed", each))
        kind, text = self.faults[name]
        others = len(self.having(kind)) - 1
        if kind in ("unhashed", "unhashable", "unanswered", "refused"):
            return text
        return f"{name} {text}" + (f" (and {others:,} more)" if others else "")


@dataclass
class _Member:
    name: str
    uri: str
    subject: Item
    proof: Verification
    receipts: ChecksumCache
    files: list[str] = field(default_factory=list)
    ordered: Where | None = None
    by_size: bool = False
    open: dict[str, str] = field(default_factory=dict)
    """The files whose size is right, and whose content is still in question, with their objects' URIs."""
    inquiry: ObjectMetadata = field(init=False)
    """Set along with ``open``."""

    def unhashed(self) -> list[str]:
        return [name for name in self.open if self.proof.faults.get(name, ("",))[0] == "unhashed"]


class Verifier:
    """
    :param root: The folder that the subjects are in.
    :param state: Where receipts are kept.
    :param lasting: Whether an object that a lifecycle rule will remove fails.
    """

    def __init__(
        self, reach: Clients, root: str, state: str, request: ProofRequest, log: Log, *, lasting: bool = True
    ) -> None:
        self._host, self._buckets = reach.cluster, reach.buckets(request.aws_conn_id)
        self._root, self._state, self._request, self._log, self._lasting = root, state, request, log, lasting
        self._abilities: HashSupport = {"algorithms": [], "python": ""}
        self._has_slurm = False
        self._process: ProcessStatus = {"state": "none", "attempt": 0}
        self.bytes_ordered = 0
        self.needs_a_hasher = False
        """Files wait to be hashed, and nobody has been told to."""

    async def verify(
        self, subjects: Sequence[Item], *, afresh: bool = False, act: bool = True
    ) -> dict[str, Verification]:
        """
        :param afresh: Ask S3 about every object again, since a new lifecycle rule shows in no listing.
        :param act: Have files hashed, and wait a short while for that.
        """
        proofs = {subject.name: Verification() for subject in subjects}
        if not subjects:
            return proofs
        self._buckets.try_again()
        members = await self._list_files(subjects, proofs)
        await asyncio.gather(*(self._meet_objects(member, afresh) for member in members))
        deadline = time.monotonic() + self._request.hash_wait
        for _ in range(_ROUNDS):
            await asyncio.gather(*(self._compare(member) for member in members))
            waiting = [member for member in members if member.unhashed()]
            if not (act and waiting and await self._hash(waiting, deadline - time.monotonic())):
                break
        else:
            await asyncio.gather(*(self._compare(member) for member in members))
        is_idle = self._process["state"] != "running"
        self.needs_a_hasher = any(
            m.unhashed() and (not m.ordered or (m.ordered == "login" and is_idle)) for m in members
        )
        if act and (writes := [member.receipts.write() for member in members if member.receipts.changed]):
            try:
                await self._host.call(*writes)
            except CkptError as error:
                self._log.warning("Could not store what S3 said, so it will be asked again: %s", error)
        return proofs

    def _hashing(self) -> Hashing:
        return Hashing(self._host, self._state, self._request, self._abilities.get("python", ""), self._log)

    async def _list_files(self, subjects: Sequence[Item], proofs: Mapping[str, Verification]) -> list[_Member]:
        members = [
            _Member(name, uri, subject, proofs[subject.name], ChecksumCache.of(self._state, name))
            for subject in subjects
            for name, uri in subject.uris.items()
        ]
        questions: list[AgentCall[Any]] = [
            op(api.hash_support),
            op(api.which, program="sbatch"),
            self._hashing().inspect(),
        ]
        for member in members:
            questions += [op(api.inventory, root=self._root, member=member.name, limit=MOST_FILES)]
            questions += [member.receipts.read_digests(), member.receipts.read_objects()]
            questions += [
                op(api.read, path=hashing.order_path(self._state, w, member.name), limit=1) for w in hashing.PLACES
            ]
        answers = iter(await self._host.call(*questions))
        self._abilities, self._has_slurm, self._process = next(answers), bool(next(answers)), next(answers)
        for member in members:
            inventory: Inventory = next(answers)
            member.receipts.take_digests(next(answers))
            member.receipts.take_objects(next(answers))
            member.ordered = next(iter([where for where in hashing.PLACES if next(answers)]), None)
            member.files = [name for name in inventory["files"] if not _is_ours(name)]
            member.proof.files |= {name: inventory["files"][name] for name in member.files}
            for name, text in inventory["odd"].items():
                if not self._is_excluded(member, name):
                    advice = either("exclude it", "name it in --exclude")
                    member.proof.faults[name] = ("unprovable", f"{text}; {advice} if it need not be in S3")
        return members

    def _is_excluded(self, member: _Member, name: str) -> bool:
        inner = name.removeprefix(f"{member.name}/")
        return _is_ours(name) or _matches(inner, self._request.exclude)

    async def _meet_objects(self, member: _Member, afresh: bool) -> None:
        proof = member.proof
        if member.name in proof.faults:  # it cannot be read, or is past the limit
            return
        try:
            listing = await self._buckets.listing(member.uri)
        except S3Error as error:
            proof.faults[member.name] = _silence(error)
            return
        for inner, each in listing.items():
            proof.objects[name := f"{member.name}/{inner}".rstrip("/")] = each
            if name not in proof.files and not member.subject.is_marker(inner, 0):
                proof.extra_objects.append(name)
        uploaded = max((each.modified for each in listing.values()), default=float("inf"))
        objects: dict[str, Listed] = {}
        for name in member.files:
            size, modified, *_ = proof.files[name]
            inner = name.removeprefix(member.name).lstrip("/")
            listed = listing.get(inner)
            came_later = not size and not listed and modified / 1e9 > uploaded + 1  # S3's times are whole seconds
            if member.subject.is_marker(inner, size) or came_later or self._is_excluded(member, name):
                continue
            proof.compared.append(name)
            if not listed:
                proof.faults[name] = ("missing", f"is not in {member.uri}" if inner else f"is not at {member.uri}")
            elif listed.size != size:
                proof.faults[name] = ("differs", f"has {size:,} bytes here and {listed.size:,} in S3")
            else:
                member.open[name] = uri = member.uri + name.removeprefix(member.name)
                objects[uri], proof.etags[name] = listed, listed.etag
        member.inquiry = ObjectMetadata(self._buckets, member.receipts, objects)
        await member.inquiry.learn(self._abilities["algorithms"], afresh=afresh, expiry=self._lasting)
        # Two training runs of one model have files of the same names and sizes.
        is_foreign = member.subject.run_id is not None and member.inquiry.run_ids() - {member.subject.run_id}
        member.by_size = self._request.proof == "size" and not is_foreign

    async def _compare(self, member: _Member) -> None:
        def judge() -> list[str]:
            doubtful = []
            for name, uri in list(member.open.items()):
                member.proof.faults.pop(name, None)
                if error := member.inquiry.failures.get(uri):
                    member.proof.faults[name] = _silence(error)
                    del member.open[name]
                elif fault := self._fault(member, name, seen := member.inquiry.seen(uri)):
                    member.proof.faults[name] = fault
                    doubtful += [uri] if fault[0] == "differs" and seen.guessed else []
            return doubtful

        if doubtful := judge():
            await member.inquiry.describe(doubtful, exactly=True)
            judge()

    def _fault(self, member: _Member, name: str, seen: Seen) -> tuple[Kind, str] | None:
        signature = tuple(member.proof.files[name][:3])
        if seen.expires and self._lasting:
            return "expires", f"will be removed from S3 by a lifecycle rule ({seen.expires})"
        if member.by_size or not signature[0]:
            return None
        for recipe, expected in seen.expected.items():
            if found := member.receipts.digests.get((name, signature, recipe)):
                algorithm = checksums.algorithm_of(recipe)
                return None if found == expected else ("differs", f"differs from its copy, by {algorithm}")
        if not seen.expected:
            return "unprovable", f"cannot be compared: {seen.fault}"
        return "unhashed", "it has not been hashed yet"

    async def _hash(self, members: Sequence[_Member], seconds: float) -> bool:
        """Order what is unhashed, and say whether there are new digests to compare."""
        sizes = {m.name: sum(m.proof.files[name][0] for name in m.unhashed()) for m in members}
        is_big = self._has_slurm and sum(sizes.values()) > self._request.hash_on_login
        hashers, orders = self._hashing(), [op(api.make_folder, path=f"{self._state}/receipts")]
        for member in members:
            self.bytes_ordered += 0 if member.ordered else sizes[member.name]
            member.ordered = member.ordered or ("slurm" if is_big else "login")
            files = [
                (name, member.proof.files[name][:3], list(member.inquiry.seen(member.open[name]).expected))
                for name in member.unhashed()
            ]
            orders.append(hashers.order(member.ordered, self._root, member.name, member.receipts.digests_path, files))
        here = [member for member in members if member.ordered == "login"]
        if here:
            orders += [*hashers.start_on_login(self._process), hashers.inspect(max(0, seconds))]
        answers = await self._host.call(*orders, *(member.receipts.read_digests() for member in here))
        if queued := [member for member in members if member.ordered == "slurm"]:
            has_failed, text = await hashers.start_on_slurm()
            _explain(queued, "unhashable" if has_failed else "unhashed", text)
            if has_failed:  # so that the place is chosen anew
                paths = (hashing.order_path(self._state, "slurm", member.name) for member in queued)
                await self._host.call(*(op(api.remove, path=path) for path in paths))
        if not here:
            return False
        self._process = answers[-len(here) - 1]
        for member, text in zip(here, answers[-len(here) :], strict=True):
            member.receipts.take_digests(text)
        if (failure := hashers.login_failure(self._process)) or self._process["state"] == "running":
            await asyncio.gather(*(self._compare(member) for member in here))
            _explain(here, "unhashable" if failure else "unhashed", failure or "it is being hashed on the login node")
            return False
        return True


def _silence(error: S3Error) -> tuple[Kind, str]:
    return "unanswered" if error.passing else "refused", str(error)


def _explain(members: Iterable[_Member], kind: Kind, text: str) -> None:
    for member in members:
        member.proof.faults |= dict.fromkeys(member.unhashed(), (kind, text))


def _is_ours(name: str) -> bool:
    return STATE_FOLDER in name.split("/") or name.rpartition("/")[2].startswith(".nfs")


def _matches(path: str, globs: Sequence[str]) -> bool:
    """A glob may also name a folder on the path, or start below the top."""
    ways = ("{}", "{}/*", "*/{}", "*/{}/*")
    return any(fnmatch.fnmatchcase(path, way.format(glob.rstrip("/"))) for glob in globs for way in ways)
