#!/bin/bash
# Train on one node, with a process for each GPU. Activate shardtune's environment, then:
#
#   sbatch [--partition P --gpus-per-node N ...] slurm/one-node.sbatch --data DIR --output RUN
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
#SBATCH --output=shardtune-%j.out
set -euo pipefail

scripts=$("${SHARDTUNE_PYTHON:-python}" -P -m shardtune.slurm)
exec bash "$scripts/job.sh" "$@"
