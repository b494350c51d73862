"""From tiles to features: a seeded sample of each patient's tiles, and its mean."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from dlvpm_dist import storage
from dlvpm_dist.data.pieces import Runner
from dlvpm_dist.data.score_table import read_parquet, write_parquet
from dlvpm_dist.errors import UserError
from dlvpm_dist.models.backbone import Embedder
from dlvpm_dist.slides.embedders import Embedders, feature_names
from dlvpm_dist.slides.features import read_features
from dlvpm_dist.slides.images import decode_tiles
from dlvpm_dist.slides.patients import Patients
from dlvpm_dist.slides.reads import TableStream, sampled_tiles
from dlvpm_dist.slides.sources import SlideSource

MEANS, _PART_MEANS = "means.parquet", "unfinished"
_TILES_IN_PART, _TILES_DECODED_AT_ONCE, _FILES_IN_TASK = 1024, 256, 16
_FEWEST_PARTS = 8


def embed_images(embedder: Embedder, tiles: pa.Table) -> np.ndarray:
    images = tiles["image"].to_pylist()
    starts = range(0, len(images), _TILES_DECODED_AT_ONCE)
    parts = [embedder(decode_tiles(images[i : i + _TILES_DECODED_AT_ONCE])) for i in starts]
    return np.concatenate(parts)


class CohortEmbedding:
    """Work in parts of whole patients. Any worker can take any part, and a finished one stays."""

    def __init__(self, embedders: Embedders, patients: Patients, out: str) -> None:
        self.embedders, self.patients, self.out = embedders, patients, out
        self.counts = {m: self._counts(m) for m in sorted(embedders.networks)}
        self.parts = {m: self._parts(counts) for m, counts in self.counts.items()}

    def embed_share(
        self, rank: int, workers: int, device: str, stream: TableStream
    ) -> Iterator[tuple[int, float]]:
        """After each part, yields the magnification and how much of this share is done."""
        most, seed = self.embedders.settings.tiles_per_patient, self.embedders.seed
        for magnification, parts in self.parts.items():
            own = range(rank, len(parts), workers)
            own_left = [n for n in own if not storage.exists(self._means(magnification, n))]
            if not own_left:
                continue
            expected = sum(self.counts[magnification][p] for n in own_left for p in parts[n])
            embedder = self.embedders.embedder(magnification, device, expected)
            slides = ([self.patients[patient] for patient in parts[n]] for n in own_left)
            tables = stream(
                [partial(sampled_tiles, some, magnification, most, seed) for some in slides]
            )
            for done, (number, tiles) in enumerate(zip(own_left, tables, strict=True), start=1):
                self._write(magnification, number, tiles, embed_images(embedder, tiles))
                yield magnification, done / len(own_left)

    def join_means(self) -> None:
        """A patient with no tile at some magnification has missing values there."""
        blocks = [
            pd.concat(read_parquet(self._means(m, n)) for n in range(len(parts)))
            for m, parts in self.parts.items()
            if parts
        ]
        if not blocks:
            wanted = ", ".join(f"x{m}" for m in self.parts)
            raise UserError(f"No slide has a tile at {wanted}, on which the model was trained.")
        _write_means(self.out, pd.concat([block.set_index("sample") for block in blocks], axis=1))
        storage.remove(storage.join(self.out, _PART_MEANS))

    def _counts(self, magnification: int) -> dict[str, int]:
        most = self.embedders.settings.tiles_per_patient
        totals = {p: sum(r.n_tiles(magnification) for r in own) for p, own in self.patients.items()}
        return {p: min(total, most or total) for p, total in sorted(totals.items()) if total}

    @staticmethod
    def _parts(counts: dict[str, int]) -> list[list[str]]:
        size = min(_TILES_IN_PART, sum(counts.values()) / _FEWEST_PARTS)
        parts: list[list[str]] = []
        held = size
        for patient, count in counts.items():
            if held >= size:
                parts.append([])
                held = 0
            parts[-1].append(patient)
            held += count
        return parts

    def _means(self, magnification: int, number: int) -> str:
        return storage.join(self.out, _PART_MEANS, f"x{magnification}-{number:05}.parquet")

    def _write(self, magnification: int, number: int, tiles: pa.Table, values: np.ndarray) -> None:
        samples = pd.Index(tiles["sample"].to_pylist(), name="sample")
        if not (finite := np.isfinite(values).all(axis=1)).all():
            raise UserError(
                f"The backbone's features for a tile of {samples[~finite][0]} are not finite. "
                "Check `weights`, or lower twins.learning_rate."
            )
        column = pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
        location = storage.join(self.out, f"x{magnification}", f"{number:05}.parquet")
        with storage.create_file(location) as file:
            table = tiles.drop_columns("image").append_column("features", column)
            pq.write_table(table, file, use_dictionary=False)
        frame = pd.DataFrame(values, samples, feature_names(magnification, values.shape[1]))
        # Written last, it marks the part as done.
        write_parquet(
            self._means(magnification, number), frame.groupby("sample").mean().reset_index()
        )


def average_ready_features(sources: Sequence[SlideSource], out: str, runner: Runner) -> None:
    """Each patient's mean over all the tiles of all their slides."""
    starts = range(0, len(sources), _FILES_IN_TASK)
    tasks = [partial(_sums, sources[i : i + _FILES_IN_TASK]) for i in starts]
    sums = [one for some in runner(tasks) for one in some]
    for source, total in zip(sources, sums, strict=True):
        if len(total) != len(sums[0]):
            raise UserError(
                f"{source.path} has {len(total) - 1:,} features for each tile, and "
                f"{sources[0].path} has {len(sums[0]) - 1:,}. Extract them all with one network."
            )
    totals = pd.DataFrame(np.stack(sums), [source.sample for source in sources])
    totals = totals.groupby(level=0).sum()
    means = totals.iloc[:, 1:].div(totals[0], axis=0).dropna()
    _write_means(out, means.set_axis(feature_names(None, means.shape[1]), axis=1))


def _sums(sources: Sequence[SlideSource]) -> list[np.ndarray]:
    """For each slide, the number of tiles and then the sum of their features."""
    slides = (read_features(source.path).features for source in sources)
    return [np.append(len(tiles), tiles.sum(0, dtype=np.float64)) for tiles in slides]


def _write_means(out: str, means: pd.DataFrame) -> None:
    table = means.astype(np.float32).sort_index().rename_axis("sample").reset_index()
    write_parquet(storage.join(out, MEANS), table, use_dictionary=False)


def read_means(location: str) -> pd.DataFrame:
    return read_parquet(location).set_index("sample")
