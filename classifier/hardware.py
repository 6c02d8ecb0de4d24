"""The fast settings for the hardware at hand."""

import ctypes
import platform
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import torch
from torch import nn

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
FIRST_BF16_GPU = (8, 0)
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # From glibc's malloc.h.


def best_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def fastest_precision(device: torch.device) -> str:
    """bf16 only where it is native: emulated, it is far slower than fp32."""
    if device.type == "cuda":
        return "bf16" if torch.cuda.get_device_capability(device) >= FIRST_BF16_GPU else "fp16"
    return "bf16" if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else "fp32"


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str

    @classmethod
    def of(cls, device: torch.device, precision: str = "auto") -> "Hardware":
        return cls(device, fastest_precision(device) if precision == "auto" else precision)

    @classmethod
    def tuned(cls, device: torch.device, threads: int, precision: str = "auto") -> "Hardware":
        """Also sets this process's threads and allocator."""
        torch.set_num_threads(threads)
        # Convolutions in fp32 would otherwise be rounded to TF32.
        torch.backends.cudnn.allow_tf32 = precision != "fp32"
        if device.type == "cpu" and platform.libc_ver()[0] == "glibc":
            # Otherwise each activation is returned to the kernel and faulted in again every step.
            libc = ctypes.CDLL(None)
            libc.mallopt(M_MMAP_MAX, 0)
            libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
        return cls.of(device, precision)

    def for_inference[ModuleT: nn.Module](self, network: ModuleT) -> ModuleT:
        """Cast the weights now that autocast would cast again for each batch."""
        for layer in network.to(self.device).modules():
            if type(layer) in (nn.Conv2d, nn.Linear):
                layer.to(DTYPES[self.precision])
        return network

    def autocast(self, cache: bool = True) -> AbstractContextManager[object]:
        """`cache` keeps each weight's 16-bit copy for as long as the context lasts."""
        if self.precision == "fp32":
            return nullcontext()
        return torch.autocast(self.device.type, DTYPES[self.precision], cache_enabled=cache)
