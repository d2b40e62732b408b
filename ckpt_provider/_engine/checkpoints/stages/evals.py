"""Evaluate checkpoints: one Slurm job for each save and each eval that has no record."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, field_validator, model_validator

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.arrays.array_script import ArrayScript
from ckpt_provider._engine.checkpoints.jobs.dispatcher import METRICS_FILE, JobDispatcher
from ckpt_provider._engine.checkpoints.jobs.env import checkpoint_env, spec_with
from ckpt_provider._engine.checkpoints.jobs.kinds import CheckpointJob, EvalJob
from ckpt_provider._engine.checkpoints.managed_folder import ManagedFolder
from ckpt_provider._engine.checkpoints.retention.warnings import unreadable_metrics
from ckpt_provider._engine.checkpoints.run_folder import RunFolder
from ckpt_provider._engine.checkpoints.run_location import RunLocation
from ckpt_provider._engine.checkpoints.snapshot.model import Checkpoint
from ckpt_provider._engine.checkpoints.stages.base import Stage
from ckpt_provider._engine.config.fields import argument
from ckpt_provider._engine.config.parsing import StringList, whole_number
from ckpt_provider._engine.jobs.request import CommandRequest
from ckpt_provider._engine.slurm.job_spec import JobSpec
from ckpt_provider._engine.state.store import STATE_FOLDER
from ckpt_provider._engine.transport.host import op
from ckpt_provider.errors import InputError

LATEST = "latest"
_CONFIG_BYTES = 16 << 20
_Pair = tuple[Checkpoint, str]


def _every(value: Any) -> Any:
    text = str(whole_number(value)).strip().lower()
    if not re.fullmatch(rf"all|{LATEST}|0*[1-9][0-9]*", text):
        raise ValueError(f"cannot read {value!r}; write all, {LATEST} or a number of steps")
    return text if text == LATEST else 1 if text == "all" else int(text)


Every = Annotated[int | str, BeforeValidator(_every)]


class Eval(CommandRequest):
    configs: StringList = ()
    """Files to copy into ``$CKPT_RESULTS`` once, before the first attempt."""
    every: Every | None = None
    """Which checkpoints get this eval, in place of the training run's ``every``."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len({posixpath.basename(path) for path in self.configs}) < len(self.configs):
            raise ValueError("two of its configs have the same name, and would overwrite each other")
        return self


class EvalRequest(RunLocation):
    evals: dict[str, Eval] = argument(min_length=1)
    """The evals by name. Each has ``script_path`` or ``command``, and may have ``script_args``, ``workdir``,
    ``options``, ``env``, ``configs`` and ``every``. docs/lifecycle.md lists the variables that its job gets."""
    every: Every = argument("all")
    """Which checkpoints are evaluated: ``all``, the ``latest``, or those whose step is a multiple of a number."""
    checkpoint: str | None = None
    """Evaluate only this checkpoint, given by its name or step, even if its eval has failed before."""
    results_dir: str | None = None
    """The folder in which each job gets a folder of its own. By default it is ``.ckpt/evals`` in ``path``."""
    max_running: int = argument(4, ge=1)
    """The most eval jobs of this training run that are queued or running at once."""
    max_attempts: int = argument(3, ge=1)
    """How many times an eval may be tried. A try that ends in preemption or a node failure does not count."""
    retry_failed: bool = False
    """Run again the evals that have failed for good, or whose metrics could not be read."""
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
        return evals

    def required(self) -> dict[str, int]:
        """The evals that a checkpoint must wait for before it is deleted, as ``require_evals`` takes them."""
        spacing = {name: each.every or self.every for name, each in self.evals.items()}
        return {name: every for name, every in spacing.items() if isinstance(every, int)}


