"""Evals that need the results of others: their order, and which of one save's jobs may start. No I/O."""

import graphlib
import re
from collections.abc import Mapping, Sequence

from ckpt_provider._engine.checkpoints.job_kinds import EvalJob
from ckpt_provider._engine.config.yaml_files import nearest


def variable(name: str) -> str:
    """The variable in which an eval's dependants find its results."""
    return "CKPT_RESULTS_" + re.sub(r"[^A-Z0-9]", "_", name.upper())


def closure(needs: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    """
    For each eval, all that it needs, directly or through others.

    :raises ValueError: For an unknown name, a cycle, or two names that would share a variable.
    """
    if faults := [(name, each) for name in needs for each in needs[name] if each not in needs]:
        name, unknown = faults[0]
        meant = nearest(unknown, needs)
        hint = f"did you mean {meant}?" if meant else f"there are {', '.join(needs)}"
        raise ValueError(f"{name} needs {unknown!r}, which is not one of the evals; {hint}")
    try:
        order = list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as error:
        raise ValueError(f"{' needs '.join(reversed(error.args[1]))}, which is a cycle, so none could start") from None
    found: dict[str, list[str]] = {}
    for name in order:
        found[name] = list(dict.fromkeys(each for direct in needs[name] for each in (*found[direct], direct)))
        owners: dict[str, str] = {}
        for each in found[name]:
            if (other := owners.setdefault(variable(each), each)) != each:
                raise ValueError(f"{name} needs {other} and {each}, which would both be ${variable(each)}; rename one")
    return found


def needed(job: EvalJob, of_save: Sequence[EvalJob]) -> list[EvalJob]:
    return [each for each in of_save if each.name in job.needs]


def is_ready(job: EvalJob, of_save: Sequence[EvalJob]) -> bool:
    return set(job.needs) <= {each.name for each in of_save if each.state == "done" and not each.results_removed}


def failed_need(job: EvalJob, of_save: Sequence[EvalJob]) -> str:
    """The name of an eval that the job needs, and that has itself failed; empty if there is none."""
    return next((each.name for each in needed(job, of_save) if each.state == "failed" and not each.held_by), "")


def hold_or_free(job: EvalJob, of_save: Sequence[EvalJob]) -> None:
    """A job whose need has failed is stored as failed too, so that it is retried or released together with it."""
    if job.held_by or job.state == "due":
        job.held_by = failed_need(job, of_save)
        job.state = "failed" if job.held_by else "due"
        job.detail = job.held_by and f"is held, since it needs eval {job.held_by}, which failed"


def has_spent_results(job: EvalJob, of_save: Sequence[EvalJob], *, is_save_gone: bool) -> bool:
    """Whether the job's results are not to be kept, and nothing can have a use for them any more."""
    if job.keep_only is None or job.results_removed or not job.started:
        return False
    states = {each.state for each in of_save if each is job or job.name in each.needs}
    return states == {"done"} or (is_save_gone and "due" not in states)
