"""Find the mistakes in a campaign, and in the jobs before and after it, while nothing has been submitted."""

import posixpath
import re

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.arrays import campaign_paths, join_run
from ckpt_provider._engine.arrays.campaign_spec import CampaignSpec
from ckpt_provider._engine.arrays.cluster_limits import settings_for
from ckpt_provider._engine.arrays.ledger import Ledger
from ckpt_provider._engine.arrays.request import TileRequest
from ckpt_provider._engine.jobs.request import JobRequest, checked_spec
from ckpt_provider._engine.operation import Log
from ckpt_provider._engine.slurm import commands, exit_status, options, parse, units
from ckpt_provider._engine.slurm.exit_status import SubmitError
from ckpt_provider._engine.slurm.job_spec import JobSpec
from ckpt_provider._engine.slurm.options import Options
from ckpt_provider._engine.state.store import Store
from ckpt_provider._engine.transport.host import Host
from ckpt_provider.errors import InputError, SetupError


async def check(
    host: Host, request: TileRequest, prepare_script: str, merge_script: str, log: Log, *, cancel_with: bool = True
) -> CampaignSpec | None:
    """
    Raise for the first mistake. Returns the tiles' spec, unless the prepare job has yet to write their script.

    A script that does not exist is no mistake if the prepare script names it.

    :param cancel_with: Whether the DAG submits the prepare and merge jobs with that argument. Released DAGs do not.
    """
    options.from_mapping(request.options)
    workdir = await host.resolve("workdir", request.workdir or "~", "folder")

    async def job(script: str) -> JobSpec:
        sensor = "the sensor" if cancel_with else None
        asked = JobRequest.read(script_path=script, workdir=workdir, wait_for_completion=False, cancel_with=sensor)
        return await checked_spec(host, asked)

    prepare = await job(prepare_script) if prepare_script else None
    spec = merge = None
    if not request.script_path or await _is_there(host, request.script_path, workdir, prepare, log):
        spec = await CampaignSpec.prepare(host, request)
        request = spec.request
        await settings_for(host, spec, poll_interval=0)
    elif request.tiles or request.all_tiles:
        request = TileRequest.completed_by(request, None)
    await _check_tiles(host, request, workdir)
    if merge_script and await _is_there(host, merge_script, workdir, prepare, log):
        merge = await job(merge_script)
    # The first job needs no trial, since Slurm is about to be asked for it in earnest.
    for job_spec in (spec.job_spec if spec and prepare else None, merge):
        if job_spec:
            await _try_options(host, job_spec, log)
    return spec


async def _is_there(host: Host, script: str, workdir: str, prepare: JobSpec | None, log: Log) -> bool:
    if not prepare or (await host.one(api.locate, path=script, base=workdir))["kind"]:
        return True
    path = await host.resolve("the script", script, None, workdir)
    if not re.search(rf"(?<![\w.-]){re.escape(posixpath.basename(script))}(?![\w-]|\.\w)", prepare.script.text):
        raise SetupError(
            f"the script {path} does not exist on {host.where}; create it or correct the path. "
            f"If the prepare job writes it, name it in {prepare.script.source}; a comment will do"
        )
    log.info("%s does not exist yet, so it is not checked. The prepare script names it, and may write it", path)
    return False


async def _check_tiles(host: Host, request: TileRequest, workdir: str) -> None:
    _, folder = await campaign_paths.locate(host, request.tile_output, workdir)
    store = Store(host, folder, Ledger())
    await store.refresh()
    try:
        join_run.full_set(store.value, request.tiles, request.all_tiles, reset=request.reset_all_tiles)
    except InputError as error:
        raise InputError(f"{error}. If they belong to it, give the whole campaign in all_tiles") from None


async def _try_options(host: Host, job_spec: JobSpec, log: Log) -> None:
    """Raise if sbatch would refuse the job's options. Warn if it only says that the job could not start now."""
    own = job_spec.effective
    if own.keys() & {"hetjob", "packjob"}:  # the options of its parts cannot be told apart here
        return
    trial: Options = {name: value for name, value in own.items() if name != "array"} | {"test-only": None}
    (result,) = await host.call(commands.sbatch(trial, "--wrap=true", job_spec.workdir, job_spec.overruled))
    if result["status"] == 0:
        return
    kind, said = exit_status.refusal(result["status"], result["stderr"]), exit_status.error_text(result)
    if kind is SubmitError.BAD_INPUT or (kind is SubmitError.UNEXPLAINED and await _exceeds_every_node(host, own)):
        raise InputError(
            f"Slurm would refuse {job_spec.script.source}; correct its options or #SBATCH lines. sbatch said: {said}"
        )
    if kind is SubmitError.UNEXPLAINED:  # it has the same words for nodes that are down as for those that do not exist
        log.warning("Slurm could not start %s now, and may refuse it. sbatch said: %s", job_spec.script.source, said)


async def _exceeds_every_node(host: Host, own: Options) -> bool:
    (sinfo,) = await host.call(commands.sinfo(own.get("clusters")))
    sizes = [each.node_megabytes for each in parse.partitions(exit_status.stdout("sinfo", sinfo))]  # 0 if unknown
    return bool(sizes) and all(sizes) and (units.megabytes(own.get("mem") or "") or 0) > max(sizes)
