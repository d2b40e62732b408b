"""One DAG run or command in a sweep: number its items, and run those numbers as a campaign's tiles."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.arrays import campaign_paths, output_checks, run_status, tile_names
from ckpt_provider._engine.arrays.array_script import ArrayScript
from ckpt_provider._engine.arrays.campaign import Campaign
from ckpt_provider._engine.arrays.campaign_spec import CampaignSpec
from ckpt_provider._engine.arrays.control import CampaignControl
from ckpt_provider._engine.arrays.ledger import Ledger, RunSettings, SweepState
from ckpt_provider._engine.arrays.placeholder import Placeholder
from ckpt_provider._engine.arrays.poller import Poller
from ckpt_provider._engine.arrays.request import TileRequest
from ckpt_provider._engine.config.parsing import structure
from ckpt_provider._engine.config.spelling import argument
from ckpt_provider._engine.operation import Log
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm.exit_status import readable
from ckpt_provider._engine.state.store import ConflictError, Store, retry_on_conflict
from ckpt_provider._engine.sweeps import item_rows, report, sources, ui_models
from ckpt_provider._engine.sweeps.item_list import ItemList
from ckpt_provider._engine.sweeps.item_pattern import ItemPattern
from ckpt_provider._engine.sweeps.items import variable
from ckpt_provider._engine.sweeps.request import SweepRequest
from ckpt_provider._engine.threads import run_in_thread
from ckpt_provider._engine.transport.host import Host, op
from ckpt_provider.errors import InputError

_ANY_TILE = Ranges.of([0])
"""A script is read and checked without regard to which items it runs."""


class Sweep(Campaign):
    _request: SweepRequest
    _left_out = _redo = Ranges()
    _lists: tuple[ItemList, ItemList]
    """While the run joins: the sweep's latest list, and its own, which was numbered from that."""

    async def step(self, request: SweepRequest) -> report.Report | None:  # type: ignore[override]
        """Take the next step. Returns the report once nothing is left to do."""
        self._request = request
        try:
            summary = await retry_on_conflict(lambda: self._step(request.as_tiles(_ANY_TILE)))
        finally:
            self.published.pop("report", None)  # it speaks of tiles
        await self._publish_items()
        if summary:
            self.published["report"] = await self._named_report(dict(summary))
        return self.published.get("report")

    async def watch(self) -> bool:
        """The rows that the last poll called for are read in the round trip of this one."""
        numbers = self._active_items() if self._poller.store.revision else []
        self._poller.extras = [item_rows.read(self._own_list, numbers)] if numbers else []
        has_news = await super().watch()
        if numbers:
            self._publish_active(numbers, *self._poller.extras_answers)
        return has_news

    async def look_after_cancel(self) -> bool:
        is_over = await super().look_after_cancel()
        if self._cancelled:
            await self._publish_items()
        return is_over

    async def _publish_items(self) -> None:
        if not self.memory.in_item_table:
            numbers = item_rows.first(self._run)
            table = item_rows.table(numbers, *await self.host.call(item_rows.read(self._own_list, numbers)))
            self.published[table.key] = table.model_dump(mode="json")
            self.memory.in_item_table = Ranges.of(table.rows)
        if numbers := self._active_items():
            self._publish_active(numbers, *await self.host.call(item_rows.read(self._own_list, numbers)))

    def _active_items(self) -> list[int]:
        published = self.memory.in_item_table, self.memory.in_active_items
        return item_rows.active(self._ledger, self._run, self._poller.running, *published)

    def _publish_active(self, numbers: list[int], answer: list[list[str]]) -> None:
        self.published[ui_models.ActiveItems.key] = item_rows.table(numbers, answer).model_dump(mode="json")
        self.memory.in_active_items = Ranges.of(numbers)

    async def _join(self, request: TileRequest) -> None:
        host, asked = self.host, self._request
        spec = await CampaignSpec.prepare(host, request)
        if "aftercorr" in spec.job_spec.option("dependency"):
            raise InputError("--dependency=aftercorr pairs tasks by number, and items have none; write afterok")
        output, folder = await _locate(host, asked.pattern, spec.job_spec.workdir)
        outputs = campaign_paths.outputs_folder(folder)
        items, names = await sources.named_items(host, asked, spec.job_spec, outputs)
        store = Store(host, folder, Ledger())
        await store.refresh()
        campaign_paths.follow_move(store.value, folder)
        latest = await _latest_list(host, store.value)
        own = await run_in_thread(lambda: latest.followed_by(items, names))
        await sources.refuse_nesting(host, own, latest, outputs)
        self._lists, self._redo = (latest, own), _redo(asked, own, outputs)
        chosen = _chosen(asked, own) | self._redo
        self._left_out = own.listed - chosen
        numbered = asked.as_tiles(chosen, self._redo, self._left_out).completed_by(None)
        grid = asked.grid and await run_in_thread(lambda: ui_models.grid_table(own, names, asked.pattern.name_pattern))
        warning = _unknown_variables(spec, own)
        await self._join_at(replace(spec, request=numbered, placeholder=Placeholder("", warning)), output, folder)
        if grid:
            self.published[grid.key], self.memory.in_item_table = grid.model_dump(mode="json"), own.listed
        if stale := own.changed_since(latest) & (self._ledger.done | self._ledger.in_flight):
            self.log.warning(
                "The values of %s have changed, but their outputs exist or are being made. To make them again, "
                "name them in %s, or put the changed field in %s",
                await tile_names.some(host, self._ledger, stale),
                argument("redo"),
                argument("item_output"),
            )

    async def _before_joining(self, settings: RunSettings) -> None:
        """Store the run's list. It becomes the latest when the ledger is stored, so two runs never share a number."""
        ledger, (latest, own) = self._ledger, self._lists
        if ledger.sweep and (not latest.names or ledger.sweep.item_list != latest.id):
            raise ConflictError(f"another run is adding items to the sweep in {self.memory.folder}")
        await self._refuse_other_values(own)
        sweep = SweepState(folder=self.memory.folder, name_pattern=self._request.pattern.name_pattern, item_list=own.id)
        wanted = {own.id, latest.id, *(run.settings.item_list for run in ledger.runs.values() if not run.finished)}
        wanted |= {array.item_list for array in ledger.arrays}
        folder = posixpath.dirname(sweep.list_path())
        await self.host.call(
            op(api.write, path=sweep.list_path(), text=own.text),
            op(api.prune_item_lists, folder=folder, wanted=[f"{each}.jsonl" for each in wanted]),
        )
        ledger.sweep, settings.item_list, settings.left_out = sweep, own.id, self._left_out

    async def _refuse_other_values(self, own: ItemList) -> None:
        """Whichever run comes first submits an item, and any attempt that ends meets a redo."""
        ledger = self._ledger
        runs = [ledger.runs[key] for key in await self._poller.alive_runs()] if ledger.sweep else []
        makers = [(array.item_list, array.held & self._redo) for array in ledger.arrays if not array.validates_only]
        makers += [(run.settings.item_list, run.tiles & self._redo) for run in runs]
        if clash := await self._with_other_values(own, makers):
            raise InputError(
                f"{argument('redo')} names {await tile_names.some(self.host, ledger, clash)}, which an earlier run "
                "or its jobs may still make from other values. Let those end, or stop them with "
                "`ckpt sweep cancel`, and run again"
            )
        makers = [(run.settings.item_list, run.tiles - run_status.out_of_attempts(ledger, run)) for run in runs]
        clash = await self._with_other_values(own, makers)
        if clash := clash - await output_checks.on_disk(self.host, ledger, clash & ledger.done):
            raise InputError(
                f"another run may still make {await tile_names.some(self.host, ledger, clash)} from other values. "
                f"Let it end or stop it with `ckpt sweep cancel`, or put the changed field in {argument('item_output')}"
            )

    async def _with_other_values(self, own: ItemList, makers: Sequence[tuple[str, Ranges]]) -> Ranges:
        """:param makers: Each is the id of a list, and the items that may be made from it."""
        found = Ranges()
        for item_list in {each for each, tiles in makers if tiles & own.listed} - {own.id, ""}:
            assert self._ledger.sweep
            theirs = await _read_list(self.host, self._ledger.sweep.list_path(item_list))
            held = Ranges.union(tiles for each, tiles in makers if each == item_list)
            found |= await run_in_thread(partial(own.changed_since, theirs)) & held
        return found

    def _array_script(self, spec: CampaignSpec) -> ArrayScript:
        return replace(super()._array_script(spec), whole=Ranges(), item_list=self._own_list)

    @property
    def _own_list(self) -> str:
        assert self._ledger.sweep
        return self._ledger.sweep.list_path(self._run.settings.item_list)

    async def _cancel_ours(self) -> None:
        """If the list is damaged, this raises as for a damaged ledger, and all of the sweep's jobs are cancelled."""
        await self._poller.store.refresh()
        campaign_paths.follow_move(self._ledger, self.memory.folder)
        await _latest_list(self.host, self._ledger)
        await super()._cancel_ours()

    async def _named_report(self, summary: dict[str, Any]) -> report.Report:
        unfinished = Ranges.parse(summary["unfinished_tiles"])
        left_out, folder = self._run.settings.left_out, campaign_paths.outputs_folder(self.memory.folder)
        lacking = left_out - self._ledger.done_for(self._run)
        done = (self._run.tiles | left_out) - unfinished - lacking
        done_file = f"{self.memory.folder}/done/{self._key}.jsonl"
        _, names = await self.host.call(
            op(api.write_done_items, item_list=self._own_list, spans=done.spans, outputs=folder, path=done_file),
            op(api.item_names, item_list=self._own_list, spans=done.first(report.MOST_LISTED).spans),
        )
        paths = [posixpath.join(folder, name) for name in names]
        is_whole = len(paths) == len(done) and all(path == readable(path) for path in paths)
        del summary["missing_tiles"]  # by now the full set may be another run's list
        own: dict[str, Any] = {"complete": not (unfinished or lacking), "left_out_count": len(lacking)}
        own |= {"done_file": done_file, "outputs": paths if is_whole else None}
        return await report.by_name(self.host, self._ledger, summary | own)


