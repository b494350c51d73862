"""The DLVs of single tiles, and their pictures."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd

from dlvpm_dist import storage
from dlvpm_dist.data.table_streams import Inferrer, matrix_of
from dlvpm_dist.inference.bundle import Bundle
from dlvpm_dist.slides.embedders import Embedders, feature_names
from dlvpm_dist.slides.embedding import tile_model
from dlvpm_dist.slides.features import read_features
from dlvpm_dist.slides.heatmaps import score_table, write_heat_maps
from dlvpm_dist.slides.reads import decoded_tiles, in_blocks
from dlvpm_dist.slides.shards import SlideRecord
from dlvpm_dist.slides.sources import SlideSource

# The report embeds what the index lists. The other DLVs' pictures lie beside these.
DLVS_IN_INDEX = 2
_CAPTIONS = {"map": "over the slide", "tiles": "at its highest and lowest"}


class PatientSlide(NamedTuple):
    slide: SlideRecord | SlideSource
    """Tiled here, or a file of ready features."""
    means: pd.Series
    """The patient's raw features."""
    confounds: np.ndarray | None
    """The patient's, coded, as one row."""
    label: str


@dataclass(frozen=True)
class TileScorer:
    bundle: Bundle
    view: str
    out: str

    def scores(self, one: PatientSlide, magnification: int | None, tiles: np.ndarray) -> np.ndarray:
        """The DLVs that the patient would have if, at this magnification, all their tiles were
        like each one of these. The other magnifications stay as they are, and blur nothing."""
        preprocessor = self.bundle.preprocessors[self.view]
        kept = pd.Index(preprocessor.features)
        rows = np.tile(one.means.reindex(kept).to_numpy(np.float32), (len(tiles), 1))
        indices = kept.get_indexer(feature_names(magnification, tiles.shape[1]))
        rows[:, indices[indices >= 0]] = tiles[:, indices >= 0]
        confounds = None if one.confounds is None else one.confounds.repeat(len(rows), axis=0)
        confounds = self.bundle.confound_columns(self.view, confounds)
        return self.bundle.scores(self.view, preprocessor(rows), confounds)


def scored_slides(
    scorer: TileScorer, slides: Sequence[PatientSlide], infer: Inferrer
) -> Iterator[Callable[[], list[dict[str, str]]]]:
    """Score each slide's tiles at its highest magnification, and yield a task that draws them."""
    embedders, reads = Embedders.load(scorer.bundle.embedders[scorer.view]), []
    for one in slides:
        own = []
        if isinstance(slide := one.slide, SlideRecord):
            highest = max(filter(slide.n_tiles, embedders.networks), default=0)
            blocks = in_blocks([([slide], np.arange(slide.n_tiles(highest)))])
            own = [partial(decoded_tiles, block, highest) for block in blocks]
        reads.append(own)
    embedded = infer([read for own in reads for read in own], partial(tile_model, embedders, 0))
    for one, own in zip(slides, reads, strict=True):
        if isinstance(one.slide, SlideSource):
            record, name, tables = None, one.slide.name, _ready_scores(scorer, one, one.slide)
        else:
            record, name, tables = one.slide, one.slide.slide, []
            for tiles in islice(embedded, len(own)):
                magnification, features = tiles["magnification"][0].as_py(), tiles["features"]
                scores = scorer.scores(one, magnification, matrix_of(features))
                tables.append(score_table(tiles.drop_columns("features"), scores))
        if tables:
            table, relative = pd.concat(tables, ignore_index=True), f"{scorer.view}/{name}"
            yield partial(_draw, table, record, scorer.out, relative, one.label)


def _ready_scores(scorer: TileScorer, one: PatientSlide, source: SlideSource) -> list[pd.DataFrame]:
    ready = read_features(source.path)
    tiles = pd.DataFrame(ready.coords, columns=["x", "y"]).assign(extent=ready.extent)
    return [score_table(tiles, scorer.scores(one, None, ready.features))] if len(tiles) else []


def _draw(
    table: pd.DataFrame, record: SlideRecord | None, out: str, relative: str, label: str
) -> list[dict[str, str]]:
    """Write a slide's outputs, and list the main pictures."""
    write_heat_maps(table, folder := storage.join(out, relative), record)
    written = storage.list_files(folder)
    return [
        {"file": f"{relative}/{file}", "caption": f"{label}: DLV{n} {caption}"}
        for n in range(1, DLVS_IN_INDEX + 1)
        for kind, caption in _CAPTIONS.items()
        if (file := f"dlv{n}_{kind}.png") in written
    ]
