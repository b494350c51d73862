"""Which slides a cohort has: rows of a slide table, or a folder of ready tiles."""

import hashlib
import json
import posixpath
import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from dlvpm_dist import storage
from dlvpm_dist.config.locations import resolve_location
from dlvpm_dist.errors import UserError, suggestion
from dlvpm_dist.slides.images import PLAIN_IMAGE_SUFFIXES
from dlvpm_dist.slides.reader import PLAUSIBLE_MPP


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()


def seeded(*values: object) -> np.random.Generator:
    """A generator that depends on these values alone, in any process."""
    return np.random.default_rng(int(digest(*values), 16))


class Spot(NamedTuple):
    sample: str
    x: float
    y: float
    """The centre, in the pixels of its section's image."""
    patient: str = ""


@dataclass(frozen=True)
class SlideSource:
    """One slide of one patient, or one section with its spots."""

    sample: str
    path: str
    mpp: float | None = None
    """Microns per level-0 pixel. Overrides what the file says."""
    ready_tiles: bool = False
    """The path is a tile, or a folder of tiles, that was cut elsewhere."""
    spots: tuple[Spot, ...] = ()
    """In order of name. `sample` is then the section's name."""
    image_key: str = ""
    """Where the image lies within `path`, if that is an AnnData file."""

    @property
    def file_name(self) -> str:
        return storage.base_name(self.path)

    @property
    def name(self) -> str:
        """Unique in a cohort, and safe as the name of a folder."""
        stem = re.sub(r"[^\w-]+", "_", posixpath.splitext(self.file_name)[0], flags=re.ASCII)
        return f"{stem[:60]}-{digest(self.sample, self.path)[:8]}"


def image_files(folder: str) -> list[str]:
    """Images below a folder, without the hidden copies that macOS and Jupyter leave."""
    return [
        name
        for name in storage.list_files(folder)
        if name.lower().endswith(PLAIN_IMAGE_SUFFIXES) and not re.search(r"(^|/)\.", name)
    ]


def sources_in_folder(folder: str) -> list[SlideSource]:
    """Ready tiles: each subfolder is a patient, and so is each image at the top level."""
    names = image_files(folder) if storage.is_folder(folder) else []
    if not names:
        raise UserError(
            f"{folder} is not a folder of PNG, JPEG or TIFF tiles. Give each patient a subfolder."
        )
    samples = {
        entry: entry if below else posixpath.splitext(entry)[0]
        for entry, below, _ in (name.partition("/") for name in names)
    }
    return [
        SlideSource(sample, storage.join(folder, entry), ready_tiles=True)
        for entry, sample in samples.items()
    ]


def sources_in_table(table: pd.DataFrame, location: str) -> list[SlideSource]:
    """Check a slide table, read as text from `location`: sample, path, and optionally mpp."""
    table = table.rename(columns=lambda name: str(name).strip().lower()).fillna("")
    for column in ("sample", "path"):
        if column not in table:
            raise UserError(
                f"{location} needs a column named '{column}'. {suggestion(column, table.columns)}"
            )
    if table.empty:
        raise UserError(f"{location} lists no slides.")
    folder = storage.parent(location)
    sources: dict[str, SlideSource] = {}
    for number, row in enumerate(table.to_dict("records"), start=2):
        place = f"{location}, row {number}"
        sample, path, mpp = (str(row.get(key, "")).strip() for key in ("sample", "path", "mpp"))
        if not sample or not path:
            raise UserError(f"{place}: give both a sample and a path.")
        path = resolve_location(path, folder)
        if path in sources:
            raise UserError(f"{place}: {path} is listed twice. Remove one of the rows.")
        if not storage.exists(path):
            raise UserError(f"{place}: {path} does not exist. Paths start at the table's folder.")
        sources[path] = SlideSource(sample, path, checked_mpp(mpp, place), storage.is_folder(path))
    return list(sources.values())


def checked_mpp(text: str, place: str) -> float | None:
    if not text:
        return None
    mpp = float(pd.to_numeric(text, errors="coerce"))
    if not PLAUSIBLE_MPP[0] <= mpp <= PLAUSIBLE_MPP[1]:
        raise UserError(
            f"{place}: mpp is '{text}', but must be microns per pixel, from {PLAUSIBLE_MPP[0]:g} "
            f"to {PLAUSIBLE_MPP[1]:g}. A x20 scan is about 0.5, and a x40 scan 0.25."
        )
    return mpp
