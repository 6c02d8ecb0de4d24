#!/bin/bash
# Prepare shards on a node without GPUs, so that none waits for it. It uses every core it is given.
#
#   sbatch [--partition P --cpus-per-task N ...] slurm/prep.sbatch SOURCE OUT [prep settings]
#
#SBATCH --job-name=shardtune-prep
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=16
#SBATCH --time=4:00:00
#SBATCH --output=shardtune-prep-%j.out
exec "${SHARDTUNE_PYTHON:-python}" -P -m shardtune prep "$@"
