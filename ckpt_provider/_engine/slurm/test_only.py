"""Ask Slurm whether it would take a job, without submitting one."""

from ckpt_provider._engine.operation import Log
from ckpt_provider._engine.slurm import commands, errors, exit_status, parse, units
from ckpt_provider._engine.slurm.errors import SubmitError
from ckpt_provider._engine.slurm.job_spec import JobSpec
from ckpt_provider._engine.slurm.options import Options
from ckpt_provider._engine.transport.host import Host
from ckpt_provider.errors import InputError


async def try_options(host: Host, job_spec: JobSpec, log: Log) -> None:
    """Raise if sbatch would refuse the job's options. Warn if it only says that the job could not start now."""
    own = job_spec.effective
    if own.keys() & {"hetjob", "packjob"}:  # the options of its parts cannot be told apart here
        return
    options: Options = {name: value for name, value in own.items() if name != "array"} | {"test-only": None}
    (result,) = await host.call(commands.sbatch(options, "--wrap=true", job_spec.workdir, job_spec.overruled))
    if result["status"] == 0:
        return
    kind, said = errors.refusal(result["status"], result["stderr"]), exit_status.error_text(result)
    if kind is SubmitError.BAD_INPUT or (kind is SubmitError.UNEXPLAINED and await _exceeds_every_node(host, own)):
        raise InputError(
            f"Slurm would refuse {job_spec.script.source}; correct its options or #SBATCH lines. sbatch said: {said}"
        )
    if kind is SubmitError.UNEXPLAINED:  # it has the same words for nodes that are down as for those that do not exist
        log.warning("Slurm could not start %s now, and may refuse it. sbatch said: %s", job_spec.script.source, said)


async def _exceeds_every_node(host: Host, options: Options) -> bool:
    (sinfo,) = await host.call(commands.sinfo(options.get("clusters")))
    sizes = [each.node_megabytes for each in parse.partitions(exit_status.stdout("sinfo", sinfo))]  # 0 if unknown
    return bool(sizes) and all(sizes) and (units.megabytes(options.get("mem") or "") or 0) > max(sizes)
