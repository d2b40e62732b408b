"""Compare local files with their copies. The sensor, garbage collection, uploads and restores all use this."""

import asyncio
import json
import posixpath
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.agent.replies import Inventory
from ckpt_provider._engine.config.spelling import either
from ckpt_provider._engine.operation import Log
from ckpt_provider._engine.state.store import STATE_FOLDER
from ckpt_provider._engine.storage import checksums
from ckpt_provider._engine.storage.archive import MAX_FILES, Archive, ArchiveError, Checksums, Listed, ToHash, place
from ckpt_provider._engine.storage.archives import Archives
from ckpt_provider._engine.storage.checksum_cache import ChecksumCache, ObjectFacts
from ckpt_provider._engine.storage.hashing import PLACES, Hashing, Where
from ckpt_provider._engine.storage.request import ProofRequest
from ckpt_provider._engine.storage.s3_client import Clients
from ckpt_provider._engine.storage.verification import Item, Kind, Verification, matches
from ckpt_provider._engine.transport.host import op
from ckpt_provider._engine.transport.session import AgentCall
from ckpt_provider.errors import CkptError

_ROUNDS = 3 + checksums.MAX_GUESSES
_CLOCKS_DIFFER_SECONDS = 60

_UNHASHED: tuple[Kind, str] = ("unhashed", "it has not been hashed yet")
_CHANGED_SINCE_SLIMMING: tuple[Kind, str] = ("lost", "was dropped by slimming, and its copy has changed since")


@dataclass
class _Member:
    """One entry of the folder: a file, or a folder with all that is in it."""

    name: str
    uri: str
    item: Item
    result: Verification
    cache: ChecksumCache
    archive: Archive
    files: list[str] = field(default_factory=list)
    inodes: dict[str, int] = field(default_factory=dict)
    """Of the files that have more than one hard link."""
    hashed_on: Where | None = None
    """Where a request to hash its files is waiting."""
    by_size: bool = False
    undecided: dict[str, str] = field(default_factory=dict)
    """The files whose size is right and whose content is still in question, with their objects' URIs."""
    dropped: dict[str, list[Any]] = field(default_factory=dict)
    """The files that slimming dropped, each with its size and mtime, and the ETag and digest of its proven copy."""
    only_copied: dict[str, str] = field(default_factory=dict)
    """Those of them whose copies must be hashed, with the copies' paths."""
    metadata: Checksums = field(init=False)
    """Set along with ``undecided``."""

    def unhashed(self) -> list[str]:
        names = (*self.undecided, *self.only_copied)
        return [name for name in names if self.result.faults.get(name, ("",))[0] == "unhashed"]

    def is_newer_than_its_copy(self, name: str) -> bool:
        size, modified, *_ = self.result.files[name]
        return size > 0 and modified / 1e9 > self.result.objects[name].modified + _CLOCKS_DIFFER_SECONDS

    def digest(self, name: str, spec: str) -> str | None:
        return self.cache.digests.get((name, tuple(self.result.files[name][:3]), spec))

    def specs_to_hash(self, name: str) -> list[str]:
        """Any one of these will do. Guesses at the sizes of an object's parts are tried one after the other."""
        facts = self.metadata.facts(self.undecided[name])
        untried = (specs for specs in facts.candidates if not any(self.digest(name, spec) for spec in specs))
        return list(facts.expected or next(untried, {}))

    def to_hash(self) -> list[ToHash]:
        """The files here, and those in an archive that is a folder."""
        names, uris = self.unhashed(), self.undecided | self.only_copied
        present = (name for name in names if name in self.undecided)
        own: list[ToHash] = [(name, self.result.files[name][:3], self.specs_to_hash(name)) for name in present]
        copies = filter(None, (self.metadata.to_hash(uris[name]) for name in names))
        return [*(each for each in own if not any(self.digest(each[0], spec) for spec in each[2])), *copies]

    def explain_unhashed(self, text: str, *, has_failed: bool) -> None:
        self.result.faults |= dict.fromkeys(self.unhashed(), ("unhashable" if has_failed else "unhashed", text))


