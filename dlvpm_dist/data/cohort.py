"""A prepared cohort: its samples in a seeded order, its fitted preprocessing and its rows."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice, pairwise

import numpy as np
import pandas as pd

from dlvpm_dist import storage
from dlvpm_dist.data.blocks import dense
from dlvpm_dist.data.confound_coding import ConfoundCoding
from dlvpm_dist.data.copied_features import MOST_ROWS, clinical_copies
from dlvpm_dist.data.families import Families
from dlvpm_dist.data.leftover_confounds import UNKNOWN
from dlvpm_dist.data.preprocessing import Preprocessor, confound_mask, confound_owners
from dlvpm_dist.data.rows import Rows
from dlvpm_dist.data.score_table import frames_by_view, score_table
from dlvpm_dist.data.shards import read_shard
from dlvpm_dist.data.sparse_view import ViewBuilder

_SHARD_BYTES = 8 * 2**20
_FEWEST_SHARD_ROWS = 32
_FEWEST_SHARDS = 10

ShardLoader = Callable[[Sequence[str]], Iterable[Rows]]
"""Reads shard files, and yields them in the order given."""


def read_in_turn(locations: Sequence[str]) -> Iterable[Rows]:
    return map(read_shard, locations)


@dataclass(frozen=True)
class Layout:
    """Rows run: inner, validation, test, unadjusted. The first two are the training samples.

    An unadjusted sample lacks the value of a confound. It is scored, and used for nothing else.
    """

    n_inner: int
    n_training: int
    n_adjusted: int
    n_patients: int
    widths: tuple[int, ...]
    sparse: tuple[bool, ...]
    n_confounds: int
    complete: bool
    """Whether every sample has every view."""
    streaming: bool
    bounds: tuple[int, ...]
    """Shard i holds the rows from `bounds[i]` up to `bounds[i + 1]`."""

    @property
    def inner(self) -> range:
        return range(self.n_inner)

    @property
    def validation(self) -> range:
        return range(self.n_inner, self.n_training)

    @property
    def training(self) -> range:
        return range(self.n_training)

    @property
    def test(self) -> range:
        return range(self.n_training, self.n_adjusted)

    @property
    def everyone(self) -> range:
        return range(self.n_patients)

    def shards_within(self, rows: range) -> list[int]:
        return [i for i, start in enumerate(self.bounds[:-1]) if start in rows]

    def rows_of(self, shard: int) -> range:
        return range(self.bounds[shard], self.bounds[shard + 1])


def shard_bounds(role_ends: Sequence[int], row_bytes: float) -> tuple[int, ...]:
    """Equal shards that never straddle two roles, and enough for workers and folds to share."""
    most, bounds = max(_FEWEST_SHARD_ROWS, int(_SHARD_BYTES / row_bytes)), {0}
    for start, stop in pairwise([0, *role_ends]):
        size = min(most, math.ceil(stop / _FEWEST_SHARDS))
        count = math.ceil((stop - start) / size)
        bounds.update(np.linspace(start, stop, count + 1).astype(int).tolist())
    return tuple(sorted(bounds))


@dataclass(frozen=True)
class Shards:
    """Where the rows are: in memory, or in a folder. This is all that a worker is sent."""

    layout: Layout
    backgrounds: tuple[np.ndarray | None, ...]
    """Of the views that are sparse."""
    confound_owners: list[int | None]
    held: Rows | None = None
    folder: str = ""

    @classmethod
    def of(
        cls,
        layout: Layout,
        preprocessors: Mapping[str, Preprocessor],
        folder: str = "",
        held: Rows | None = None,
    ) -> Shards:
        views = zip(preprocessors.values(), layout.sparse, strict=True)
        backgrounds = tuple(one.background if sparse else None for one, sparse in views)
        n_shared = layout.n_confounds - len(confound_owners(0, preprocessors.values()))
        owners = confound_owners(n_shared, preprocessors.values())
        return cls(layout, backgrounds, owners, held, folder)

    @property
    def confound_mask(self) -> np.ndarray:
        return confound_mask(self.confound_owners, len(self.backgrounds))

    def location(self, shard: int) -> str:
        return storage.join(self.folder, "shards", f"{shard:06d}.parquet")

    def read(self, shards: Sequence[int], loader: ShardLoader = read_in_turn) -> Iterator[Rows]:
        if self.held is None:
            return iter(loader([self.location(shard) for shard in shards]))
        spans = map(self.layout.rows_of, shards)
        return (self.held[span.start : span.stop] for span in spans)

    def builders(self, n_rows: int) -> list[ViewBuilder]:
        views = zip(self.layout.widths, self.backgrounds, strict=True)
        return [ViewBuilder(n_rows, width, background) for width, background in views]

    def joined(self, parts: Iterable[Rows], n_rows: int) -> Rows:
        """The parts as one, in memory of its own. Only one dense part is held at a time."""
        layout, builders, start = self.layout, self.builders(n_rows), 0
        index, present = np.zeros(n_rows, np.int64), np.zeros((n_rows, len(builders)), bool)
        confounds = np.zeros((n_rows, layout.n_confounds), np.float32)
        for part in parts:
            rows, start = np.arange(start, start + len(part)), start + len(part)
            index[rows], present[rows], confounds[rows] = part.index, part.present, part.confounds
            for builder, view in zip(builders, part.views, strict=True):
                builder.put(rows, view)
        return Rows(index, [builder.build() for builder in builders], present, confounds)

    def collect(self, shards: Sequence[int], parts: Iterator[Rows]) -> Rows:
        """Join the next `len(shards)` parts, which are those shards."""
        n_rows = sum(len(self.layout.rows_of(shard)) for shard in shards)
        return self.joined(islice(parts, len(shards)), n_rows)

    def load(self, rows: range) -> Rows:
        """A whole role in memory, such as `layout.training`."""
        if self.held is not None:
            return self.held[rows.start : rows.stop]
        shards = self.layout.shards_within(rows)
        return self.collect(shards, self.read(shards))


@dataclass(frozen=True)
class Cohort:
    patients: list[str]
    preprocessors: dict[str, Preprocessor]
    confounds: ConfoundCoding
    shards: Shards
    sample: Rows
    """A bounded, seeded sample of the training rows; all of them in a small cohort."""
    clinical: pd.DataFrame | None
    account: dict[str, list[str]]
    """By heading: what was read, how it was understood, and what was dropped and why."""
    families: Families
    pretrained: Mapping[str, Mapping[str, np.ndarray]] = field(default_factory=dict)
    """By view: layers that were trained earlier, for its encoder to adopt."""

    @property
    def layout(self) -> Layout:
        return self.shards.layout

    @property
    def views(self) -> list[str]:
        return list(self.preprocessors)

    def score_table(self, scores: np.ndarray) -> pd.DataFrame:
        """Lay out everyone's scores [views, samples, dlvs] as scores.parquet does."""
        layout = self.layout
        sizes = np.diff([0, layout.n_training, layout.n_adjusted, layout.n_patients])
        split = pd.Series(np.repeat(["train", "test", "unadjusted"], sizes), self.patients, object)
        return score_table(frames_by_view(scores, self.views, self.patients), split)

    def features_among(self, columns: Sequence[str]) -> dict[str, str]:
        """Find the clinical columns that are also features, and name a view that has each."""
        if self.clinical is None or (used := self.clinical.filter(set(columns))).empty:
            return {}
        found: dict[str, str] = {}
        for number, (view, preprocessor) in enumerate(self.preprocessors.items()):
            rows = np.flatnonzero(self.sample.present[:, number])[:MOST_ROWS]
            names = [self.patients[index] for index in self.sample.index[rows]]
            values = pd.DataFrame(
                dense(self.sample.views[number][rows]), names, preprocessor.features
            )
            found |= dict.fromkeys(clinical_copies(values, used).values(), view)
        return found

    def batches(self, rows: range) -> np.ndarray:
        """For held-out rows, what the model could not remove: see `ConfoundCoding.batches`."""
        return self.batches_of(self.patients[rows.start : rows.stop], self.patients[: rows.start])

    def batches_of(self, samples: Sequence[str], fitted: Sequence[str]) -> np.ndarray:
        """As `batches`, by name. A copy of another sample is left out, as an unknown one is."""
        codes = self.confounds.batches(self.clinical, samples, fitted)
        return np.where(pd.Index(samples).isin(self.families.copies), UNKNOWN, codes)
