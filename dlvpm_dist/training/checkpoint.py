"""One file that holds a run's whole state, replaced atomically."""

import json
import time
from collections.abc import Callable, Mapping
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from dlvpm_dist import formats, storage

_NOTES = "notes"


def tensors_to_bytes(tensors: Mapping[str, Tensor]) -> bytes:
    # Cloning unties shared weights, which safetensors refuses.
    copies = {
        k: v.detach().cpu().clone(memory_format=torch.contiguous_format) for k, v in tensors.items()
    }
    return safetensors.torch.save(copies)


class Checkpoint:
    """`key` names the job and data. State saved under another key or format is never resumed."""

    def __init__(self, location: str, key: str, every_seconds: float) -> None:
        self.location, self.every_seconds = location, every_seconds
        self.key = f"{key} {formats.VERSIONS['model']}"
        self._saved_at: float | None = None

    def load(self) -> tuple[dict[str, Tensor], Any] | None:
        self._saved_at = time.monotonic()
        if not storage.exists(self.location):
            return None
        try:
            tensors = safetensors.torch.load(storage.read_bytes(self.location))
        except SafetensorError:  # A power cut can empty a file that was written whole.
            return None
        saved = json.loads(tensors.pop(_NOTES).numpy().tobytes())
        return (tensors, saved["notes"]) if saved["key"] == self.key else None

    def save_if_due(self, state: Callable[[], Mapping[str, Tensor]], notes: Any) -> None:
        """`notes` is any JSON value."""
        if self._saved_at is not None and time.monotonic() - self._saved_at < self.every_seconds:
            return
        text = bytearray(json.dumps({"key": self.key, "notes": notes}).encode())
        tensors = {**state(), _NOTES: torch.frombuffer(text, dtype=torch.uint8)}
        storage.write_bytes(self.location, tensors_to_bytes(tensors))
        self._saved_at = time.monotonic()
