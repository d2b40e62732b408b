"""One DAG run or command in a campaign: poll, plan, and carry out the plan."""

import asyncio
import math

from pydantic import Field

from ckpt_provider._engine.arrays import (
    campaign_paths,
    join_run,
    output_checks,
    planner,
    progress,
    reconcile,
    report,
    tile_names,
    work_stealing,
)
from ckpt_provider._engine.arrays.array_script import ArrayScript
from ckpt_provider._engine.arrays.campaign_spec import CampaignSpec
from ckpt_provider._engine.arrays.cluster_limits import settings_for
from ckpt_provider._engine.arrays.ledger import ArraySubmission, CampaignRun, Ledger, RunSettings
from ckpt_provider._engine.arrays.poller import Poller
from ckpt_provider._engine.arrays.progress import ProgressReporter
from ckpt_provider._engine.arrays.request import TileRequest
from ckpt_provider._engine.arrays.run_end import Cancelled, Finished, RunEnd
from ckpt_provider._engine.arrays.run_status import status_of
from ckpt_provider._engine.arrays.run_usage import RunUsage
from ckpt_provider._engine.arrays.sizing import sizing
from ckpt_provider._engine.arrays.submitter import ArraySubmitter
from ckpt_provider._engine.config.spelling import argument, either
from ckpt_provider._engine.operation import Log, Operation, ResumeState, TaskAttempt
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm import commands, exit_status, units
from ckpt_provider._engine.slurm.cost import Accounts
from ckpt_provider._engine.slurm.exit_status import SubmitError
from ckpt_provider._engine.state.store import DamagedError, retry_on_conflict
from ckpt_provider._engine.threads import run_in_thread
from ckpt_provider._engine.transport.host import Host
from ckpt_provider.errors import InputError

_STORE_SECONDS = 600
"""How long a waiting worker may leave successes out of the stored ledger. The jobs' records hold them meanwhile."""


class CampaignState(ResumeState):
    caller: TaskAttempt
    folder: str = ""
    token_prefix: str = ""
    settings: RunSettings | None = Field(None, alias="policy")
    """None until this try has joined the ledger."""
    unconfirmed_since: dict[str, dict[int, float]] = Field({}, alias="doubted")
    reporter: ProgressReporter = Field(ProgressReporter(), alias="narrator")
    in_item_table: Ranges = Ranges()
    """In a sweep, the items that the XCom ``item_table`` holds."""
    in_active_items: Ranges = Ranges()
    """Those that the XCom ``active_items`` holds."""


