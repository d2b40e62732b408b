#!/bin/bash
#SBATCH --mem=123M
words=(a b)
echo "${#words[@]} {{ ds }} {% raw $SLURM_MEM_PER_NODE $SLURM_JOB_NAME" >"out/$1$TILE"
