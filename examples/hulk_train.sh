#!/bin/bash
#SBATCH --ntasks=2
#SBATCH --time=24:00:00
# For the train_resume DAG, in place of --auto-resume. Its path is what --auto-resume was given, and its
# fallback_path what --load-path was. Add your own lines for GPUs and the partition above.
set -euo pipefail
export PYTHONPATH=../..:${PYTHONPATH:-}
read -ra ignore <<<"${HULK_IGNORE:-}"  # what not to load from the pretrained weights

flags=()
if [[ $CKPT_RESUME ]]; then
    flags=(--load-path "$CKPT_LOAD" --recover)  # a resumed run ignores nothing
elif [[ $CKPT_LOAD ]]; then
    flags=(--load-path "$CKPT_LOAD" ${ignore[0]:+--ignore "${ignore[@]}"})
fi

srun python -u "${HULK_TRAINER:-../../encoder_decoder.py}" \
    --config Hulk_vit-B.yaml \
    --expname Hulk_vit-B \
    --port "$((20000 + SLURM_JOB_ID % 10000))" \
    "${flags[@]}"