class Campaign(Operation[Host, CampaignState]):
    state_type = CampaignState
    subject = "campaign"

    def __init__(self, host: Host, memory: CampaignState, log: Log) -> None:
        super().__init__(host, memory, log)
        self._key = memory.caller.key
        self._store_by = 0.0
        self._cancelled: Cancelled | None = None
        self._poller = Poller(host, memory.folder, self._key, memory.unconfirmed_since)

    @property
    def _submitter(self) -> ArraySubmitter:
        return ArraySubmitter(self._poller, self.log)

    @property
    def _ledger(self) -> Ledger:
        return self._poller.ledger

    @property
    def _run(self) -> CampaignRun:
        if self._key not in self._ledger.runs:
            raise InputError(f"this run is no longer in the ledger in {self.memory.folder}; run it again")
        return self._ledger.runs[self._key]

    async def step(self, request: TileRequest) -> report.Summary | None:
        """Take the next step. Returns the summary once nothing is left to do."""
        return await retry_on_conflict(lambda: self._step(request))

    async def watch(self) -> bool:
        if not self.memory.settings:
            await self.host.call(commands.squeue(None, self.memory.shareable_age))
            return True
        await self._poll(self.memory.shareable_age)
        return await run_in_thread(self._has_news)

    def _has_news(self) -> bool:
        adopted = self._adopt(self._ledger.full - self._ledger.done)
        self._report()
        # Failures are handed over at once, to be stored before Slurm forgets their cause.
        failed = self._ledger.serial > self.memory.reporter.logged_serial
        news = failed or adopted or self._submitter.unanswered(self._key) or self._poller.orphans()
        return bool(news or planner.plan(self._ledger, self._key, self.host.now))

    async def cancel(self) -> None:
        """Cancel our jobs, except those that another live run is waiting for."""
        if not self.memory.settings:
            return
        try:
            await self._cancel_ours()
        except DamagedError as error:  # no run can go on, so none is waiting
            self.log.warning("Cancelling all of the campaign's jobs: %s", error)
            prefix = self.memory.token_prefix or self._poller.token_prefix
            await self._submitter.tracker.cancel_without_ledger(self.memory.settings.cluster, prefix)

    async def _cancel_ours(self) -> None:
        if not self._poller.store.revision:
            await self._poller.store.refresh()
        # A worker may have cancelled these, and have been killed before it saw them end.
        withdrawn, serial = Ranges.union(a.held for a in self._ledger.arrays if a.withdrawn), self._ledger.serial
        await self._poll()
        if self._run.caller != self.memory.caller:
            return  # a later try has taken over
        await self._submitter.recover_to_cancel(self._key)
        others = Ranges.union(self._ledger.runs[key].tiles for key in await self._poller.alive_runs())
        for user, jobs in self._poller.jobs_of_others().items():
            self.log.warning("Jobs %s go on, since only their user %s can cancel them", jobs, user)
        self._run.finished = True
        unwanted = [array for array in self._ledger.arrays if (array.held & self._run.tiles) - others]
        await self._submitter.cancel(unwanted, spare=others)
        held = Ranges.union(array.held for array in unwanted if array.is_controlled_by(self._poller.user))
        self._cancelled = Cancelled(((held | withdrawn) & self._run.tiles) - others, serial)
        self._report(self._cancelled)

    async def look_after_cancel(self) -> bool:
        if not (self._cancelled and self._cancelled.tiles):
            return True
        await self._poll()
        if self._run.caller != self.memory.caller:
            return True
        self._report(self._cancelled)
        return not self._cancelled.tiles & self._ledger.in_flight

    async def leave(self) -> None:
        """End this run and let its jobs go on, so that the next run takes them over at once."""
        if self.memory.settings:
            await self._poll()
            await self._submitter.recover(self._key)
            self._run.finished = True
            await self._poller.commit()

    async def _step(self, request: TileRequest) -> report.Summary | None:
        if self.memory.settings:
            await self._poll()
            if self.host.now < self._store_by and not (self._run.abandoned or await run_in_thread(self._has_news)):
                return None
            self._run.abandoned = False
            self._adopt(self._ledger.full - self._ledger.done)
        else:
            await self._join(request)
        if await self._submitter.recover(self._key):
            await self._poll()
        await self.memory.reporter.failures(self, self._ledger, self._run)
        await self._submitter.cancel_orphans()
        while not (plan := await self._plan()).finished:
            if await self._carry_out(plan, request):
                await self._poller.commit()
                self._store_by = self.host.now + _STORE_SECONDS
                self._report()
                return None
        return await self._finish()

    async def _plan(self) -> planner.Plan:
        """Before a run ends, its outputs are checked again, which may give it more to do."""
        if not (plan := planner.plan(self._ledger, self._key, self.host.now)).finished:
            return plan
        await self._poller.store_validated()
        found = await self._poller.check_outputs(self._run.settings, self._ledger.wanted | self._run.tiles)
        output_checks.enter_at_the_end(self._ledger, self._run, found, self.host.now)
        await self.memory.reporter.failures(self, self._ledger, self._run)
        return planner.plan(self._ledger, self._key, self.host.now)

    async def _poll(self, max_age: float = 0) -> None:
        assert self.memory.settings
        await self._poller.poll(self.memory.settings.cluster, self.memory.settings.output_wait, max_age)
        if not self._poller.store.revision:
            await self._poller.store.report_loss()
        self._name_other_users()

    def _name_other_users(self) -> None:
        waits = "; ".join(f"the user {user} has jobs {jobs}" for user, jobs in self._poller.jobs_of_others().items())
        self.log_once("users", waits and f"In this campaign, {waits}. We wait for them", warn=True)

    async def _join(self, request: TileRequest) -> None:
        spec = await CampaignSpec.prepare(self.host, request)
        await self._join_at(spec, *await campaign_paths.locate(self.host, request.tile_output, spec.job_spec.workdir))

    async def _join_at(self, spec: CampaignSpec, output: str, folder: str) -> None:
        request, self.memory.folder = spec.request, folder
        poller = self._poller = Poller(self.host, self.memory.folder, self._key, self.memory.unconfirmed_since)
        settings = await settings_for(self.host, spec, self.memory.poll_interval)
        await poller.poll(settings.cluster, settings.output_wait)
        self._name_other_users()
        ledger = poller.ledger
        poller.require_ledger_of_live_jobs()
        await self._before_joining(settings)
        ledger.output, before = output, ledger.full
        self.memory.token_prefix = poller.token_prefix
        ledger.full = join_run.full_set(ledger, request.tiles, request.all_tiles, reset=request.reset_all_tiles)
        await poller.store_validated()
        alive = await poller.alive_runs()
        found = await poller.check_outputs(settings, ledger.wanted)
        output_checks.enter(ledger, found)
        run = join_run.join(ledger, self.memory.caller, settings, request.tiles, request.redo, alive, self.host.now)
        run.user, run.unvalidated = poller.user, found.unvalidated
        usage, option = ledger.usage[self._key], spec.job_spec.option
        usage.minutes, usage.megabytes = units.minutes(option("time")), units.megabytes(option("mem"))
        run.added_to_full |= ledger.full - before
        run.removed_from_full |= before - ledger.full
        if adopted := self._adopt(ledger.full):
            run.done_at_start = min(run.done_at_start, len(ledger.done & run.tiles))
            self.log.info("Adopted the jobs of %s", tile_names.numbered(Ranges.union(each.tiles for each in adopted)))
        await poller.commit()
        self.memory.settings, self.memory.under_way = settings, True
        self.memory.reporter = ProgressReporter(report_every=request.report_every, logged_serial=ledger.serial)
        await progress.log_start(self, ledger, run, spec, found)

    async def _before_joining(self, settings: RunSettings) -> None:
        """For a sweep to add to the ledger as it has just been read, and to the run's settings."""

    def _array_script(self, spec: CampaignSpec) -> ArrayScript:
        return spec.array_script(self._ledger)

    def _adopt(self, wanted: Ranges) -> list[ArraySubmission]:
        return reconcile.adopt(self._ledger, self._key, self._poller.queues[self._run.settings.cluster], wanted)

    async def _carry_out(self, plan: planner.Plan, request: TileRequest) -> bool:
        """Returns False if Slurm refused something, which calls for a new plan."""
        if not await self._change_arrays(plan):
            return False
        if plan.submit:
            spec = await CampaignSpec.prepare(self.host, request)  # again, so that a mended script is used
            for number, planned in enumerate(plan.submit):
                await asyncio.sleep(request.submit_interval if number else 0)
                if not await self._submit(planned, self._array_script(spec)):
                    return False
        return True

    async def _change_arrays(self, plan: planner.Plan) -> bool:
        """Withdraw arrays, exclude nodes and raise throttles. A throttle is stored before Slurm is told of it."""
        for array in filter(planner.cannot_start, plan.withdraw):
            planner.lower(self._run, array)
            self.log.warning("%s", report.lowering(array))
        await self._submitter.withdraw(plan.withdraw)
        await self._submitter.revise_nodes(plan.revise_nodes)
        for array, limit in plan.throttles:
            array.throttle = limit
        if plan.throttles:
            await self._poller.commit()
        for array, limit in plan.throttles:
            (result,) = await self.host.call(commands.throttle(array.cluster, str(array.job_id), limit))
            if exit_status.is_denied(result):
                array.throttle, array.throttle_is_fixed = array.told_throttle, True
                self.log_once("throttle", "This cluster does not let us raise a throttle, so slots may idle", warn=True)
                return False
            exit_status.delivered("scontrol", result)
            array.told_throttle = limit
        return True

    async def _submit(self, planned: planner.PlannedArray, script: ArrayScript) -> bool:
        settings = self._run.settings
        array = planned.as_submission(self._key, settings.index_limit)
        array.item_list = settings.item_list
        if settings.pack_minutes and array.pack > 1 and not array.validates_only:
            array.pack_minutes = math.ceil(settings.pack_minutes * array.pack / settings.pack)
        work_stealing.enable(array, settings, self._ledger.max_running)
        await self._submitter.choose_nodes(array, script, avoid_suspects=bool(array.tiles & self._ledger.suspect))
        if array.is_probe and array.exclusion.nodes != array.exclusion.wanted:
            self._run.probes = planner.MOST_PROBES  # there is no other node to try
            return False
        which = await tile_names.some(self.host, self._ledger, array.tiles)
        refused = await self._submitter.submit(array, script)
        run = self._run
        if not refused:
            run.accepted, run.probes = True, run.probes + array.is_probe
            what = f"{'the validation of ' if array.validates_only else ''}{which}"
            self.log.info("Submitted %s as job %s, %d at a time", what, array.reference, array.throttle)
            return True
        is_mistake = refused.kind is SubmitError.BAD_INPUT and not planner.is_ours_to_lower(array, refused.message)
        if is_mistake and not run.accepted:
            join_run.retract(self._ledger, run)
            await self._poller.commit()
            raise refused.as_error()
        planner.note_refusal(self._ledger, run, array, refused.kind, refused.message, self.host.now)
        text, is_warning = f"Slurm refused an array: {refused.message}", True
        if refused.is_temporary:
            tasks = sum(each.live for each in (array, *self._ledger.arrays))
            text, is_warning = refused.notice(self._poller.queues[settings.cluster], tasks)
        self.log_once("refusal", text, warn=is_warning)
        return False

    async def _finish(self) -> report.Summary:
        spent = await self._spending()
        self._report(Finished(spent))
        status = status_of(self._ledger, self._run)
        if empty := await output_checks.empty_among_full(self.host, self._ledger):
            self.log.warning(
                "The outputs of %s are empty, and others are not. They count as done; %s would run them again",
                await tile_names.some(self.host, self._ledger, empty),
                argument("min_size"),
            )
        self._run.finished = True
        await self._poller.commit()
        for line in report.spending_lines(spent):
            self.log_once("cost", either(line, ""))  # the command prints it with its result
        summary = report.summary(self._ledger, self._run, status, self.host.now, empty, spent)
        self.published["report"] = summary
        return summary

    async def _spending(self) -> report.Spending:
        usage = self._ledger.usage.setdefault(self._key, RunUsage())
        accounts, usage.reported = await Accounts.fetch(self.host, usage.tallies), True
        return await run_in_thread(lambda: {"cost": accounts.cost(usage.tallies), "sizing": sizing(usage, accounts)})

    def _report(self, end: RunEnd | None = None) -> None:
        self.memory.reporter.progress(self, self._ledger, self._run, self.host.now, end, self._poller.running)
