"""A cohort whose views share known factors, with site effects and survival."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from dlvpm_dist import storage
from dlvpm_dist.data.score_table import write_parquet
from dlvpm_dist.examples.writing import write_example, write_job, write_tsv

_NAMES = ("rna", "methylation", "mirna", "protein", "cnv")
_SITES = 6
_CELLS_IN_FILE = 2**23
_REMARK = """factors.tsv holds the true factors. Feature j of each view follows factor j mod the
number of factors, counted from 0, except that the last fifth of the features are pure noise."""
_SLIDES_REMARK = """
The slides' textures follow the first four factors, and the first is higher in the region that
planted.tsv gives. The histology keys after `slides` cut the paper's budget to suit a laptop."""
_HISTOLOGY = {
    "slides": "slides.csv",
    "magnifications": [10, 20],
    "input_size": 96,
    "twins": {"epochs": 3, "batch_size": 32},
}


@dataclass(frozen=True)
class Simulation:
    """A cohort whose views share known factors, as `dlvpm simulate` writes it.

    `noise` and `site_effect` are standard deviations, and `missing` is the share of samples that
    lack each view but the first. With `nonlinear`, the second view sees the size of the last factor
    and not its sign. `slides` adds a small slide for each patient to what `write` writes.

    The attribute `clinical` is a table of `site`, `age`, `subtype`, `time` and `event`, and `truth`
    holds the factors.
    """

    samples: int = 600
    features: int = 200
    views: int = 3
    factors: int = 3
    noise: float = 2
    missing: float = 0
    site_effect: float = 0.5
    nonlinear: bool = False
    seed: int = 0
    slides: bool = False

    @property
    def names(self) -> list[str]:
        return [_NAMES[i] if i < len(_NAMES) else f"view{i + 1}" for i in range(self.views)]

    @cached_property
    def truth(self) -> pd.DataFrame:
        values = self._random(0).standard_normal((self.samples, self.factors))
        patients = [f"P{i:0{len(str(self.samples))}d}" for i in range(self.samples)]
        return pd.DataFrame(values, patients, [f"factor{k + 1}" for k in range(self.factors)])

    @cached_property
    def clinical(self) -> pd.DataFrame:
        """Sorted by site, as downloads often are. The first factor raises the hazard."""
        random, first = self._random(1), self.truth["factor1"].to_numpy()
        death = random.exponential(1500 * np.exp(-0.7 * first))
        last_seen = random.uniform(200, 3000, self.samples)
        columns = {
            "site": [f"site{site + 1}" for site in self._sites],
            "age": random.normal(62, 11, self.samples).round(1),
            "subtype": np.where(first > 0.4, "A", "B"),
            "time": np.ceil(np.minimum(death, last_seen)).astype(int),
            "event": (death <= last_seen).astype(int),
        }
        return pd.DataFrame(columns, self.truth.index)

    def tables(self) -> dict[str, pd.DataFrame]:
        """Return each view as a table of samples by features."""
        return {name: pd.concat(self._blocks(i)) for i, name in enumerate(self.names)}

    def write(self, folder: str) -> str:
        """Write the cohort and a job for it, and return the job file's path."""
        return write_example(folder, self._write_files)

    def _write_files(self, folder: str) -> None:
        large = self.samples * self.features > _CELLS_IN_FILE
        paths = {name: name if large else f"{name}.tsv" for name in self.names}
        job: dict[str, Any] = {
            "views": {name: {"path": path} for name, path in paths.items()},
            "clinical": {"path": "clinical.tsv"},
            "confounds": ["site"],
            "model": {"n_dlvs": self.factors},
        }
        if self.slides:
            job["views"]["histology"] = _HISTOLOGY
        write_job(folder, job, _REMARK + (_SLIDES_REMARK if self.slides else ""))
        for i, path in enumerate(paths.values()):
            for part, block in enumerate(self._blocks(i)):
                if large:
                    file = storage.join(folder, path, f"{part:05d}.parquet")
                    write_parquet(file, block.reset_index(names="sample"), use_dictionary=False)
                else:
                    write_tsv(storage.join(folder, path), block)
        write_tsv(storage.join(folder, "clinical.tsv"), self.clinical)
        write_tsv(storage.join(folder, "factors.tsv"), self.truth)
        if self.slides:
            self._write_slides(folder)

    def _write_slides(self, folder: str) -> None:
        from dlvpm_dist.slides.simulate import simulate_slide

        paths, planted = [f"slides/{patient}.tif" for patient in self.truth.index], []
        for number, (path, factors) in enumerate(zip(paths, self.truth.to_numpy(), strict=True)):
            planted += simulate_slide(storage.join(folder, path), factors, [self.seed, 3, number])
        table = pd.DataFrame({"sample": self.truth.index, "path": paths})
        storage.write_bytes(storage.join(folder, "slides.csv"), table.to_csv(index=False).encode())
        write_tsv(storage.join(folder, "planted.tsv"), pd.DataFrame(planted, self.truth.index))

    @property
    def _sites(self) -> np.ndarray:
        return np.arange(self.samples) * _SITES // self.samples

    def _random(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *stream])

    def _blocks(self, view: int) -> Iterator[pd.DataFrame]:
        random, factors = self._random(2, view), self.truth.to_numpy(np.float32, copy=True)
        if self.nonlinear and view == 1:
            factors[:, -1] = (np.abs(factors[:, -1]) - 0.8) / 0.6
        column = np.arange(self.features)
        follows = column % self.factors
        # Earlier factors are stronger, so that the DLVs have a true order.
        loadings = random.choice([-1, 1], self.features) * 1.5 * 0.5 ** (2 * follows / self.factors)
        loadings = (loadings * (column < 0.8 * self.features)).astype(np.float32)
        site_shifts = random.standard_normal((_SITES, self.features), np.float32) * self.site_effect
        has_view = random.random(self.samples) >= (self.missing if view else 0)
        names = [f"{self.names[view]}{j:0{len(str(self.features))}d}" for j in column]
        step, sites = max(1, _CELLS_IN_FILE // self.features), self._sites
        for start in range(0, self.samples, step):
            rows = start + np.flatnonzero(has_view[start : start + step])
            values = random.standard_normal((len(rows), self.features), np.float32) * self.noise
            values += factors[rows][:, follows] * loadings + site_shifts[sites[rows]]
            yield pd.DataFrame(values.round(3), self.truth.index[rows], names)