class Evals(Stage[EvalRequest]):
    line = "evals"

    async def _pass(
        self, request: EvalRequest, folder: ManagedFolder, dispatcher: JobDispatcher
    ) -> dict[str, Any] | None:
        if request.checkpoint and self.memory.wanted is None:
            await self.wait_for_collector(folder, request.checkpoint)
        await self._settle(folder, dispatcher)
        await _follow_results(request, folder, dispatcher)
        is_first, targets = self.memory.wanted is None, self._targets(folder, request.checkpoint)
        pairs = list(_pairs(request, targets))
        if is_first and not request.checkpoint:
            _drop_unwanted(request, folder, dispatcher, pairs)
        pairs += _unfinished(request, folder, targets, pairs)
        # Only a person's request tries again what has failed for good.
        again = is_first and (request.retry_failed or bool(request.checkpoint))
        await self._add_jobs(request, folder, pairs, again=again)
        await folder.store.commit()
        self._remember(targets)
        ours = [number for number, job in dispatcher.due().items() if job.name in request.evals]
        refusals = await dispatcher.dispatch(ours, request.max_running, lambda _, e: self._prepare(request, folder, e))
        if refusals:
            raise InputError("\n".join(refusals))
        latest, evals = _latest_records(folder), folder.catalog.jobs_of(EvalJob)
        records = [evals[latest[each.name, each.save, name]] for each, name in pairs]
        counts = {state: sum(each.state == state for each in records) for state in ("done", "due", "failed")}
        self.log_once(
            "status", f"Evals: {counts['done']} done, {counts['due']} queued or running, {counts['failed']} failed"
        )
        if counts["due"] and request.wait_for_completion:
            return None
        return await self._outcome(request, folder, records)

    async def _add_jobs(self, request: EvalRequest, folder: RunFolder, pairs: Sequence[_Pair], *, again: bool) -> None:
        catalog, latest = folder.catalog, _latest_records(folder)
        new, evals = [], catalog.jobs_of(EvalJob)
        for checkpoint, name in pairs:
            number = latest.get((checkpoint.name, checkpoint.save, name))
            if number and again and _can_be_retried(evals[number]):
                del catalog.jobs[number]
            elif number:
                catalog.jobs[number].by_name |= bool(request.checkpoint)
                continue
            # What is tried again gets a new folder, and so new copies of its configs, which may have been mended.
            new.append(
                (checkpoint, name, f"{checkpoint.name}.{checkpoint.save[:6]}" + (f".{number}" if number else ""))
            )
        if not new:
            return
        for name in dict.fromkeys(name for _, name, _ in new):  # a mistake must show before anything is leased
            await self._check(request.evals[name])
        results = await _results_dir(request, folder)
        for checkpoint, name, own in new:
            catalog.add_job(
                EvalJob.on(
                    checkpoint,
                    name=name,
                    owner=self.memory.caller.key if request.wait_for_completion else "",
                    attempts=request.max_attempts,
                    by_name=bool(request.checkpoint) or (checkpoint.name, checkpoint.save, name) in latest,
                    results=f"{results}/{name}/{own}",
                )
            )

    async def _check(self, spec: Eval) -> None:
        host = self.host.cluster
        launch = await JobSpec.prepare(host, spec, spec.command)
        ArrayScript.of(launch, "")
        for path in spec.configs:
            await host.resolve("the config", path, "file", launch.workdir)

    async def _prepare(self, request: EvalRequest, folder: RunFolder, job: CheckpointJob) -> ArrayScript:
        host, spec, metrics = folder.host, request.evals[job.name], f"{job.results}/{METRICS_FILE}"
        env = checkpoint_env(folder.snapshot, folder.require(job.checkpoint))
        env |= {"CKPT_EVAL": job.name, "CKPT_RESULTS": job.results, "CKPT_METRICS": metrics}
        await host.one(api.make_folder, path=job.results)
        launch = await spec_with(host, spec, spec.command, env, f"eval-{job.name}", f"{job.results}/eval.log")
        for config in spec.configs:
            path = await host.resolve("the config", config, "file", launch.workdir)
            text = await host.one(api.read, path=path, limit=_CONFIG_BYTES) or ""
            if len(text.encode(errors="surrogateescape")) >= _CONFIG_BYTES:
                raise InputError(f"the config {path} is larger than {_CONFIG_BYTES >> 20} MiB")
            # Written once, so that every attempt runs with the same.
            await host.call(op(api.claim, path=f"{job.results}/{posixpath.basename(config)}", text=text))
        return ArrayScript.of(launch, metrics)

    async def _outcome(self, request: EvalRequest, folder: RunFolder, records: Sequence[EvalJob]) -> dict[str, Any]:
        """A failure fails one task, or every task that waits for it. A schedule would raise it for ever."""
        failed = [each for each in records if each.state == "failed"]
        errors = [each for each in failed if request.wait_for_completion or not each.reported]
        for job in failed:
            if job not in errors:
                self.log.warning("The %s still holds its checkpoint: it %s", job.title, job.detail)
            job.reported = True
        await folder.store.commit()
        if warning := unreadable_metrics(records):
            self.log.warning("%s", warning)
        fields = {"checkpoint", "step", "name", "state", "detail", "results", "metrics"}
        return {
            "path": folder.root,
            "evals": [each.model_dump(include=fields) for each in records],
            "errors": [f"the {each.title} {each.detail}" for each in errors],
        }


