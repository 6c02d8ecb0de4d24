"""Runs several commands in one set of ranks, since starting ranks is what takes the time.

It notes what each training step was given, and can signal its own rank at a chosen step.
"""

import json
import os
import sys
import zlib
from contextlib import redirect_stdout
from pathlib import Path
from unittest import mock

from shardtune.distributed.learner import Learner
from shardtune.launch.cli import main


def play(scenario):
    rank, notes, real_step = int(os.environ.get("RANK", 0)), Path(scenario["notes"]), Learner.step
    notes.mkdir(parents=True, exist_ok=True)

    def step(learner, batch, number):
        if (fault := scenario.get("fault")) and (fault["rank"], fault["step"]) == (rank, number):
            os.kill(os.getpid(), fault["signal"])
        pictures = [zlib.crc32(each.numpy().tobytes()) for each in batch.inputs[batch.weights > 0]]
        with (notes / f"steps-{rank}.jsonl").open("a") as file:
            file.write(json.dumps([number, pictures]) + "\n")
        return real_step(learner, batch, number)

    with (
        mock.patch.object(Learner, "step", step),
        mock.patch.dict(os.environ, scenario.get("env", {})),
        (notes / f"stdout-{rank}").open("w") as stdout,
        redirect_stdout(stdout),
    ):
        main(scenario["words"])


if __name__ == "__main__":
    for each in json.loads(sys.argv[1]):
        play(each)
