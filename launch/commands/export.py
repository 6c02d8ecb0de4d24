"""`shardtune export`."""

import argparse
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...common.errors import UserError
from ...common.logging import log
from ...common.ownership import check_replaceable, writing
from ...export.folders import check_export_folder
from ...export.web import DESCRIPTION_NAME, read_runtime, write_site
from ..arguments import Labelled, add_labelled, add_model, open_labelled

if TYPE_CHECKING:
    from onnx import ModelProto

    from ...distributed.sampler import Ids
    from ...export.deployed import Deployed

ONNX_PACKAGES = ("onnx", "onnxruntime", "onnxscript")
PACKAGES = {"onnx": ONNX_PACKAGES, "web": ONNX_PACKAGES, "executorch": ("executorch",), "timm": ()}
FOLDER_DESCRIPTIONS = {"web": DESCRIPTION_NAME, "timm": "config.json"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("--to", required=True, choices=PACKAGES)
    parser.add_argument(
        "--output",
        required=True,
        type=Path,
        metavar="PATH",
        help="a file; for web and timm, a folder",
    )
    parser.add_argument(
        "--runtime",
        type=Path,
        metavar="DIR",
        help="for web: an installed onnxruntime-web to serve from the folder, in place of a CDN's",
    )
    parser.add_argument(
        "--int8", action="store_true", help="for onnx and web: quantise, using labelled images"
    )
    parser.add_argument(
        "--max-drop",
        type=float,
        default=0.02,
        metavar="X",
        help="fail if int8 loses more accuracy, mean average precision or R² than this [0.02]",
    )
    add_labelled(parser)


def _check(arguments: argparse.Namespace) -> None:
    if arguments.int8 and arguments.to not in ("onnx", "web"):
        raise UserError("--int8 is for --to onnx and --to web. Leave it out.")
    if arguments.data and not arguments.int8:
        log.warning("--data is only used with --int8.")
    if arguments.runtime and arguments.to != "web":
        raise UserError("--runtime is for --to web. Leave it out.")
    if missing := [name for name in PACKAGES[arguments.to] if not find_spec(name)]:
        raise UserError(
            f"--to {arguments.to} needs more packages. Run `pip install {' '.join(missing)}`."
        )
    if arguments.to in FOLDER_DESCRIPTIONS:
        check_export_folder(arguments.output, FOLDER_DESCRIPTIONS[arguments.to])
    else:
        check_replaceable(arguments.output)


def _onnx_content(deployed: "Deployed", arguments: argparse.Namespace) -> bytes:
    from ...export.onnx_file import assemble, checked_model, trace

    labelled = open_labelled(arguments, [deployed.model]) if arguments.int8 else None
    network = trace(deployed)
    model = checked_model(deployed, network)
    if labelled:
        model = assemble(deployed, _quantised(deployed, network, labelled, arguments.max_drop))
    return bytes(model.SerializeToString())


def _quantised(
    deployed: "Deployed", network: "ModelProto", labelled: Labelled, max_drop: float
) -> "ModelProto":
    """Calibrated on training images if the data has some, and measured on those that count."""
    from ...distributed.group import init_group
    from ...export import int8
    from ...loading.loader import Loader

    data, split, ids = labelled
    source = "train" if "train" in data.manifest.splits else split
    with init_group() as group, Loader(data, [source, split], deployed.spec, group) as loader:

        def images(name: str, ids: "Ids") -> Iterator[int8.Labelled]:
            batches = loader.in_order(name, ids, batch_size=1)
            return ((batch.inputs.cpu(), batch.targets.cpu()) for batch in batches)

        calibration = images(source, np.arange(min(int8.CALIBRATION_IMAGES, loader.length(source))))
        measured = partial(images, split, ids[: int8.MEASURED_IMAGES])
        return int8.quantised(deployed, network, calibration, measured, max_drop)


def run(arguments: argparse.Namespace) -> None:
    _check(arguments)
    runtime = read_runtime(arguments.runtime) if arguments.runtime else None

    from ...classifier.gate import read_gate
    from ...classifier.saved import open_model
    from ...export.deployed import Deployed, quietly

    model = open_model(arguments.run, arguments.model)
    deployed, output = Deployed(model, read_gate(model.folder)), arguments.output
    if window := deployed.spec.decoding.window:
        log.warning(
            "The export takes 8-bit pixels. Scale deep grey first, from %g (black) to %g (white).",
            *window,
        )
    if arguments.to == "executorch":
        with quietly():
            from ...export.mobile import write_program

        write_program(deployed, output)
        log.info("Wrote %s, and its labels and preprocessing in %s.json.", output, output)
    elif arguments.to == "timm":
        from ...export.timm_folder import write_timm_folder

        write_timm_folder(deployed, output)
        log.info("Wrote %s. timm loads it as local-dir:%s.", output, output)
    elif arguments.to == "web":
        write_site(output, _onnx_content(deployed, arguments), deployed.description(), runtime)
        log.info("Wrote %s. To try it, run `python -m http.server` there.", output)
    else:
        content = _onnx_content(deployed, arguments)
        with writing(output) as file:
            file.write_bytes(content)
        log.info("Wrote %s.", output)
