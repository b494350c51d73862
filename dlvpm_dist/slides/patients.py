"""A cohort's slides by patient, before and after tiling."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched

from dlvpm_dist import storage
from dlvpm_dist.config.histology import Source
from dlvpm_dist.config.slides import Tiling
from dlvpm_dist.data.pieces import Runner
from dlvpm_dist.errors import UserError, some
from dlvpm_dist.readers import read_cells
from dlvpm_dist.readers.ids import identifiers
from dlvpm_dist.slides.features import FEATURE_SUFFIXES
from dlvpm_dist.slides.shards import RECORD, SlideRecord
from dlvpm_dist.slides.sources import SlideSource, sources_in_folder, sources_in_table
from dlvpm_dist.slides.spots import list_sections
from dlvpm_dist.slides.tiling import check_slides, finished_record, tile_slide

Patients = Mapping[str, Sequence[SlideRecord]]
"""Each patient's slides that have tiles."""

_INDEX = "slides.json"
_MOST_TASKS = 512


def list_slides(source: Source) -> list[SlideSource]:
    kind, location = source.kind, source.location
    if kind == "spots":
        return list_sections(source)
    if kind == "tiles":
        sources = sources_in_folder(location)
    elif not storage.is_folder(location):
        sources = sources_in_table(read_cells(location), location)
    elif kind == "features":
        sources = _feature_files(location)
    else:
        raise UserError(
            f"{location} is a folder. List whole slides in a table with the columns sample and "
            "path, or give a folder of ready tiles as `tiles`."
        )
    wants_features = kind == "features"
    for slide in sources:
        if slide.file_name.lower().endswith(FEATURE_SUFFIXES) != wants_features:
            found = "is no HDF5 file of tile features" if wants_features else "holds features"
            raise UserError(
                f"{location}: {slide.file_name} {found}. A view takes images as `slides`, and "
                ".h5 files as `features`; a trained model takes the kind that it was trained on."
            )
    return _by_patient(sources)


def _feature_files(folder: str) -> list[SlideSource]:
    names = [name for name in storage.list_files(folder) if name.lower().endswith(FEATURE_SUFFIXES)]
    stems = {name: posixpath.splitext(posixpath.basename(name))[0] for name in names}
    sources = [SlideSource(s, storage.join(folder, n)) for n, s in stems.items() if s[0] != "."]
    if not sources:
        raise UserError(f"{folder} holds no .h5 files of tile features.")
    return sources


def _by_patient(sources: Sequence[SlideSource]) -> list[SlideSource]:
    """TCGA's slide barcodes become their patient's, and only the best kind of sample is kept:
    a primary tumour's slides are never averaged with normal tissue's."""
    ranks = [identifiers.rank_of(source.sample) for source in sources]
    patients = [identifiers.patient_barcode(source.sample) or source.sample for source in sources]
    best: dict[str, int] = {}
    for patient, rank in zip(patients, ranks, strict=True):
        best[patient] = min(rank, best.get(patient, rank))
    only_normal = min(ranks) == identifiers.NORMAL
    return [
        replace(source, sample=patient)
        for source, patient, rank in zip(sources, patients, ranks, strict=True)
        if rank == best[patient] and (rank != identifiers.NORMAL or only_normal)
    ]


def tile_cohort(
    sources: Sequence[SlideSource], out: str, settings: Tiling, seed: int, runner: Runner
) -> Iterator[SlideRecord]:
    """Yields each slide's record as it is ready, and tiles only what `out` lacks."""
    records = [finished_record(source, out, settings, seed) for source in sources]
    missing = [source for source, record in zip(sources, records, strict=True) if not record]
    check_slides(missing, settings)
    if not storage.exists(index := storage.join(out, _INDEX)):
        if (files := storage.list_files(out)) and not any(f.endswith(RECORD) for f in files):
            raise UserError(
                f"{out} holds files that were not written by a run. Choose another --out."
            )
        storage.write_json(index, [])
    done = [record for record in records if record]
    yield from done
    batches = batched(missing, max(1, len(missing) // _MOST_TASKS), strict=False)
    tasks = [partial(_tile_some, batch, out, settings, seed) for batch in batches]
    for batch in runner(tasks) if tasks else ():
        done += batch
        yield from batch
    done.sort(key=lambda record: (record.sample, record.slide))
    storage.write_json(index, [record.as_json() for record in done])
    if not any(record.shards for record in done):
        raise UserError(f"No slide gave a tile. {done[0].slide}: {done[0].reason}")


def _tile_some(
    sources: Sequence[SlideSource], out: str, settings: Tiling, seed: int
) -> list[SlideRecord]:
    return [tile_slide(source, out, settings, seed) for source in sources]


def load_records(folder: str) -> list[SlideRecord]:
    """The outcome for every slide of the cohort that was last tiled into this folder."""
    index = storage.read_json(storage.join(folder, _INDEX))
    return [SlideRecord.from_json(storage.join(folder, one["slide"]), one) for one in index]


def by_spot(records: Iterable[SlideRecord], sources: Sequence[SlideSource]) -> list[SlideRecord]:
    """Give each spot a record of its own, in place of its section's."""
    spots = {source.name: source.spots for source in sources}
    return [
        own
        for record in records
        for own in [
            replace(record, sample=spot.sample, spot=number)
            for number, spot in enumerate(spots[record.slide])
        ]
        or [record]
    ]


def with_tiles(records: Iterable[SlideRecord], magnification: int | None = None) -> Patients:
    patients = defaultdict(list)
    for record in records:
        if record.n_tiles(magnification) if magnification else record.shards:
            patients[record.sample].append(record)
    return dict(patients)


def describe_tiling(records: Sequence[SlideRecord], magnifications: Sequence[int]) -> list[str]:
    counts = {m: sum(record.n_tiles(m) for record in records) for m in magnifications}
    tiles = ", ".join(f"{count:,} at x{m}" for m, count in counts.items() if count)
    slides = list({record.slide: record for record in records}.values())
    has_spots = any(record.spot is not None for record in records)
    kinds = ("sections with", "spots") if has_spots else ("slides of", "patients")
    notes = [f"{len(slides):,} {kinds[0]} {len(with_tiles(records)):,} {kinds[1]}; tiles: {tiles}"]
    notes += {record.reason for record in slides if has_spots and record.shards} - {""}
    for status in ("blank", "corrupt"):
        if failed := [record for record in slides if record.status == status]:
            names = some(f"{record.sample} ({record.slide})" for record in failed)
            notes.append(f"Left out {len(failed):,} {status} slide(s): {names}. {failed[0].reason}")
    return notes
