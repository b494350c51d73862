"""Cut one slide into tiles. The functions pickle, so any worker can take any slide."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import replace
from itertools import product

import numpy as np

from dlvpm_dist import storage
from dlvpm_dist.config.slides import Tiling
from dlvpm_dist.errors import UserError, some
from dlvpm_dist.readers.formats.h5ad import open_container
from dlvpm_dist.slides import shards
from dlvpm_dist.slides.images import TILE_SIZE, encode_jpeg
from dlvpm_dist.slides.levels import array_level
from dlvpm_dist.slides.reader import (
    CorruptSlideError,
    Grid,
    Slide,
    UnknownResolutionError,
    open_slide,
)
from dlvpm_dist.slides.ready_tiles import read_ready_tiles, tile_files
from dlvpm_dist.slides.shards import SlideRecord, Tile
from dlvpm_dist.slides.sources import SlideSource, digest
from dlvpm_dist.slides.tissue import Tissue, find_tissue

MPP_AT_X1 = 10.0
LARGEST_ENLARGEMENT = 1.25
_USUAL_MPP = 0.5
# Tiles are visited in strips this many level-0 pixels wide, so that the stored tiles
# which neighbouring rows and magnifications share are still in the reader's cache.
STRIP_WIDTH = 5376


def check_slides(sources: Sequence[SlideSource], settings: Tiling) -> None:
    """Report mistakes, such as a missing `mpp`, before any slide is tiled.

    Slides in object storage are checked when their turn comes, to save a second download.
    """
    mistakes = []
    for source in sources:
        if source.ready_tiles or source.spots or storage.is_uri(source.path):
            continue
        try:
            with suppress(CorruptSlideError), open_slide(source.path, source.mpp) as slide:
                _check_resolution(slide, source, settings)
        except UserError as error:
            mistakes.append((source.file_name, error))
    if mistakes:
        others = some(name for name, _ in mistakes[1:])
        raise UserError(f"{mistakes[0][1]}" + (f" Also check: {others}." if others else ""))


def finished_record(
    source: SlideSource, out: str, settings: Tiling, seed: int = 0
) -> SlideRecord | None:
    """The stored outcome, if it came from this very file and settings and its files are there."""
    try:
        record = SlideRecord.load(storage.join(out, source.name))
    except UserError:
        return None
    needed = {shard.file for shard in record.shards}
    if record.thumbnail_scale:
        needed |= {shards.THUMBNAIL, shards.MASK}
    complete = needed <= set(storage.list_files(record.folder))
    return record if complete and record.made_from == _made_from(source, settings, seed) else None


def tile_slide(source: SlideSource, out: str, settings: Tiling, seed: int = 0) -> SlideRecord:
    """Write a slide's shards, thumbnail, mask and record to its folder in `out`, unless done.

    A blank or corrupt slide is an outcome. Only a mistake that the user must mend raises.
    """
    if finished := finished_record(source, out, settings, seed):
        return finished
    folder = storage.join(out, source.name)
    shards.remove_slide(folder)
    record = SlideRecord(
        folder, source.sample, source.name, _made_from(source, settings, seed), "done"
    )
    try:
        cut = _import_tiles if source.ready_tiles else _cut_spots if source.spots else _cut
        record = cut(source, record, settings, seed)
    except CorruptSlideError as error:
        shards.remove_slide(folder)
        record = replace(record, status="corrupt", reason=f"It cannot be read: {error}")
    # Written last, so that a slide which was interrupted is done again.
    record.save()
    return record


def file_stamps(source: SlideSource) -> list[tuple[str, int, int]]:
    """Names, sizes and times of change, which stand for the content of files too large to hash."""
    files = map(storage.info, tile_files(source) if source.ready_tiles else [source.path])
    return [(file.base_name, file.size, file.mtime_ns) for file in files]


def _made_from(source: SlideSource, settings: Tiling, seed: int) -> str:
    seed_used = seed if settings.max_tiles else None
    made_from = file_stamps(source), source.mpp, source.ready_tiles, settings.model_dump()
    return digest(*made_from, seed_used, *source.spots)


def _import_tiles(
    source: SlideSource, record: SlideRecord, settings: Tiling, seed: int
) -> SlideRecord:
    unreadable: list[str] = []
    tiles = read_ready_tiles(source, settings, seed, unreadable)
    written = shards.write_shards(tiles, source, record.folder)
    if unreadable and not written:
        raise CorruptSlideError(some(unreadable))
    if not written:
        return replace(record, status="blank", reason="It holds no PNG, JPEG or TIFF tiles.")
    reason = f"Left out as unreadable: {some(unreadable)}." if unreadable else ""
    return replace(record, shards=written, reason=reason)


def _cut(source: SlideSource, record: SlideRecord, settings: Tiling, seed: int) -> SlideRecord:
    with open_slide(source.path, source.mpp) as slide:
        _check_resolution(slide, source, settings)
        tissue = find_tissue(slide, settings.gradient_threshold)
        grids: dict[int, Grid] = {
            m: slide.grid(MPP_AT_X1 / m, TILE_SIZE) for m in settings.magnifications
        }
        squares = {}
        for magnification, grid in grids.items():
            found = _tissue_squares(grid, tissue, settings.min_tissue)
            draw = seed, source.sample, source.file_name, magnification
            squares[magnification] = found[shards.choose(len(found), settings.max_tiles, *draw)]
        tiles = _read_tiles(grids, squares, settings.jpeg_quality)
        written = shards.write_shards(tiles, source, record.folder)
    highest = settings.magnifications[-1]
    extent = grids[highest].extent
    record = _with_pictures(record, slide, tissue, squares[highest] * extent, extent)
    lacking = ", ".join(f"x{m}" for m in squares if not len(squares[m]))
    area = tissue.mask.sum() * (tissue.cell_extent * slide.mpp / 1000) ** 2
    reason = (
        f"No tile at {lacking} is over {settings.min_tissue:.0%} tissue; "
        f"the slide has {area:.2g} square millimetres of it."
    )
    return replace(
        record,
        status="done" if written else "blank",
        reason=reason if lacking else "",
        shards=written,
    )


def _cut_spots(
    source: SlideSource, record: SlideRecord, settings: Tiling, seed: int
) -> SlideRecord:
    """Cut a tile around each spot at each magnification, enlarging the image if need be."""
    centres, quality = np.array([spot[1:3] for spot in source.spots]), settings.jpeg_quality
    with ExitStack() as stack:
        try:
            slide, reason = stack.enter_context(_open_section(source, source.mpp)), ""
        except UnknownResolutionError:
            slide = stack.enter_context(_open_section(source, _USUAL_MPP))
            reason = "An image that records no resolution is taken as x20. Set `mpp` if it is not"
        if (outside := ((centres < 0) | (centres >= slide.size)).any(1)).any():
            spot = source.spots[outside.argmax()]
            raise UserError(
                f"The spot {spot.sample} is at ({spot.x:g}, {spot.y:g}), outside {source.path}, "
                f"which is {slide.size[0]} by {slide.size[1]} pixels. Give centres in its pixels."
            )
        grids = {m: slide.grid(MPP_AT_X1 / m, TILE_SIZE) for m in settings.magnifications}

        def tiles() -> Iterator[Tile]:
            for (magnification, grid), spot in product(grids.items(), source.spots):
                x, y = (round(centre - grid.extent / 2) for centre in (spot.x, spot.y))
                image = encode_jpeg(grid.read_around(spot.x, spot.y), quality)
                yield Tile(magnification, x, y, round(grid.extent), image)

        written = shards.write_shards(tiles(), source, record.folder)
        tissue = find_tissue(slide, settings.gradient_threshold)
    extent = grids[settings.magnifications[-1]].extent
    record = _with_pictures(record, slide, tissue, centres - extent / 2, extent)
    return replace(record, shards=written, reason=reason)


def _open_section(source: SlideSource, mpp: float | None) -> AbstractContextManager[Slide]:
    if not source.image_key:
        return open_slide(source.path, mpp)
    with open_container(source.path) as file:
        pixels = file[source.image_key][..., :3]
    pixels = np.rint(255 * pixels) if pixels.dtype.kind == "f" else pixels
    return nullcontext(Slide([array_level(pixels.astype(np.uint8))], mpp or _USUAL_MPP))


def _with_pictures(
    record: SlideRecord, slide: Slide, tissue: Tissue, corners: np.ndarray, extent: float
) -> SlideRecord:
    pictures = {shards.MASK: tissue.picture(corners, extent), shards.THUMBNAIL: tissue.thumbnail}
    for name, pixels in pictures.items():
        storage.write_bytes(storage.join(record.folder, name), encode_jpeg(pixels))
    return replace(
        record,
        mpp=slide.mpp,
        size=list(slide.size),
        origin=list(slide.origin),
        thumbnail_scale=tissue.thumbnail_scale,
    )


def _check_resolution(slide: Slide, source: SlideSource, settings: Tiling) -> None:
    highest = settings.magnifications[-1]
    if slide.mpp > LARGEST_ENLARGEMENT * MPP_AT_X1 / highest:
        raise UserError(
            f"{source.path} has {slide.mpp:.3g} microns per pixel, too coarse for x{highest} "
            f"({MPP_AT_X1 / highest:g}). Correct its `mpp`, leave the slide out, or take "
            f"{highest} out of `magnifications`."
        )


def _tissue_squares(grid: Grid, tissue: Tissue, min_tissue: float) -> np.ndarray:
    """[n, (column, row)] of the squares that lie wholly on the slide and hold enough tissue."""
    columns, rows = grid.level.width // grid.span, grid.level.height // grid.span
    return np.argwhere(tissue.shares(grid.extent, columns, rows) > min_tissue)[:, ::-1]


def _read_tiles(
    grids: dict[int, Grid], squares: dict[int, np.ndarray], quality: int
) -> Iterator[Tile]:
    plan = np.concatenate([np.insert(squares[m], 0, m, axis=1) for m in grids])
    centres = np.concatenate([(squares[m] + 0.5) * grids[m].extent for m in grids])
    for index in np.lexsort((centres[:, 0], centres[:, 1], centres[:, 0] // STRIP_WIDTH)):
        magnification, column, row = plan[index].tolist()
        grid = grids[magnification]
        x, y, extent = (round(steps * grid.extent) for steps in (column, row, 1))
        yield Tile(magnification, x, y, extent, encode_jpeg(grid.read(column, row), quality))
