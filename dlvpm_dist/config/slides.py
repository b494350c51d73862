"""Job keys that say how slides are cut into tiles."""

from typing import Literal

from pydantic import Field, field_validator

from dlvpm_dist.config.section import Section


class Tiling(Section):
    """How slides become 224-pixel tiles."""

    magnifications: tuple[Literal[5, 10, 20, 40], ...] = Field((5, 10, 20), min_length=1)
    """x5, x10, x20 and x40 mean 2, 1, 0.5 and 0.25 microns per pixel, whatever the scanner."""
    max_tiles: int | None = Field(None, ge=1)
    """Keep at most this many tiles of each slide at each magnification, chosen by the seed."""
    gradient_threshold: float = Field(15, ge=0)
    """Tissue is where the mean Sobel gradient exceeds this. Lower it for very faint stains."""
    min_tissue: float = Field(0.5, ge=0, lt=1)
    """Keep a tile if more than this share of it is tissue."""
    jpeg_quality: int = Field(90, ge=50, le=100)
    """The quality at which tiles are stored."""

    @field_validator("magnifications")
    @classmethod
    def _ascending(cls, magnifications: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(sorted(set(magnifications)))
