"""Simulated sequencing counts: of single cells, and of spots on H&E sections."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix

from dlvpm_dist import storage
from dlvpm_dist.errors import UserError, import_extra
from dlvpm_dist.examples.writing import write_tsv

_CELL_TYPES = ("B cell", "monocyte", "NK cell", "T cell")
_SPOT_PIXELS, _SPOTS_ACROSS, _GENES = 224, 6, 200


def simulate_cells(cells: int = 500, seed: int = 0) -> Any:
    """Return a MuData like that of a CITE-seq experiment.

    `rna` and `protein` hold raw counts, and `obs` has each cell's `cell_type` and `batch`.
    """
    anndata, mudata = import_extra("anndata", "anndata"), import_extra("mudata", "anndata")
    random = np.random.default_rng(seed)
    names = [f"cell{i}" for i in range(cells)]
    types, batches = random.integers(len(_CELL_TYPES), size=cells), random.integers(2, size=cells)
    modalities = {}
    for view, prefix, width, depth in (("rna", "gene", _GENES, 300), ("protein", "CD", 20, 500)):
        log_rates = random.normal(size=(len(_CELL_TYPES), width))[types]
        log_rates += 0.3 * random.normal(size=(2, width))[batches]
        counts = csr_matrix(_counts(log_rates, depth, random), dtype=np.float32)
        features = pd.DataFrame(index=[f"{prefix}{j + 1}" for j in range(width)])
        modalities[view] = anndata.AnnData(counts, pd.DataFrame(index=names), features)
    data = mudata.MuData(modalities)
    data.obs["cell_type"] = pd.Categorical.from_codes(types, _CELL_TYPES)
    data.obs["batch"] = pd.Categorical.from_codes(batches, ["batch1", "batch2"])
    return data


def simulate_sections(folder: str, sections: int = 4, seed: int = 0) -> None:
    """Write the files `S1.tif`, `S1_spots.tsv` and `S1_counts.tsv`, and so on for each section.

    A round tumour in each section has denser nuclei, and other counts, than the tissue around it.
    """
    if storage.list_folder(folder):
        raise UserError(f"{folder} is not empty. Choose another folder.")
    import_extra("cv2", "slides")
    from dlvpm_dist.slides.simulate import Region, simulate_slide

    random = np.random.default_rng(seed)
    profiles = random.normal(size=(2, _GENES))
    grid = np.argwhere(np.ones((_SPOTS_ACROSS, _SPOTS_ACROSS)))
    names, corners = [f"{x}x{y}" for x, y in grid], grid * _SPOT_PIXELS
    spots = pd.DataFrame(corners + _SPOT_PIXELS // 2, names, ["x", "y"])
    genes, side = [f"gene{j + 1}" for j in range(_GENES)], _SPOTS_ACROSS * _SPOT_PIXELS
    for number in range(1, sections + 1):
        stem = storage.join(folder, f"S{number}")
        is_tumour = np.linalg.norm(grid - random.uniform(1, _SPOTS_ACROSS - 2, 2), axis=1) < 2.2
        tumour = [Region(x, y, _SPOT_PIXELS, _SPOT_PIXELS) for x, y in corners[is_tumour]]
        simulate_slide(f"{stem}.tif", [-1], [seed, number], size=(side, side), planted=tumour)
        counts = _counts(profiles[is_tumour.astype(int)], 2000, random)
        write_tsv(f"{stem}_spots.tsv", spots)
        write_tsv(f"{stem}_counts.tsv", pd.DataFrame(counts, names, genes))


def _counts(log_rates: np.ndarray, depth: float, random: np.random.Generator) -> np.ndarray:
    """Draw overdispersed counts, whose total for each row varies around `depth`."""
    rates = np.exp(log_rates + 0.4 * random.normal(size=log_rates.shape))
    depths = depth * random.lognormal(0, 0.3, (len(rates), 1))
    return random.poisson(depths * rates / rates.sum(axis=1, keepdims=True))
