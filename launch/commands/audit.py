"""`shardtune audit`."""

import argparse
from pathlib import Path

from ...data_prep.settings import PrepSettings
from ...data_prep.shards.folder import check_outside_source
from ...training.settings.declared import TrainSettings
from ..flags import add_settings, read_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="SOURCE", help="shards, or any source that prep takes")
    parser.add_argument(
        "--output", type=Path, default=Path("audit"), metavar="DIR", help="for the results [audit]"
    )
    unset = argparse.SUPPRESS
    parser.add_argument(
        "--model", default=unset, help="the pretrained model that gives the features [train's]"
    )
    parser.add_argument("--weights", default=unset, metavar="FILE", help="in place of the hub's")
    parser.add_argument(
        "--image-size", default=unset, nargs="+", metavar="X", help="[shaped like the images]"
    )
    add_settings(parser, PrepSettings)


def run(arguments: argparse.Namespace) -> None:
    settings = read_settings(TrainSettings, arguments)
    check_outside_source(settings.output, settings.data)

    from ...reports.audit import check_audit_folder, write_audit
    from ...training.auditing.findings import audit

    check_audit_folder(settings.output)
    if findings := audit(settings):
        write_audit(settings.output, findings)
