#!/bin/bash
#SBATCH --ntasks=2
#SBATCH --time=4:00:00
# One test config on one checkpoint. The tester itself loops over that config's tasks.
# Add your own lines for GPUs and the partition above.
set -euo pipefail
export PYTHONPATH=../..:${PYTHONPATH:-}
task=$1 config=$2 test_config=$3
shift 3

# The configs are the copies beside the results, so every attempt runs with the same.
srun python -u "${HULK_TESTER:-../../test_mae.py}" \
    --spec_ginfo_index "$task" \
    --config "$CKPT_RESULTS/${config##*/}" \
    --test_config "$CKPT_RESULTS/${test_config##*/}" \
    --expname "${CKPT_EVAL}_$CKPT_STEP" \
    --port "$((20000 + SLURM_JOB_ID % 10000))" \
    --load-path "$CKPT_PATH" \
    "$@"
