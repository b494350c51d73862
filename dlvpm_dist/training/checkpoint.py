"""One file that holds a run's whole state, replaced atomically."""

import json
import logging
import time
import zlib
from collections.abc import Callable, Mapping
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from dlvpm_dist import storage

_NOTES, _CHECKSUM = "notes", "checksum"

State = Callable[[], Mapping[str, Tensor]]

log = logging.getLogger(__name__)


def tensors_to_bytes(tensors: Mapping[str, Tensor]) -> bytes:
    # Cloning unties shared weights, which safetensors refuses.
    copies = {
        k: v.detach().cpu().clone(memory_format=torch.contiguous_format) for k, v in tensors.items()
    }
    return safetensors.torch.save(copies)


def _checksum(tensors: Mapping[str, Tensor]) -> Tensor:
    parts = (tensor.reshape(-1).view(torch.uint8).numpy().data for tensor in tensors.values())
    return torch.tensor(sum(map(zlib.crc32, parts)))


class Checkpoint:
    """Saves and restores a fit. It lies in its stage's draft, so only that job can resume it."""

    def __init__(self, location: str, every_seconds: float) -> None:
        self.location, self.every_seconds = location, every_seconds
        self._saved_at: float | None = None

    def load(self) -> tuple[dict[str, Tensor], Any] | None:
        self._saved_at = time.monotonic()
        if not storage.exists(self.location):
            return None
        try:
            tensors = safetensors.torch.load(storage.read_bytes(self.location))
        except SafetensorError:  # A power cut can empty a file that was written whole.
            return None
        notes, checksum = tensors.pop(_NOTES), tensors.pop(_CHECKSUM)
        is_whole = checksum == _checksum({**tensors, _NOTES: notes})
        return (tensors, json.loads(notes.numpy().tobytes())) if is_whole else None

    def save_if_due(self, state: State, notes: Any) -> bool:
        """Save the state and `notes`, any JSON value, unless the last save was recent."""
        if self._saved_at is not None and time.monotonic() - self._saved_at < self.every_seconds:
            return False
        text = bytearray(json.dumps(notes).encode())
        tensors = {**state(), _NOTES: torch.frombuffer(text, dtype=torch.uint8)}
        tensors = {name: tensor.detach().cpu() for name, tensor in tensors.items()}
        content = tensors_to_bytes(tensors | {_CHECKSUM: _checksum(tensors)})
        try:
            storage.write_bytes(self.location, content)
        except OSError as error:
            if not storage.may_pass(error):
                raise
            log.warning("A checkpoint could not be saved, and training goes on: %s", error)
            return False
        finally:
            self._saved_at = time.monotonic()
        return True
