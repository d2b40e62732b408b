"""The form of ``ci_tests``."""

from airflow.sdk import Param

from ckpt_provider._dag_tasks.ci_tests import configure, plan, verdict
from ckpt_provider._engine.ci import site_defaults
from ckpt_provider.forms._fields import section

__all__ = ["configure", "form", "plan", "verdict"]

_COUNT = {"type": ["null", "integer"], "minimum": 0}
_LIST = {"type": ["null", "array"], "items": {"type": "string"}}


def form(defaults_file: str | None = None) -> dict[str, Param]:
    """
    The DAG's params.

    :param defaults_file: A YAML file with a site's own defaults, by field name.
    """
    fields = {
        **section(
            "What to test",
            repository=(None, "A git URL, a path on the cluster, or `owner/name` on GitHub."),
            git_branch=(None, "The branch or tag. By default the repository's own default."),
            git_commit=(None, "A commit. It wins over the branch."),
            pr_number=(None, "A pull request. It wins over both, and supersedes older runs for it.", _COUNT),
            name=("mcp-pytest", "How the run's name begins."),
        ),
        **section(
            "How to test",
            install=(
                None,
                "Commands that run first, one a line, such as `pip install .[dev]`.",
                {"format": "multiline"},
            ),
            pytest_command=(None, "By default `pytest`. With `coverage run -m pytest`, coverage is reported."),
            pytest_markers=(None, "For pytest's `-m`, such as `gpu and not slow`."),
            marker_sets=(None, "Several, one a line, used if that is empty. Each gets a run with each image.", _LIST),
            pytest_args=(None, "More arguments for both passes, such as `-v`."),
            single_pass_args=(None, "More arguments for the first pass alone."),
            runner=(None, "What goes before the pytest command in the first pass, such as `python -m`."),
            launcher=(
                None,
                "The same for a second, distributed pass, such as `torchrun --nproc-per-node {world_size} -m`."
                " That pass needs two GPUs or more, and its world size is their number.",
            ),
            coverage=(True, "Combine and report coverage, if the tests collected any."),
        ),
        **section(
            "Where",
            backend=("mcli", "The MosaicML platform, or a Slurm cluster.", {"enum": ["mcli", "slurm"]}),
            cluster=(None, "With mcli, by default `r1z4`. With Slurm, another cluster than the login's own."),
            gpu_type=(None, "With mcli, by default `a100_40gb`. With Slurm, by default any."),
            gpu_num=(None, "GPUs, on one node. With mcli, by default 2. With Slurm, by default none.", _COUNT),
            image=(None, "With mcli, by default `mosaicml/pytorch:latest`. With Slurm, none is needed."),
            images=(None, "Several images, one a line, used if that is empty.", _LIST),
            timeout=(1800, "Seconds that a run may take once it has started.", {"minimum": 1}),
            queue_timeout=(None, "Seconds that it may take to start.", _COUNT),
            poll_interval=(30.0, "Seconds between looks at a run and its log.", {"exclusiveMinimum": 0}),
            mcli_conn_id=("mcli_default", "The Airflow connection to the platform."),
        ),
        **section(
            "Slurm",
            ssh_conn_id=(None, "The Airflow SSH connection to the cluster. Leave it empty for this machine."),
            workdir=(None, "The folder that gets `ci-logs/`. By default your home."),
            partition=(None, "As for sbatch."),
            account=(None, "As for sbatch."),
            cpus=(None, "CPUs for the run.", _COUNT),
            memory=(None, "Memory for the run, such as `32G`."),
            container=("auto", "What runs an image.", {"enum": ["auto", "apptainer", "pyxis"]}),
        ),
    }
    for name, value in (site_defaults.load(defaults_file) if defaults_file else {}).items():
        fields[name].value = value
    return fields
