"""Choosing a device, and keeping a GPU's arithmetic the same as a CPU's."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from dlvpm_dist.errors import UserError

_OLDEST_DRIVER = {"12": 525, "13": 580}


def choose_device(wanted: str) -> torch.device:
    if wanted == "cuda" and not torch.cuda.is_available():
        major = str(torch.version.cuda).partition(".")[0]
        need = "This build of torch is for CPUs only."
        if major in _OLDEST_DRIVER:
            need = f"It needs a GPU, and NVIDIA's driver {_OLDEST_DRIVER[major]} or later."
        raise UserError(f"torch finds no CUDA device. {need} Or set the device to cpu.")
    use_cuda = wanted != "cpu" and torch.cuda.is_available()
    return torch.device("cuda", torch.cuda.current_device()) if use_cuda else torch.device("cpu")


def describe_device(device: torch.device | str) -> str:
    chosen = choose_device(device) if isinstance(device, str) else device
    return torch.cuda.get_device_name(chosen) if chosen.type == "cuda" else "CPU"


@contextmanager
def in_full_precision() -> Iterator[None]:
    """Turn off TF32, which torch allows in convolutions, and which rounds to three digits."""
    backends = torch.backends.cudnn.conv, torch.backends.cuda.matmul  # type: ignore[attr-defined]
    before = [backend.fp32_precision for backend in backends]
    for backend in backends:
        backend.fp32_precision = "ieee"
    try:
        yield
    finally:
        for backend, precision in zip(backends, before, strict=True):
            backend.fp32_precision = precision
