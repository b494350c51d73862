"""From tiles to features: a seeded sample of each patient's tiles, and its mean."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import batched, islice

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from dlvpm_dist import storage
from dlvpm_dist.data.pieces import Runner
from dlvpm_dist.data.score_table import read_parquet, write_parquet
from dlvpm_dist.data.table_streams import Inferrer, list_column, matrix_of
from dlvpm_dist.errors import UserError
from dlvpm_dist.slides.embedders import Embedders, feature_names
from dlvpm_dist.slides.features import read_features
from dlvpm_dist.slides.patients import Patients
from dlvpm_dist.slides.reads import TILES_IN_BLOCK, decoded_tiles, in_blocks, pixels_of
from dlvpm_dist.slides.shards import sample_of
from dlvpm_dist.slides.sources import SlideSource

MEANS, _PART_MEANS = "means.parquet", "unfinished"
_TILES_IN_PART, _FILES_IN_TASK = 1024, 16
_FEWEST_PARTS = 8


def tile_model(
    embedders: Embedders, expected_tiles: int, device: str
) -> Callable[[pa.Table], pa.Table]:
    """Build a model that turns a block's `pixels` into `features`. It is a `ModelFactory` once it
    has the first two arguments."""
    embedder = lru_cache(1)(
        partial(embedders.embedder, device=device, expected_tiles=expected_tiles)
    )

    def embed(tiles: pa.Table) -> pa.Table:
        features = embedder(tiles["magnification"][0].as_py())(pixels_of(tiles))
        return tiles.drop_columns("pixels").append_column("features", list_column(features))

    return embed


class CohortEmbedding:
    """Work in parts of whole patients. A finished part outlives an interruption."""

    def __init__(self, embedders: Embedders, patients: Patients, out: str) -> None:
        self.embedders, self.patients, self.out = embedders, patients, out
        self.counts = {m: self._counts(m) for m in sorted(embedders.networks)}
        self.parts = {m: self._parts(counts) for m, counts in self.counts.items()}

    def embed(self, infer: Inferrer, workers: int) -> Iterator[tuple[int, float]]:
        """Embed the parts that are left. After each, yield its magnification and the share done."""
        most, seed = self.embedders.settings.tiles_per_patient, self.embedders.seed
        left = {
            (m, number): in_blocks([sample_of(self.patients[p], m, most, seed) for p in part])
            for m, parts in self.parts.items()
            for number, part in enumerate(parts)
            if not storage.exists(self._means(m, number))
        }
        reads = [partial(decoded_tiles, b, m) for (m, _), blocks in left.items() for b in blocks]
        expected = len(reads) * TILES_IN_BLOCK // max(1, workers) // len(self.parts)
        tables = infer(reads, partial(tile_model, self.embedders, expected))
        for done, ((magnification, number), blocks) in enumerate(left.items(), start=1):
            self._write(magnification, number, pa.concat_tables(islice(tables, len(blocks))))
            yield magnification, done / len(left)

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

    def _write(self, magnification: int, number: int, tiles: pa.Table) -> None:
        values = matrix_of(tiles["features"])
        samples = pd.Index(tiles["sample"].to_pylist(), name="sample")
        if not (finite := np.isfinite(values).all(axis=1)).all():
            raise UserError(
                f"The backbone's features for a tile of {samples[~finite][0]} are not finite. "
                "Check `weights`, or lower twins.learning_rate."
            )
        location = storage.join(self.out, f"x{magnification}", f"{number:05}.parquet")
        with storage.create_file(location) as file:
            pq.write_table(tiles, file, use_dictionary=False)
        frame = pd.DataFrame(values, samples, feature_names(magnification, values.shape[1]))
        # Written last, it marks the part as done.
        write_parquet(
            self._means(magnification, number), frame.groupby("sample").mean().reset_index()
        )


def average_ready_features(sources: Sequence[SlideSource], out: str, runner: Runner) -> None:
    """Each patient's mean over all the tiles of all their slides."""
    tasks = [partial(_sums, some) for some in batched(sources, _FILES_IN_TASK, strict=False)]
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
