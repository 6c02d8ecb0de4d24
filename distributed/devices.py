"""Which devices a job can use, and how many of them its batch can keep busy."""

import os
import subprocess

import torch
from accelerate.utils import parse_flag_from_env
from accelerate.utils.environment import get_driver_version

from ..common.errors import UserError

LEAST_IMAGES_FOR_A_GPU = 64  # With fewer, a step takes as long as the host needs to issue it.
BUILDS = {13: (580, "cu130"), 12: (525, "cu126")}  # By CUDA's version: the oldest driver, a wheel.


def runs_on_cpu() -> bool:
    """Otherwise Accelerate chooses the device."""
    if parse_flag_from_env("ACCELERATE_USE_CPU"):
        return True
    _refuse_unusable_gpus()
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    is_one_of_several = int(os.environ.get("WORLD_SIZE", 1)) > 1
    return accelerator is None or (accelerator.type == "mps" and is_one_of_several)


def visible_gpus() -> int:
    """Those that can each have a rank."""
    return 0 if runs_on_cpu() else torch.cuda.device_count()


def gpus_fed_by(batch_size: int) -> int:
    return max(1, batch_size // LEAST_IMAGES_FOR_A_GPU)


def advice_on_gpus(batch_size: int, gpus: int) -> str | None:
    """None if the batch keeps them all busy."""
    if gpus <= gpus_fed_by(batch_size):
        return None
    return (
        f"A batch of {batch_size} keeps only {gpus_fed_by(batch_size)} of {gpus} GPUs busy. "
        f"--batch-size {gpus * LEAST_IMAGES_FOR_A_GPU} would feed them all, but changes the "
        "recipe; or give the others --folds, or runs of their own."
    )


def _refuse_unusable_gpus() -> None:
    """torch counts the GPUs even when it cannot start them, and would leave the job on CPUs."""
    if torch.cuda.device_count() and not torch.cuda.is_available():
        try:
            torch.cuda.init()
        except RuntimeError as error:
            raise UserError(_explain(error)) from error


def _explain(error: RuntimeError) -> str:
    try:
        driver = get_driver_version()
    except (OSError, subprocess.CalledProcessError):
        driver = "unknown"
    built_for = torch.version.cuda or "unknown"
    cause = " ".join(str(error).split())
    return (
        f"This machine has a GPU, but torch {torch.__version__}, built for CUDA {built_for}, "
        f"cannot use it with driver {driver}. {_remedy(driver, built_for) or cause} "
        "To use the CPU, set CUDA_VISIBLE_DEVICES to nothing."
    )


def _remedy(driver: str, built_for: str) -> str | None:
    """None unless the driver is too old."""
    installed, cuda = driver.partition(".")[0], built_for.partition(".")[0]
    if not (installed.isdecimal() and cuda.isdecimal() and int(cuda) in BUILDS):
        return None
    needed, _ = BUILDS[int(cuda)]
    if int(installed) >= needed:
        return None
    wheels = [wheel for oldest, wheel in BUILDS.values() if oldest <= int(installed)]
    other = f"Install the {wheels[0]} wheels of torch and torchvision, or update" if wheels else ""
    return f"{other or 'Update'} the driver to {needed} or later."
