"""Evaluate checkpoints: one Slurm job for each save and each eval that has no record."""

import glob
import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any, Self, TypedDict

from pydantic import BeforeValidator, field_validator, model_validator

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.arrays.array_script import ArrayScript
from ckpt_provider._engine.checkpoints.fields import EvalFields
from ckpt_provider._engine.checkpoints.folder_summary import summarize
from ckpt_provider._engine.checkpoints.job_kinds import CheckpointJob, EvalJob
from ckpt_provider._engine.checkpoints.jobs import eval_needs, eval_results
from ckpt_provider._engine.checkpoints.jobs.env import checkpoint_env, spec_with
from ckpt_provider._engine.checkpoints.retention.warnings import unreadable_metrics
from ckpt_provider._engine.checkpoints.run_location import RunLocation
from ckpt_provider._engine.checkpoints.snapshot.model import Checkpoint
from ckpt_provider._engine.checkpoints.stages.base import Stage
from ckpt_provider._engine.config.fields import argument
from ckpt_provider._engine.config.parsing import StringList, whole_number
from ckpt_provider._engine.slurm import cost
from ckpt_provider._engine.slurm.job_spec import JobSpec, ScriptRequest
from ckpt_provider._engine.summaries import FolderSummary
from ckpt_provider._engine.transport.host import op
from ckpt_provider.errors import InputError

LATEST = "latest"
_CONFIG_BYTES = 16 << 20
_REPORTED = {"checkpoint", "step", "name", "state", "detail", "results", "metrics", "cost"}
_ALWAYS_KEPT = ("metrics.json", "*.log", "*.out", "*.err")
_Pair = tuple[Checkpoint, str]
"""A checkpoint, and the name of an eval."""


def _every(value: Any) -> Any:
    text = str(whole_number(value)).strip().lower()
    if not re.fullmatch(rf"all|{LATEST}|0*[1-9][0-9]*", text):
        raise ValueError(f"cannot read {value!r}; write all, {LATEST} or a number of steps")
    return text if text == LATEST else 1 if text == "all" else int(text)


Every = Annotated[int | str, BeforeValidator(_every)]


