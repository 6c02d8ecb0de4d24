"""Prints this folder for the batch scripts, which SLURM runs from a copy elsewhere."""

from pathlib import Path

print(Path(__file__).parent)
