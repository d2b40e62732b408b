#!/bin/bash
#SBATCH --array=1-10%4
#SBATCH --time=0:05:00
# The array script of example_array.py. It knows nothing of Airflow, and works under plain sbatch too.
n=$SLURM_ARRAY_TASK_ID
echo $((n * n)) >"out/$n.txt"
