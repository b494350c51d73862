"""The DLVs of single tiles, and their pictures."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from dlvpm_dist import storage
from dlvpm_dist.inference.bundle import Bundle
from dlvpm_dist.slides.embedders import Embedders, feature_names
from dlvpm_dist.slides.embedding import embed_images
from dlvpm_dist.slides.features import read_features
from dlvpm_dist.slides.heatmaps import score_table, write_heat_maps
from dlvpm_dist.slides.reads import TableStream, shard_from
from dlvpm_dist.slides.shards import TILES_PER_SHARD, SlideRecord
from dlvpm_dist.slides.sources import SlideSource
from dlvpm_dist.training.worker import Worker

# The report embeds what the index lists. The other DLVs' pictures lie beside these.
_DLVS_IN_INDEX = 2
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
    stream: TableStream

    def scores(self, one: PatientSlide, magnification: int | None, tiles: np.ndarray) -> np.ndarray:
        """The DLVs that the patient would have if, at this magnification, all their tiles were
        like each one of these. The other magnifications stay as they are, and blur nothing."""
        preprocessor = self.bundle.preprocessors[self.view]
        kept = pd.Index(preprocessor.features)
        rows = np.tile(one.means.reindex(kept).to_numpy(np.float32), (len(tiles), 1))
        indices = kept.get_indexer(feature_names(magnification, tiles.shape[1]))
        rows[:, indices[indices >= 0]] = tiles[:, indices >= 0]
        confounds = None if one.confounds is None else one.confounds.repeat(len(rows), axis=0)
        return self.bundle.scores(self.view, preprocessor(rows), confounds)


def map_slides(
    scorer: TileScorer, slides: Sequence[PatientSlide], worker: Worker
) -> list[dict[str, str]]:
    """Write each slide's outputs at its highest magnification, and list the main pictures."""
    embedders, reducer = Embedders.load(scorer.bundle.embedders[scorer.view]), worker.reducer
    embedder = cache(partial(embedders.embedder, device=str(worker.device), expected_tiles=0))
    index = {}
    for number in range(reducer.rank, len(slides), reducer.world_size):
        one, record = slides[number], None
        if isinstance(one.slide, SlideSource):
            name, tables = one.slide.name, _ready_scores(scorer, one, one.slide)
        else:
            record, name = one.slide, one.slide.slide
            if not (highest := max(filter(record.n_tiles, embedders.networks), default=0)):
                continue
            starts = range(0, record.n_tiles(highest), TILES_PER_SHARD)
            tables = [
                score_table(t, scorer.scores(one, highest, embed_images(embedder(highest), t)))
                for t in scorer.stream([partial(shard_from, s, record, highest) for s in starts])
            ]
        if tables:
            folder = storage.join(scorer.out, scorer.view, name)
            write_heat_maps(pd.concat(tables, ignore_index=True), folder, record)
            index[number] = _pictures(folder, f"{scorer.view}/{name}", one.label)
        worker.emit({"news": f"Heat maps: slide {number + 1:,} of {len(slides):,}"})
    everyone = {n: pictures for part in reducer.gather(index) for n, pictures in part.items()}
    return [picture for number in sorted(everyone) for picture in everyone[number]]


def _ready_scores(scorer: TileScorer, one: PatientSlide, source: SlideSource) -> list[pd.DataFrame]:
    ready = read_features(source.path)
    tiles = pd.DataFrame(ready.coords, columns=["x", "y"]).assign(extent=ready.extent)
    return [score_table(tiles, scorer.scores(one, None, ready.features))] if len(tiles) else []


def _pictures(folder: str, relative: str, label: str) -> list[dict[str, str]]:
    written = storage.list_files(folder)
    return [
        {"file": f"{relative}/{file}", "caption": f"{label}: DLV{n} {caption}"}
        for n in range(1, _DLVS_IN_INDEX + 1)
        for kind, caption in _CAPTIONS.items()
        if (file := f"dlv{n}_{kind}.png") in written
    ]
