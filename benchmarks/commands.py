"""How the benchmarks start shardtune and its peers."""

import os
import sys
from pathlib import Path

os.environ["WANDB_MODE"] = "disabled"


def shardtune(*words):
    return [sys.executable, "-m", "shardtune", *map(str, words)]


def script(name, *words):
    return [sys.executable, str(Path(__file__).with_name(f"{name}.py")), *map(str, words)]


def peer(*words):
    return script("peers", *words)
