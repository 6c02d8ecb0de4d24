"""sbatch scripts and submission."""
