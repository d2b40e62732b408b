"""What a user asks of one job, and the sbatch options that follow from it."""

import posixpath
import re
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, model_validator

from ckpt_provider._engine.config.parsing import FreeText
from ckpt_provider._engine.jobs.references import References
from ckpt_provider._engine.ranges import Ranges, range_list
from ckpt_provider._engine.slurm import array_option, script_checks
from ckpt_provider._engine.slurm.job_spec import JobSpec, ScriptRequest
from ckpt_provider._engine.slurm.options import Options
from ckpt_provider._engine.transport.host import Host
from ckpt_provider.errors import InputError

MAIN = """
ckpt_start "$ckpt_task" "$(readlink /proc/$$/fd/1)" "$(readlink /proc/$$/fd/2)"
(ckpt_enter && ckpt_become "$ckpt_folder/script") <&0 &
ckpt_wait
[[ -e $ckpt_folder/$ckpt_task.resubmitted ]] && ckpt_fail_for_resubmitting
ckpt_exited "$ckpt_task"
ckpt_notice_preemption
ckpt_end "$ckpt_code"
"""


class JobRequest(ScriptRequest):
    default_name: str = "job"
    array: Annotated[str, BeforeValidator(range_list)] | None = None
    """Submit a job array with these indices, such as ``0-99%10``. A retry submits only those that failed."""
    depends_on: References = []
    """The ids of jobs that must end before this one starts."""
    dependency_type: Literal["afterok", "afterany", "afternotok", "after", "aftercorr"] = "afterok"
    """How those jobs must end, in the words of sbatch's ``--dependency``."""
    wait_for_completion: bool = True
    """If false, the task succeeds as soon as the job is queued."""
    cancel_with: str | None = None
    """With ``wait_for_completion=False``, the id of the later task that waits for the job. The job is cancelled if a
    person marks that task or the DAG run failed, or if the DAG run times out."""
    job_key: FreeText | None = None
    """Tasks that give the same key share one live job, even across DAG runs."""
    once: bool = False
    """Skip the task if a job with this ``job_key`` has ever succeeded."""
    state_dir: str | None = None
    """The folder for ``.ckpt/``, which the compute nodes must be able to write. By default it is ``workdir``."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.once and not self.job_key:
            raise ValueError("once needs a job_key, to say which jobs count as the same")
        return self

    @property
    def may_resubmit_itself(self) -> bool:
        return not (self.wait_for_completion or self.cancel_with)


async def checked_spec(host: Host, request: JobRequest) -> JobSpec:
    """Read the job's script, and raise for every mistake that the script and the request show by themselves."""
    job_spec = await JobSpec.prepare(host, request)
    if array_of(request, job_spec):
        script_checks.refuse_commands_by_path(job_spec.script, is_array=True)
    return job_spec


def job_name(request: JobRequest, job_spec: JobSpec) -> str:
    return job_spec.effective.get("job-name") or request.file_name or request.default_name


def array_of(request: JobRequest, job_spec: JobSpec) -> tuple[Ranges, int | None] | None:
    """The array's indices, and its ``%N`` if it has one."""
    text = request.array or job_spec.effective.get("array")
    return array_option.parse(text) if text else None


def cluster_of(request: JobRequest, job_spec: JobSpec) -> str | None:
    asked = job_spec.effective.get("clusters")
    clusters = {each.cluster for each in request.depends_on if each.cluster} | ({asked} if asked else set())
    if len(clusters) > 1:
        raise InputError(f"a job can only depend on jobs of its own cluster, not across {sorted(clusters)}")
    return next(iter(clusters), None)


def sbatch_options(request: JobRequest, job_spec: JobSpec) -> Options:
    """What we add to the user's own options."""
    added: Options = {}
    if cluster := cluster_of(request, job_spec):
        added["clusters"] = cluster
    # %x would show our token, and a user's tools look for the log under the plain name.
    plain = job_name(request, job_spec).replace("%", "%%")
    for name in ("output", "error"):
        pattern = job_spec.option(name)
        if pattern and "%" in job_spec.cwd:  # Slurm would put the folder before it, and take that for a pattern too
            pattern = added[name] = posixpath.join(job_spec.cwd.replace("%", "%%"), pattern)
        if "%x" in pattern:
            added[name] = re.sub(r"%[%x]", lambda match: plain if match[0] == "%x" else "%%", pattern)
    # An upstream task's id may carry ";cluster", which --dependency does not take.
    conditions = [re.sub(r";[\w.-]+", "", job_spec.option("dependency"))]
    if request.depends_on:
        conditions.append(":".join([request.dependency_type, *(each.label for each in request.depends_on)]))
    if any(conditions):
        added["dependency"] = ",".join(filter(None, conditions))
        # Otherwise a job whose dependency failed would stay pending for ever.
        added["kill-on-invalid-dep"] = job_spec.effective.get("kill-on-invalid-dep") or "yes"
    return added