class SweepControl:
    """Report on a sweep, or stop it, knowing only its ``item_output``."""

    def __init__(self, poller: Poller, log: Log) -> None:
        self._poller, self._control = poller, CampaignControl(poller, log)

    @classmethod
    async def find(cls, host: Host, item_output: str, workdir: str, log: Log) -> "SweepControl":
        _, folder = await _locate(host, ItemPattern.parse(item_output), workdir)
        return cls(await CampaignControl.poller_of(host, folder, f"no sweep has been started for {item_output}"), log)

    async def status(self) -> report.Report:
        """The state of the latest run's items."""
        status = await self._control.status()
        return await report.by_name(self._poller.host, self._poller.ledger, status)

    async def stop(self) -> report.Report:
        cancellation = await self._control.stop()
        return await report.by_name(self._poller.host, self._poller.ledger, cancellation)


async def _locate(host: Host, pattern: ItemPattern, workdir: str) -> tuple[str, str]:
    return await campaign_paths.locate(host, pattern.shape, workdir, "sweeps")


async def _latest_list(host: Host, ledger: Ledger) -> ItemList:
    return await _read_list(host, ledger.sweep.list_path()) if ledger.sweep else ItemList()


async def _read_list(host: Host, path: str) -> ItemList:
    text = await host.one(api.read, path=path)
    return await run_in_thread(lambda: ItemList.parse(text, path))