class Verifier:
    """
    :param root: The folder that the items are in.
    :param state: The folder for cached checksums and for hashing.
    :param must_last: Whether an object fails if a lifecycle rule will remove it.
    """

    def __init__(
        self, clients: Clients, root: str, state: str, request: ProofRequest, log: Log, *, must_last: bool = False
    ) -> None:
        self._clients, self._host = clients, clients.cluster
        self._root, self._state, self._request, self._log, self._must_last = root, state, request, log, must_last
        self._hashing = Hashing(self._host, state, request, log)
        self.bytes_requested = 0
        """How much this verifier has asked to be hashed."""
        self.needs_a_worker = False
        """Files wait to be hashed and no hasher is going to do that, or what S3 said should be stored."""

    async def verify(self, items: Sequence[Item], *, afresh: bool = False, act: bool = True) -> dict[str, Verification]:
        """
        :param afresh: Ask S3 about every object again, since a new lifecycle rule shows in no listing.
        :param act: Have files hashed, wait a short while for that, and store what S3 said.
        """
        results = {item.name: Verification() for item in items}
        if not items:
            return results
        archives = Archives(self._clients, self._request.aws_conn_id)
        members = [
            _Member(name, uri, item, results[item.name], ChecksumCache.of(self._state, name), archives.at(uri))
            for item in items
            for name, uri in item.uris.items()
        ]
        await self._list_files(members)
        await asyncio.gather(*(self._list_objects(member, afresh) for member in members))
        deadline = time.monotonic() + self._request.hash_wait
        await self._compare(members)
        for _ in range(_ROUNDS if act else 0):  # a wrong guess at an object's parts calls for another round
            waiting = [member for member in members if member.unhashed() and not member.item.for_display]
            if not (waiting and await self._hash(waiting, deadline - time.monotonic())):
                break
            await self._compare(members)
        if self._must_last:
            shown = [member for member in members if member.item.for_display and not member.result.reason]
            await asyncio.gather(*(self._ask_expiry(*each) for each in _biggest_files(shown)))
        places = {member.hashed_on for member in members if member.unhashed()}
        self.needs_a_worker = None in places or ("login" in places and not self._hashing.is_running_on_login)
        self.needs_a_worker |= not act and any(m.cache.changed and m.result.having("unprovable") for m in members)
        if act and (writes := [member.cache.write() for member in members if member.cache.changed]):
            try:
                await self._host.call(*writes)
            except CkptError as error:
                self._log.warning("Could not store what S3 said, so it will be asked again: %s", error)
        return results

    async def _list_files(self, members: Sequence[_Member]) -> None:
        """In one round trip, read each member's files and cache, and how hashing stands."""
        calls = self._hashing.status_calls()
        for member in members:
            calls += [op(api.inventory, root=self._root, member=member.name, limit=MAX_FILES)]
            calls += [member.cache.read_digests(), member.cache.read_objects()]
            calls += [op(api.exists, path=self._hashing.request_path(where, member.name)) for where in PLACES]
            if state := member.item.slim_state:
                calls += [op(api.dropped_files, root=self._root, state=state, member=member.name)]
        answers = iter(await self._host.call(*calls))
        self._hashing.take_status(answers)
        for member in members:
            inventory: Inventory = next(answers)
            member.cache.take_digests(next(answers))
            member.cache.take_objects(next(answers))
            member.hashed_on = next(iter([where for where in PLACES if next(answers)]), None)
            member.dropped = next(answers) if member.item.slim_state else {}
            member.files = [name for name in inventory["files"] if not _is_ours(name)]
            member.inodes = inventory["inodes"]
            member.result.files |= {name: inventory["files"][name] for name in member.files}
            for name, text in inventory["odd"].items():
                if not self._is_excluded(member, name):
                    advice, where = either("exclude it", "name it in --exclude"), place(member.uri)
                    member.result.faults[name] = ("unprovable", f"{text}; {advice} if it need not be in {where}")

    def _is_excluded(self, member: _Member, name: str) -> bool:
        return _is_ours(name) or matches(name.removeprefix(f"{member.name}/"), self._request.exclude)

    async def _list_objects(self, member: _Member, afresh: bool) -> None:
        result = member.result
        if member.name in result.faults:  # it cannot be read, or has too many files
            return
        run = "" if member.item.run_id is None else self._root
        try:
            listing = await member.archive.listing(member.uri, posixpath.join(self._root, member.name), run)
        except ArchiveError as error:
            result.faults[member.name] = _fault_of(error)
            return
        for inner, listed in listing.items():
            result.objects[name := f"{member.name}/{inner}".rstrip("/")] = listed
            if name not in result.files and not member.item.is_marker(inner, 0):
                result.extra_objects.append(name)
        self._compare_sizes(member, listing)
        self._find_dropped(member)
        if member.item.for_display and self._request.proof == "content" and not member.cache.digests:
            # There is nothing to compare S3's checksums with, so it is not asked for them.
            names = (*(name for name in member.undecided if result.files[name][0]), *member.only_copied)
            result.faults |= dict.fromkeys(names, _UNHASHED)
            member.undecided, member.only_copied = {}, {}
        objects = {uri: result.objects[name] for name, uri in (member.undecided | member.only_copied).items()}
        member.metadata = member.archive.checksums(member.cache, objects)
        await member.metadata.learn(self._hashing.fast_algorithms, afresh=afresh, expiry=self._minds_expiry(member))
        # Sizes cannot tell two training runs of one model apart, nor two saves of one step.
        mtimes = {uri: result.files[name][1] for name, uri in member.undecided.items()}
        may_be_of_another_save = (run_id := member.item.run_id) is not None and (
            member.metadata.may_be_foreign(run_id, mtimes) or any(map(member.is_newer_than_its_copy, member.undecided))
        )
        member.by_size = self._request.proof == "size" and not may_be_of_another_save

    def _minds_expiry(self, member: _Member) -> bool:
        return self._must_last and not member.item.for_display

    async def _ask_expiry(self, member: _Member, name: str) -> None:
        try:
            if when := await member.metadata.expiry(member.undecided[name]):
                member.result.faults[name] = _expiring(when)
        except ArchiveError as error:
            member.result.faults[name] = _fault_of(error)

    def _compare_sizes(self, member: _Member, listing: Mapping[str, Listed]) -> None:
        result, uploaded = member.result, max((each.modified for each in listing.values()), default=float("inf"))
        for name in member.files:
            size, modified, *_ = result.files[name]
            inner = name.removeprefix(member.name).lstrip("/")
            listed = listing.get(inner)
            is_late_marker = not size and not listed and modified / 1e9 > uploaded + 1  # S3's times are whole seconds
            if member.item.is_marker(inner, size) or is_late_marker or self._is_excluded(member, name):
                continue
            result.compared.append(name)
            if not listed:
                result.faults[name] = ("missing", f"is not in {member.uri}" if inner else f"is not at {member.uri}")
            elif listed.size != size:
                result.faults[name] = ("differs", f"has {size:,} bytes here and {listed.size:,} in {place(member.uri)}")
            else:
                member.undecided[name], result.etags[name] = member.uri + name.removeprefix(member.name), listed.etag

    def _find_dropped(self, member: _Member) -> None:
        for name, (size, mtime, etag, digest) in member.dropped.items():
            if self._is_excluded(member, name):
                continue
            member.result.dropped[name] = [size, mtime, 0, 0]
            if not (listed := member.result.objects.get(name)):
                member.result.faults[name] = ("lost", f"was dropped by slimming, and is not in {member.uri}")
            elif listed.size == size and digest and listed.stat:
                member.only_copied[name] = member.uri + name.removeprefix(member.name)
            elif (listed.size, listed.etag) != (size, etag):
                member.result.faults[name] = _CHANGED_SINCE_SLIMMING

    async def _compare(self, members: Sequence[_Member]) -> None:
        async def compare(member: _Member) -> None:
            if doubtful := self._compare_checksums(member):
                await member.metadata.describe(doubtful, exactly=True)
                self._compare_checksums(member)

        await asyncio.gather(*map(compare, members))

    def _compare_checksums(self, member: _Member) -> list[str]:
        """Returns the objects that may have failed only because we guessed at their parts, or asked long ago."""
        doubtful = []
        for name, uri in list(member.undecided.items()):
            member.result.faults.pop(name, None)
            if digest := member.metadata.digest(uri):
                member.result.digests[name] = digest
            if error := member.metadata.failures.get(uri):
                member.result.faults[name] = _fault_of(error)
                del member.undecided[name]
            elif fault := self._fault(member, name, facts := member.metadata.facts(uri)):
                member.result.faults[name] = fault
                kind = fault[0]
                if (kind == "differs" and facts.guessed) or (kind == "unprovable" and member.metadata.is_due(uri)):
                    doubtful.append(uri)
        for name, uri in member.only_copied.items():
            member.result.faults.pop(name, None)
            if not (digest := member.metadata.digest(uri)):
                member.result.faults[name] = ("unhashed", "its copy has not been hashed yet")
                continue
            member.result.digests[name] = digest
            if digest != member.dropped[name][-1]:
                member.result.faults[name] = _CHANGED_SINCE_SLIMMING
        return doubtful

    def _fault(self, member: _Member, name: str, facts: ObjectFacts) -> tuple[Kind, str] | None:
        if facts.expires and self._minds_expiry(member):
            return _expiring(facts.expires)
        if member.by_size or not member.result.files[name][0]:
            return None
        if member.metadata.to_hash(member.undecided[name]):
            return "unhashed", "its copy has not been hashed yet"
        for spec, expected in facts.expected.items():
            if found := member.digest(name, spec):
                algorithm = checksums.algorithm_of(spec)
                return None if found == expected else ("differs", f"differs from its copy, by {algorithm}")
        if any(member.digest(name, spec) == specs[spec] for specs in facts.candidates for spec in specs):
            return None
        if member.specs_to_hash(name):
            return _UNHASHED
        is_dated_ahead = member.result.files[name][1] / 1e9 > self._host.now  # each new copy would be older again
        if self._request.proof == "size" and member.is_newer_than_its_copy(name) and not is_dated_ahead:
            return "differs", "was written after its copy was made"
        return "unprovable", f"cannot be compared: {facts.fault}"

    async def _hash(self, members: Sequence[_Member], seconds: float) -> bool:
        """Have the unhashed files hashed, and say whether the hasher on the login node is through with its share."""
        hashing, calls = self._hashing, self._hash_requests(members)
        on_login = [member for member in members if member.hashed_on == "login"]
        if on_login:
            await hashing.run_on_login(calls, seconds)
            texts = await self._host.call(*(member.cache.read_digests() for member in on_login))
            for member, text in zip(on_login, texts, strict=True):
                member.cache.take_digests(text)
        else:
            await self._host.call(*calls)
        if in_slurm := [member for member in members if member.hashed_on == "slurm"]:
            has_failed, status = await hashing.start_on_slurm()
            for member in in_slurm:
                member.explain_unhashed(status, has_failed=has_failed)
            if has_failed:  # so that the place is chosen anew
                await self._host.call(*(op(api.remove, path=hashing.request_path("slurm", m.name)) for m in in_slurm))
        if hashing.avoids_login or not ((failure := hashing.login_failure) or hashing.is_running_on_login):
            return bool(on_login)
        await self._compare(on_login)
        for member in on_login:
            member.explain_unhashed(failure or "it is being hashed on the login node", has_failed=bool(failure))
        return False

    def _hash_requests(self, members: Sequence[_Member]) -> list[AgentCall[Any]]:
        """Choose where each member is hashed, and return the calls that write the requests."""
        where = self._hashing.place_for(_unhashed_bytes(members))
        self.bytes_requested += _unhashed_bytes([member for member in members if not member.hashed_on])
        calls: list[AgentCall[Any]] = [op(api.make_folder, path=f"{self._state}/receipts")]
        for member in members:
            if member.hashed_on == "login" and self._hashing.avoids_login:
                calls.append(op(api.remove, path=self._hashing.request_path("login", member.name)))
                member.hashed_on = None
            member.hashed_on = member.hashed_on or where
            files = member.to_hash()
            text = json.dumps({"format": 1, "root": self._root, "receipts": member.cache.digests_path, "files": files})
            calls.append(op(api.write, path=self._hashing.request_path(member.hashed_on, member.name), text=text))
        return calls


def _unhashed_bytes(members: Sequence[_Member]) -> int:
    """A file is read once, however many hard links it has."""
    return sum({m.inodes.get(name, name): stat[0] for m in members for name, stat, _ in m.to_hash()}.values())


def _biggest_files(members: Sequence[_Member]) -> list[tuple[_Member, str]]:
    """One for each item. A lifecycle rule goes by a prefix or a least size, so it seldom spares that file."""
    files = [(member, name) for member in members for name in member.undecided]
    files.sort(key=lambda each: each[0].result.files[each[1]][0], reverse=True)
    return list({member.item.name: (member, name) for member, name in reversed(files)}.values())


def _expiring(when: str) -> tuple[Kind, str]:
    return "expires", f"will be removed from S3 by a lifecycle rule ({when})"


def _fault_of(error: ArchiveError) -> tuple[Kind, str]:
    return "unanswered" if error.is_transient else "refused", str(error)


def _is_ours(name: str) -> bool:
    return STATE_FOLDER in name.split("/") or name.rpartition("/")[2].startswith(".nfs")
