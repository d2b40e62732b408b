"""Keep the variables of a job that we run inside from reaching the jobs that we submit."""

from fnmatch import fnmatchcase

_OF_AN_ALLOCATION = [
    "SLURM_*", "SLURMD_*", "SRUN_*", "SBATCH_CPU_BIND*", "SBATCH_MEM_BIND*", "PMI_*", "PMIX_*", "TMPDIR",
    "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK",
]  # fmt: skip
_OURS = ["TILE", "TILE_OUTPUT", "CKPT_*"]
PATTERNS = [*_OF_AN_ALLOCATION, *_OURS]
_OF_THE_SITE = {
    "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_SACK_KEY", "SLURM_SACK_SOCKET", "SLURM_MPI_TYPE",
    "SLURM_CLUSTERS", "SLURM_HOME", "SLURM_ROOT",
}  # fmt: skip
_INSIDE_A_JOB = {"SLURM_JOB_ID", "SLURM_JOBID"}
_INSIDE_OUR_JOB = "CKPT_SLURM_JOB"


def variables(environment: dict[str, str]) -> list[str]:
    """
    The variables that describe the job around us, such as its CPU binding. They make another job's ``srun`` fail.

    Outside a job there are none: what is set there, a person or the site has set on purpose.
    """
    if not _INSIDE_A_JOB & environment.keys():
        return []
    patterns = PATTERNS if _INSIDE_OUR_JOB in environment else _OF_AN_ALLOCATION
    return [name for name in environment.keys() - _OF_THE_SITE if any(fnmatchcase(name, each) for each in patterns)]