def _chosen(request: SweepRequest, item_list: ItemList) -> Ranges:
    if not (chosen := item_list.listed & (request.item_numbers or item_list.listed)):
        raise InputError(f"{argument('item_numbers')} names none of the items, which are {item_list.listed.brief()}")
    return chosen


def _redo(request: SweepRequest, item_list: ItemList, outputs: str) -> Ranges:
    """An item may be given by its name, by its path as ``item_output`` writes it, or by its whole path."""
    try:
        given = structure(request.redo or ())
    except ValueError as error:
        raise InputError(f"{argument('redo')}: {error}") from None
    lines = filter(None, map(str.strip, given.split("\n"))) if isinstance(given, str) else None
    numbers = []
    for path in map(str, lines or (given if isinstance(given, list | tuple | set) else [given])):
        forms = (path.rstrip("/").removeprefix(start) for start in ("", f"{request.pattern.folder}/", f"{outputs}/"))
        known = (item_list.numbers[name] for name in forms if name in item_list.numbers)
        if (number := next((each for each in known if each in item_list.listed), None)) is None:
            example = item_list.names[item_list.listed.spans[0][0]]
            raise InputError(f"{argument('redo')} names {path!r}, which is no item's output; write it like {example!r}")
        numbers.append(number)
    return Ranges.of(numbers)


def _unknown_variables(spec: CampaignSpec, item_list: ItemList) -> str:
    """A warning for a variable that looks like an item's and is not, since the shell would take it for empty."""
    text, known = f"{spec.job_spec.script.text}\n{spec.request.validate_command}", [*map(variable, item_list.keys)]
    for name in re.findall(r"\$\{?(ITEM(?:_\w+)?)\b(?!:?[-=+])", text):
        if name not in (*known, "ITEM_OUTPUT", *spec.request.env) and not re.search(rf"(?<![\w${{]){name}\b", text):
            return f"The script reads ${name}, which the items do not have. They have ${', $'.join(known)}"
    return ""