def _can_be_retried(job: EvalJob) -> bool:
    return job.state == "failed" or job.has_unreadable_metrics


async def _follow_results(request: EvalRequest, folder: RunFolder, dispatcher: JobDispatcher) -> None:
    """An eval that has not begun has no folder to look for, and takes its place from the request."""
    evals = folder.catalog.jobs_of(EvalJob).values()
    await dispatcher.follow_results(each for each in evals if each.started)
    if waiting := [each for each in evals if not each.started and each.name in request.evals]:
        results = await _results_dir(request, folder)
        for job in waiting:
            job.results = f"{results}/{job.name}/{posixpath.basename(job.results)}"


def _spacing(request: EvalRequest, name: str) -> int | str:
    return request.evals[name].every or request.every


def _pairs(request: EvalRequest, targets: Sequence[Checkpoint]) -> Iterator[_Pair]:
    """What must have been evaluated, the newest first."""
    latest = max(targets, key=lambda each: each.by_time, default=None)
    for checkpoint in reversed(targets):
        for name in request.evals:
            every = _spacing(request, name)
            if request.checkpoint or (
                checkpoint is latest if isinstance(every, str) else not (checkpoint.step or 0) % every
            ):
                yield checkpoint, name


def _unfinished(
    request: EvalRequest, folder: RunFolder, targets: Sequence[Checkpoint], pairs: Sequence[_Pair]
) -> list[_Pair]:
    """Evals that were asked for earlier, and still hold a checkpoint although they are no longer due on it."""
    scheduled, dispatcher = {(each.name, name) for each, name in pairs}, folder.catalog.evals_by_save()
    return [
        (checkpoint, job.name)
        for checkpoint in targets
        for job in dispatcher.get((checkpoint.name, checkpoint.save), ())
        if job.name in request.evals and job.state != "done"
        if (checkpoint.name, job.name) not in scheduled
    ]


def _drop_unwanted(request: EvalRequest, folder: RunFolder, dispatcher: JobDispatcher, pairs: Sequence[_Pair]) -> None:
    """Forget what waits for a checkpoint that is the latest no more, and, if asked to, evals that exist no more."""
    scheduled = {(each.name, name) for each, name in pairs}
    for number, job in folder.catalog.jobs_of(EvalJob).items():
        if job.state == "done" or not dispatcher.is_idle(number):
            continue
        if job.name in request.evals:
            is_overtaken = _spacing(request, job.name) == LATEST and (job.checkpoint, job.name) not in scheduled
            is_unwanted = is_overtaken and job.state == "due" and not (job.by_name or job.started)
        else:
            is_unwanted = request.forget_other_evals
        if is_unwanted:
            del folder.catalog.jobs[number]


async def _results_dir(request: EvalRequest, folder: RunFolder) -> str:
    if not request.results_dir:
        return f"{folder.root}/{STATE_FOLDER}/evals"
    results = await folder.host.resolve("results_dir", request.results_dir, None, folder.root)
    members = (member for each in folder.snapshot.checkpoints for member in each.members)
    if any(f"{results}/".startswith(f"{folder.root}/{member}/") for member in members):
        raise InputError(f"results_dir {results} is inside a checkpoint, and would be deleted with it")
    return results


def _latest_records(folder: RunFolder) -> dict[tuple[str, str, str], int]:
    dispatcher = folder.catalog.jobs_of(EvalJob).items()
    return {(each.checkpoint, each.save, each.name): number for number, each in dispatcher}
