"""The speed and memory of `shardtune prep`, and the memory of a training rank. Linux only.

python benchmarks/prep.py speed --images 400 --size 4000 3000   # against prep_plain.py
python benchmarks/prep.py speed --folder cifar10-jpeg
python benchmarks/prep.py scale --images 60000 600000
"""

import argparse
import os
import resource
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import psutil
from commands import script, shardtune
from photos import write_photos

PREP, PLAIN = shardtune("prep"), script("prep_plain")
TRAIN = shardtune("train", "--model=lenet5", "--epochs=1", "--batch-size=256", "--cache-share=0")


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_megabytes: float


def measure(*words: str | Path) -> Cost:
    """Memory is the proportional set size, summed over the process and its workers."""

    def cpu_seconds() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    start, cpu_start, peak = time.perf_counter(), cpu_seconds(), 0
    process = psutil.Popen(words, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_full_info().pss for member in family))
            process.wait(timeout=0.5)
    cost = Cost(time.perf_counter() - start, cpu_seconds() - cpu_start, peak / 1e6)
    if process.returncode:
        sys.exit(f"{words} failed")
    return cost


def settle_cache(source: Path, warm: bool) -> int:
    """Counts the photos. Sizes are compared cold, since only the small set may stay cached."""
    os.sync()
    paths = list(source.rglob("*.jpg"))
    for path in paths:
        with path.open("rb") as file:
            if warm:
                file.read()
            else:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return len(paths)


def report(name: str, images: int, cost: Cost) -> None:
    print(
        f"| {name} | {images:,} | {cost.seconds:.1f} | {images / cost.seconds:,.1f} "
        f"| {cost.cpu_seconds:.1f} | {cost.peak_megabytes:,.0f} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure `shardtune prep`.")
    parser.add_argument("what", choices=["speed", "scale"])
    parser.add_argument("--folder", type=Path, help="class folders of .jpg files; else generated")
    parser.add_argument("--images", type=int, nargs="+", default=[60_000])
    parser.add_argument("--size", type=int, nargs=2, default=[32, 32])
    parser.add_argument("--classes", type=int, default=10)
    arguments = parser.parse_args()
    programs = {"prep": PREP} | ({"plain": PLAIN} if arguments.what == "speed" else {})
    print("| Program | Images | Seconds | img/s | CPU seconds | Peak MB |\n" + "|---" * 6 + "|")
    with TemporaryDirectory() as scratch:
        source, written = arguments.folder or Path(scratch, "source"), 0
        for count in [0] if arguments.folder else sorted(arguments.images):
            write_photos(source, arguments.classes, tuple(arguments.size), range(written, count))
            written = count
            images = settle_cache(source, warm=arguments.what == "speed")
            if "plain" in programs:  # So that the share of starting up can be told apart.
                started = time.perf_counter()
                subprocess.run([sys.executable, "-c", "import webdataset"], check=True)
                print(
                    f"(plain's imports take {time.perf_counter() - started:.1f} s)", file=sys.stderr
                )
            for name, words in programs.items():
                with TemporaryDirectory() as folder:
                    out, run = Path(folder, "out"), Path(folder, "run")
                    report(name, images, measure(*words, source, out))
                    if arguments.what == "scale":
                        report("one epoch", images, measure(*TRAIN, "--data", out, "--output", run))


if __name__ == "__main__":
    main()
