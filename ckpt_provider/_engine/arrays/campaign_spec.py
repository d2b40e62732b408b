"""A campaign's script and arguments, read and checked against each other before anything runs."""

from dataclasses import dataclass
from typing import Self

from ckpt_provider._engine.agent import api
from ckpt_provider._engine.arrays import array_script, placeholder
from ckpt_provider._engine.arrays.array_script import ArrayScript
from ckpt_provider._engine.arrays.ledger import Ledger
from ckpt_provider._engine.arrays.placeholder import Placeholder
from ckpt_provider._engine.arrays.request import TileRequest
from ckpt_provider._engine.arrays.tile_pattern import TilePattern
from ckpt_provider._engine.config.spelling import argument
from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm import exit_status, script_checks
from ckpt_provider._engine.slurm.job_spec import JobSpec
from ckpt_provider._engine.transport.host import Host, op
from ckpt_provider.errors import InputError


@dataclass(frozen=True)
class CampaignSpec:
    job_spec: JobSpec
    request: TileRequest
    """The request, with its tiles and ``max_running`` filled in."""
    placeholder: Placeholder
    declared: Ranges
    """The tiles of the script's ``--array``, if they are the ones that run."""

    @classmethod
    async def prepare(cls, host: Host, request: TileRequest) -> Self:
        job_spec = await JobSpec.prepare(host, request)
        whole = request.completed_by(job_spec.effective.get("array"))
        found = placeholder.find(job_spec.script, request.placeholder, [*filter(None, job_spec.effective.values())])
        script_checks.refuse_commands_by_path(job_spec.script, is_array=True)
        array_script.check_options(job_spec, found.text)
        await job_spec.prepare_folders(host, found.text)
        if request.validate_command:
            argv = ["bash", "-nc", request.validate_command, "validate"]
            (result,) = await host.call(op(api.run, argv=argv, seconds=60, unset=[], env={}))
            if result["status"] in (1, 2):
                raise InputError(f"{argument('validate')} is not valid bash: {exit_status.error_text(result)}")
        return cls(job_spec, whole, found, Ranges() if request.tiles or request.all_tiles else whole.tiles)

    def check_indices(self, index_limit: int) -> None:
        """Refuse what needs Slurm's own indices to be the tiles, if they cannot be."""
        if self.request.tiles_per_job == 1 and self.request.tiles.spans[-1][1] < index_limit:
            return
        script_checks.refuse_commands_by_path(self.job_spec.script, is_array=True, index_is_its_own=False)
        if "aftercorr" in self.job_spec.option("dependency"):
            raise InputError(
                "--dependency=aftercorr would pair the wrong tasks, since these tiles are packed or past MaxArraySize "
                f"({index_limit}); write afterok"
            )

    def array_script(self, ledger: Ledger) -> ArrayScript:
        return ArrayScript(
            self.job_spec,
            TilePattern.parse(ledger.output),
            placeholder=self.placeholder.text,
            whole=self.declared or ledger.full,
            min_bytes=self.request.min_size,
            validate=self.request.validate_command,
        )
