"""The size of a model's exports, and their median time for one image, in ExecuTorch and Chromium.

npm install --no-package-lock
python benchmarks/latency.py RUN IMAGE
"""

import argparse
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from agreement import RUNTIME, by_browser, by_executorch, export

REPEATS = 30


def show(name, file, answers):
    seconds = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        next(answers)
        seconds.append(time.perf_counter() - start)
    print(f"| {name} | {file.stat().st_size / 1e6:.1f} MB | {1e3 * median(seconds):.0f} ms |")
    list(answers)  # Lets it close what it opened.


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("run", type=Path)
parser.add_argument("image", type=Path)
options = parser.parse_args()
with TemporaryDirectory() as scratch:
    program = export(options.run, "executorch", Path(scratch, "model.pte"))
    site = export(options.run, "web", Path(scratch, "site"), "--runtime", str(RUNTIME))
    images = [options.image] * REPEATS
    show("ExecuTorch, with decoding", program, by_executorch(options.run, program, images))
    show("Chromium, from the file to the answer", site / "model.onnx", by_browser(site, images))
