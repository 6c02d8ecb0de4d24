#!/bin/bash
# A job array with one task for each fold of a cross-validated run. For five folds:
#
#   sbatch --array=0-4 [--partition P ...] slurm/folds.sbatch --data DIR --output RUN --folds 5
#
#SBATCH --job-name=shardtune
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=4:00:00
#SBATCH --signal=B:USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --output=shardtune-%A_%a.out
set -euo pipefail

fold=${SLURM_ARRAY_TASK_ID:?Pass --array=0-N to sbatch, where N is the last fold.}
scripts=$("${SHARDTUNE_PYTHON:-python}" -P -m shardtune.slurm)
exec bash "$scripts/job.sh" "$@" --fold "$fold"
