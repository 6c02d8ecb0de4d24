#!/bin/bash
# A job array with one run for each line of TRIALS, such as `--relative-lr 0.004 --epochs 20`.
# Task N takes the Nth line that is not blank or a comment, and writes to RUNS/trial-N.
#
#   sbatch --array=1-N [--partition P ...] slurm/sweep.sbatch TRIALS RUNS --data DIR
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

task=${SLURM_ARRAY_TASK_ID:?Pass --array=1-N to sbatch, where N is the number of trials.}
trials=${1:?Give a file of trials.} runs=${2:?Give a folder for the runs.}
shift 2
line=$(tr -d '\r' <"$trials" | awk -v task="$task" 'NF && $1 !~ /^#/ && ++count == task')
read -ra trial <<<"${line:?$trials has no trial $task. They count from 1.}"

scripts=$("${SHARDTUNE_PYTHON:-python}" -P -m shardtune.slurm)
exec bash "$scripts/job.sh" "$@" "${trial[@]}" --output "$runs/trial-$task"
