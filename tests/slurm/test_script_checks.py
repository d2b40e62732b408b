import pytest

from ckpt_provider._engine.ranges import Ranges
from ckpt_provider._engine.slurm import array_option, script_checks
from ckpt_provider._engine.slurm.script import Script
from ckpt_provider.errors import InputError


def check(body):
    script = Script.parse(f"#!/bin/bash\n{body}\n", "/w/job.sh")
    script_checks.refuse_resubmission(script, "/w/job.sh", "/w")
    script_checks.refuse_commands_by_path(script, is_array=True, index_is_its_own=False)


@pytest.mark.parametrize(
    ("body", "line"),
    [
        ("sbatch $0", 2),
        ('echo "going on"; sbatch --dependency=afterany:$SLURM_JOB_ID "${BASH_SOURCE[0]}"', 2),
        ('echo "next: $(sbatch --parsable $0)"', 2),
        ("\nsbatch \\\n  --time=10 \\\n  ./job.sh 2", 3),
        ("cd $SLURM_SUBMIT_DIR\n[ -e done ] || /usr/bin/sbatch job.sh", 3),
        ("cd elsewhere\nsbatch /w/job.sh", 3),
        ('ssh login1 "sbatch $SLURM_SUBMIT_DIR/job.sh"', 2),
        ('SELF=$(realpath "$0")\nagain() {\n  sbatch "$SELF"\n}', 4),
        ('subprocess.run(["sbatch", __file__])', 2),
        ("sbatch < $0", 2),
        ("/opt/slurm/bin/scancel $SLURM_JOBID", 2),
        ("$SLURM_HOME/bin/scontrol requeue ${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID", 2),
        ("me=$(/usr/bin/scontrol show job $SLURM_JOB_ID | grep Command)", 2),
    ],
)
def test_refused_with_the_line(body, line):
    with pytest.raises(InputError, match=f"^line {line} of /w/job.sh, `"):
        check(body)


@pytest.mark.parametrize(
    "body",
    [
        "# usage: sbatch job.sh",
        "run  # or sbatch $0",
        '[ $# = 1 ] || { echo "Usage: sbatch $0 FILE"; exit 1; }',
        "cat <<EOF\nStart it with\n  sbatch $0\nEOF",
        'if [ -z "${SLURM_JOB_ID:-}" ]; then\n  exec sbatch "$0"\nfi',
        'case "$1" in submit) sbatch "$0" run;; esac',
        "sbatch next/job.sh",
        "cd stage2; sbatch job.sh",
        'HERE=$(dirname "$0"); sbatch $HERE/merge.sh',
        'sbatch "$(dirname "$0")/merge.sh"',
        'sbatch "${0%/*}/merge.sh"',
        "awk '{print $0}' list | xargs -n1 sbatch other.sh",
        "/usr/bin/scontrol show hostnames $SLURM_JOB_NODELIST",
        "scontrol requeue $SLURM_JOB_ID",
    ],
)
def test_let_through(body):
    check(body)


@pytest.mark.parametrize(("tiles", "step"), [("7", 1), ("0-9", 1), ("2-8:3", 3), ("1,3,4", 1), ("1-2,4-5", 1)])
def test_the_step_of_an_array(tiles, step):
    assert f"_STEP={step}\n" in array_option.exports(Ranges.parse(tiles))