class Eval(ScriptRequest):
    configs: StringList = ()
    """Files to copy into ``$CKPT_RESULTS`` once, before the first attempt."""
    every: Every | None = None
    """Which checkpoints get this eval, in place of the training run's ``every``."""
    needs: StringList = ()
    """The evals that must be done on a checkpoint before this one starts on it. The job finds the results of one
    called ``convert`` in ``$CKPT_RESULTS_CONVERT``."""
    keep_results: bool = True
    """If false, its results are removed once it and the evals that need it are done. Metrics, logs and configs stay."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len({posixpath.basename(path) for path in self.configs}) < len(self.configs):
            raise ValueError("two of its configs have the same name, and would overwrite each other")
        return self

    @property
    def keep_only(self) -> list[str] | None:
        configs = (glob.escape(posixpath.basename(path)) for path in self.configs)
        return None if self.keep_results else [*_ALWAYS_KEPT, *configs]


class EvalRequest(RunLocation, EvalFields):
    evals: dict[str, Eval] = argument(min_length=1)
    """The evals by name. Each has ``script_path``, ``local_script`` or ``command``, and may have ``script_args``,
    ``workdir``, ``options``, ``env``, ``image``, ``container``, ``mounts``, ``configs``, ``every``, ``needs`` and
    ``keep_results``. docs/evals.md lists the variables that its job gets."""
    every: Every
    forget_other_evals: bool = False
    """Take ``evals`` for all that this training run has, and drop the waiting or failed evals of any other name."""
    wait_for_completion: bool = True
    """If false, start the evals that there is room for, and return. A later task goes on from there."""

    @field_validator("evals")
    @classmethod
    def _check_names(cls, evals: dict[str, Eval]) -> dict[str, Eval]:
        for name in evals:
            if not re.fullmatch(r"\w[\w+-]*", name):
                raise ValueError(f"the name {name!r} may hold only letters, digits, _, + and -")
        eval_needs.closure({name: each.needs for name, each in evals.items()})
        return evals

    def needs(self) -> dict[str, list[str]]:
        """For each eval, all that it needs, directly or through others."""
        return eval_needs.closure({name: each.needs for name, each in self.evals.items()})

    def required(self) -> dict[str, int]:
        """The evals that a checkpoint must wait for before it is deleted, as ``require_evals`` takes them."""
        spacing = {name: each.every or self.every for name, each in self.evals.items()}
        return {name: every for name, every in spacing.items() if isinstance(every, int)}


class EvalReport(TypedDict):
    path: str
    evals: list[dict[str, Any]]
    """The ``_REPORTED`` fields of each job."""
    errors: list[str]
    cost: cost.Cost
    """Of the evals that have ended since the last report."""


def _state(job: EvalJob) -> str:
    return "held" if job.held_by else job.state


class Evals(Stage[EvalRequest, EvalReport]):
    pool = "evals"
    subject = "folder"

    def _summarize(self) -> FolderSummary:
        return summarize("evals", self.folder.snapshot, self.folder.catalog)

    async def _advance(self) -> EvalReport | None:
        request, is_first = self.request, self.memory.wanted is None
        if request.checkpoint and is_first:
            await self.folder.wait_for_deletion(request.checkpoint)
        self._apply_settings()
        await self.jobs.update()
        await self._follow_results()
        targets = self._targets(request.checkpoint)
        pairs = self._with_needs(self._scheduled(targets))
        if is_first and not request.checkpoint:
            self._drop_unwanted(pairs)
        pairs = self._with_needs([*pairs, *self._unfinished(targets, pairs)])
        # What has failed for good is tried again only when a person asks for it.
        await self._add_jobs(pairs, retry=is_first and (request.retry_failed or bool(request.checkpoint)))
        self._apply_settings()
        ready = self._ready()
        await self.folder.store.commit()
        self._keep_targets(targets)
        if refusals := await self.jobs.dispatch(ready, request.max_running, self._prepare):
            raise InputError("\n".join(refusals))
        known = self._known()
        jobs = [known[each.name, each.save, name][1] for each, name in pairs]
        count = Counter(map(_state, jobs))
        status = f"Evals: {count['done']} done, {count['due']} queued or running, {count['failed']} failed"
        self.log_once("status", status + (f", {count['held']} held" if count["held"] else ""))
        return None if count["due"] and request.wait_for_completion else await self._report(jobs)

    def _known(self) -> dict[tuple[str, str, str], tuple[int, EvalJob]]:
        """The number and the job of each eval in the catalog, by its checkpoint, save and name."""
        return {
            (job.checkpoint, job.save, job.name): (n, job) for n, job in self.folder.catalog.jobs_of(EvalJob).items()
        }

    def _apply_settings(self) -> None:
        """Store with each job what a collection must know of it, since that may be the one to see it end."""
        needs = self.request.needs()
        for job in self.folder.catalog.jobs_of(EvalJob).values():
            if spec := self.request.evals.get(job.name):
                job.keep_only = spec.keep_only
                if job.state != "done":
                    job.needs = needs[job.name]

    def _ready(self) -> list[int]:
        """Hold the jobs whose needs have failed, and return the numbers of those whose needs are done."""
        by_save, ready = self.folder.catalog.evals_by_save(), []
        for number, job in self.folder.catalog.jobs_of(EvalJob).items():
            if job.name in self.request.evals:
                of_save = by_save[job.checkpoint, job.save]
                if self.jobs.is_idle(number):
                    eval_needs.hold_or_free(job, of_save)
                ready += [number] if job.state == "due" and eval_needs.is_ready(job, of_save) else []
        return ready

    def _with_needs(self, pairs: Sequence[_Pair]) -> list[_Pair]:
        """Put before each eval the ones that it needs, whatever their ``every`` says, unless it did without them."""
        needs, known = self.request.needs(), self._known()
        found: dict[tuple[str, str], _Pair] = {}
        for checkpoint, name in pairs:
            _, job = known.get((checkpoint.name, checkpoint.save, name), (0, None))
            is_over = job and job.state == "done" and not job.has_unreadable_metrics
            names = [each for each in needs[name] if not is_over or (checkpoint.name, checkpoint.save, each) in known]
            found |= {(checkpoint.name, each): (checkpoint, each) for each in (*names, name)}
        return list(found.values())

    def _every(self, name: str) -> int | str:
        return self.request.evals[name].every or self.request.every

    def _scheduled(self, targets: Sequence[Checkpoint]) -> list[_Pair]:
        """The evals that ``every`` calls for, the highest step first."""
        latest = max(targets, key=lambda each: each.by_time, default=None)

        def is_scheduled(checkpoint: Checkpoint, every: int | str) -> bool:
            return checkpoint is latest if isinstance(every, str) else not (checkpoint.step or 0) % every

        pairs = ((each, name) for each in reversed(targets) for name in self.request.evals)
        return [
            (each, name) for each, name in pairs if self.request.checkpoint or is_scheduled(each, self._every(name))
        ]

    def _unfinished(self, targets: Sequence[Checkpoint], pairs: Sequence[_Pair]) -> list[_Pair]:
        """Evals that were asked for earlier and still keep a checkpoint, although they are not scheduled now."""
        scheduled, jobs = {(each.name, name) for each, name in pairs}, self.folder.catalog.evals_by_save()
        return [
            (checkpoint, job.name)
            for checkpoint in targets
            for job in jobs.get((checkpoint.name, checkpoint.save), ())
            if job.name in self.request.evals and job.state != "done" and (checkpoint.name, job.name) not in scheduled
        ]

    def _drop_unwanted(self, pairs: Sequence[_Pair]) -> None:
        """Drop waiting evals of a checkpoint that has stopped being the latest, and those of ``forget_other_evals``."""
        scheduled, by_save = {(each.name, name) for each, name in pairs}, self.folder.catalog.evals_by_save()
        for number, job in self.folder.catalog.jobs_of(EvalJob).items():
            if job.name in self.request.evals:
                is_overtaken = self._every(job.name) == LATEST and (job.checkpoint, job.name) not in scheduled
                # A chain that has begun is finished, or a slow conversion would never be followed by its eval.
                has_begun = any(e.started for e in (job, *eval_needs.needed(job, by_save[job.checkpoint, job.save])))
                is_unwanted = is_overtaken and job.state == "due" and not (job.by_name or has_begun)
            else:
                is_unwanted = self.request.forget_other_evals and job.state != "done"
            if is_unwanted and self.jobs.is_idle(number):
                del self.folder.catalog.jobs[number]

    async def _add_jobs(self, pairs: Sequence[_Pair], *, retry: bool) -> None:
        request, catalog, known = self.request, self.folder.catalog, self._known()
        owner, new = self.memory.caller.key if request.wait_for_completion else "", []
        again = await self._to_run_again(pairs, retry=retry)
        for checkpoint, name in pairs:
            job = EvalJob.on(checkpoint, name=name, owner=owner, attempts=request.max_attempts)
            job.by_name, subfolder = bool(request.checkpoint), f"{name}/{checkpoint.name}.{checkpoint.save[:6]}"
            if found := known.get((checkpoint.name, checkpoint.save, name)):
                number, earlier = found
                if number not in again:
                    earlier.by_name |= job.by_name
                    continue
                job.announced = earlier.announced and not earlier.has_unreadable_metrics
                catalog.give_up_results(earlier)
                del catalog.jobs[number]
                # A retry gets a new folder, and so new copies of its configs, which may have been mended.
                job.by_name, subfolder = retry or earlier.by_name, f"{subfolder}.{number}"
            new.append((job, subfolder))
        if not new:
            return
        for name in dict.fromkeys(job.name for job, _ in new):  # a mistake must show before any job is stored
            await self._check(request.evals[name])
        results = await self._results_dir()
        for job, subfolder in new:
            job.results = f"{results}/{subfolder}"
            catalog.add_job(job)

    async def _to_run_again(self, pairs: Sequence[_Pair], *, retry: bool) -> set[int]:
        """The jobs to retry, and those that are done but have lost the results which a job that is to run needs."""
        needs, known, again = self.request.needs(), self._known(), set()
        needed: dict[int, EvalJob] = {}
        for checkpoint, name in pairs:
            number, job = known.get((checkpoint.name, checkpoint.save, name), (0, None))
            if job and retry and (job.state == "failed" or job.has_unreadable_metrics):
                again.add(number)
            if not job or number in again or (job.state == "due" and number not in self.jobs.running):
                found = (known.get((checkpoint.name, checkpoint.save, each)) for each in needs[name])
                needed |= {n: each for n, each in filter(None, found) if each.state == "done"}
        calls = [op(api.exists, path=job.results) for job in needed.values()]
        present = await self.folder.host.call(*calls) if calls else ()
        lost = (
            n for (n, job), exists in zip(needed.items(), present, strict=True) if job.results_removed or not exists
        )
        return {*again, *lost}

    async def _check(self, spec: Eval) -> None:
        job_spec = await JobSpec.prepare(self.folder.host, spec)
        ArrayScript.of(job_spec)
        for path in spec.configs:
            await self.folder.host.resolve("the config", path, "file", job_spec.workdir)

    async def _results_dir(self) -> str:
        folder = self.folder
        if not self.request.results_dir:
            return f"{folder.root}/{eval_results.DEFAULT_FOLDER}"
        results = await folder.host.resolve("results_dir", self.request.results_dir, None, folder.root)
        members = (member for each in folder.snapshot.checkpoints for member in each.members)
        if any(f"{results}/".startswith(f"{folder.root}/{member}/") for member in members):
            raise InputError(f"results_dir {results} is inside a checkpoint, and would be deleted with it")
        return results

    async def _follow_results(self) -> None:
        """Correct the paths of results after a move. An eval that has not started takes its path from the request."""
        jobs = self.folder.catalog.jobs_of(EvalJob).values()
        await eval_results.follow_move(self.folder, [job for job in jobs if job.started])
        if waiting := [job for job in jobs if not job.started and job.name in self.request.evals]:
            results = await self._results_dir()
            for job in waiting:
                job.results = f"{results}/{job.name}/{posixpath.basename(job.results)}"

    async def _prepare(self, _: int, job: CheckpointJob) -> ArrayScript:
        assert isinstance(job, EvalJob)
        host, spec = self.folder.host, self.request.evals[job.name]
        env = checkpoint_env(self.folder.snapshot, self.folder.require(job.checkpoint))
        env |= {"CKPT_EVAL": job.name, "CKPT_RESULTS": job.results, "CKPT_METRICS": job.metrics_file}
        needed = eval_needs.needed(job, self.folder.catalog.evals_by_save()[job.checkpoint, job.save])
        env |= {eval_needs.variable(each.name): each.results for each in needed}
        await host.one(api.make_folder, path=job.results)
        job_spec = await spec_with(host, spec, env, f"eval-{job.name}", f"{job.results}/eval.log")
        for config in spec.configs:
            path = await host.resolve("the config", config, "file", job_spec.workdir)
            text = await host.one(api.read, path=path, limit=_CONFIG_BYTES) or ""
            if len(text.encode(errors="surrogateescape")) >= _CONFIG_BYTES:
                raise InputError(f"the config {path} is larger than {_CONFIG_BYTES >> 20} MiB")
            # It is written only once, so that every attempt runs with the same config.
            await host.one(api.claim, path=f"{job.results}/{posixpath.basename(config)}", text=text)
        return ArrayScript.of(job_spec, job.metrics_file)

    async def _report(self, jobs: Sequence[EvalJob]) -> EvalReport:
        """A failed eval is an error only once, so that scheduled tasks do not keep failing, unless the task waits."""
        errors = []
        for job in (job for job in jobs if job.state == "failed"):
            if job.held_by:
                self.log.warning("The %s %s", job.title, job.detail)
                continue
            if self.request.wait_for_completion or not job.reported:
                held = [e.name for e in jobs if (e.checkpoint, e.held_by) == (job.checkpoint, job.name)]
                holding = f", which holds {' and '.join(held)}," if held else ""
                errors.append(f"the {job.title}{holding} {job.detail}")
            else:
                self.log.warning("The %s still holds its checkpoint: it %s", job.title, job.detail)
            job.reported = True
        spent = await self._settle_cost()
        await self.folder.store.commit()
        if spent["jobs"]:
            self.log.info("%s", cost.describe(spent))
        if warning := unreadable_metrics(jobs):
            self.log.warning("%s", warning)
        evals = [job.model_dump(include=_REPORTED) | {"state": _state(job)} for job in jobs]
        return EvalReport(path=self.folder.root, evals=evals, errors=errors, cost=spent)

    async def _settle_cost(self) -> cost.Cost:
        """Give each eval that has ended its cost, and return their sum."""
        ended = [job for job in self.folder.catalog.jobs_of(EvalJob).values() if job.tallies]
        tallies = [each for job in ended for each in job.tallies]
        accounts = await cost.Accounts.fetch(self.folder.host, tallies)
        for job in ended:
            job.cost, job.tallies = dict(accounts.cost(job.tallies)), []
        return accounts.cost(tallies)
