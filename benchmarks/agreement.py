"""How often `eval` and each export give the top label that `predict` gives on the original files.

npm install --no-package-lock
python benchmarks/agreement.py RUN FOLDER   # FOLDER holds a folder of photos for each class
"""

import argparse
import json
import shutil
import threading
from collections.abc import Iterator
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnxruntime
import torch
from executorch.runtime import Runtime
from playwright.sync_api import expect, sync_playwright

from shardtune.classifier import load
from shardtune.classifier.saved import load_model
from shardtune.classifier.spec import ModelSpec
from shardtune.data_prep.images import read_image
from shardtune.data_prep.location import open_data
from shardtune.data_prep.settings import PrepSettings, Purpose
from shardtune.launch.cli import main as shardtune
from shardtune.training.scoring.evaluation import evaluating

RUNTIME = Path(__file__).parents[1] / "node_modules/onnxruntime-web"
PATIENCE_MS = 300_000
CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]


def export(run: Path, to: str, output: Path, *more: str) -> Path:
    shardtune(["export", str(run), "--to", to, "--output", str(output), *more])
    return output


def by_eval(run: Path, folder: Path) -> dict[Path, str]:
    model = load_model(run)
    spec = model.network.spec
    settings = PrepSettings(stored_size=spec.preprocessing.stored_size)
    data = open_data(str(folder), settings, Purpose.SCORING, decoding=spec.decoding)
    [split] = data.manifest.splits
    samples = data.split(split)
    with evaluating(model, data, {split: np.arange(len(samples))}) as evaluator:
        scores = evaluator.score(model.network, split, model.metadata.calibration)
    assert scores is not None
    paths = [samples.source_path(*place) for place in samples.locate(np.arange(len(samples)))]
    answers = zip(paths, scores.predictions, strict=True)
    return {folder / path: spec.classes[answer] for path, answer in answers}


def by_onnx(model: Path, paths: list[Path], spec: ModelSpec) -> Iterator[str]:
    session = onnxruntime.InferenceSession(model)
    for path in paths:
        pixels = np.stack([read_image(path, decoding=spec.decoding)])
        yield spec.classes[session.run(None, {"pixels": pixels})[0].argmax()]


def by_executorch(run: Path, program: Path, paths: list[Path]) -> Iterator[str]:
    classifier, loaded = load(run, "cpu"), Runtime.get().load_program(program)
    forward = loaded.load_method("forward")
    kind = json.loads(Path(f"{program}.json").read_bytes())["input"]["type"]
    for path in paths:
        inputs = torch.stack([classifier.pixels(path)]).to(getattr(torch, kind))
        yield classifier.classes[forward.execute([inputs])[0].argmax()]


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        """Leave the terminal to the results."""


def by_browser(site: Path, paths: list[Path]) -> Iterator[str]:
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=site))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with server, sync_playwright() as playwright:
        chromium = shutil.which("chromium")
        page = playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS).new_page()
        page.goto(f"http://127.0.0.1:{server.server_port}/")
        for number, path in enumerate(paths):
            name = f"{number}{path.suffix}"  # The status shows it once the answer is in.
            upload = {"name": name, "mimeType": "image/*", "buffer": path.read_bytes()}
            page.set_input_files("#choose", upload)
            expect(page.get_by_role("status")).to_have_text(name, timeout=PATIENCE_MS)
            yield page.locator("#answers .label").first.inner_text()
        server.shutdown()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    run, classifier = arguments.run, load(arguments.run)
    evaluated = by_eval(run, arguments.folder)
    paths = list(evaluated)
    predicted = [prediction.label for prediction in classifier.stream(paths)]
    with TemporaryDirectory() as scratch:
        site = export(run, "web", Path(scratch, "site"), "--runtime", str(RUNTIME))
        program = export(run, "executorch", Path(scratch, "model.pte"))
        answers = {
            "eval": evaluated.values(),
            "ONNX": by_onnx(site / "model.onnx", paths, classifier.network.spec),
            "ExecuTorch": by_executorch(run, program, paths),
            "browser": by_browser(site, paths),
        }
        for name, labels in answers.items():
            same = sum(label == own for label, own in zip(labels, predicted, strict=True))
            print(f"{name}: {same} of {len(paths)} ({same / len(paths):.2%})", flush=True)


if __name__ == "__main__":
    main()
