"""The TCGA lung cancer sample in `deep-lvpm`, the DLVPM authors' toolbox."""

from importlib.metadata import PackageNotFoundError, distribution

import numpy as np
import pandas as pd

from dlvpm_dist import storage
from dlvpm_dist.errors import UserError
from dlvpm_dist.examples.writing import write_job, write_tsv

_ARRAYS = {
    "rna": "rnaseq",
    "histology": "histo20",
    "methylation": "methylation",
    "mirna": "mirna",
    "snv": "snv",
}
_CREDIT = """Data: The Cancer Genome Atlas, as prepared by Ing et al. (2025) for deep-lvpm (MIT).
The package gives no patient or feature names, so these are numbered. The split is its own."""


def lung_views() -> tuple[dict[str, pd.DataFrame], list[str]]:
    """The five views, and the test patients."""
    try:
        package = distribution("deep-lvpm")
    except PackageNotFoundError:
        raise UserError(
            "The example data come with the deep-lvpm package. Run: "
            "pip install --no-deps --ignore-requires-python deep-lvpm==0.2.0"
        ) from None
    training, test = (
        np.load(str(package.locate_file(f"deep_lvpm/data/Lung_multiomics_sample_{split}.npz")))
        for split in ("train", "test")
    )
    views = {}
    for view, array in _ARRAYS.items():
        values = np.vstack([training[array], test[array]])
        patients = [f"patient{i:03d}" for i in range(len(values))]
        views[view] = pd.DataFrame(values, patients, [f"{view}{j}" for j in range(values.shape[1])])
    return views, patients[-len(test["snv"]) :]


def write_lung(folder: str) -> None:
    views, test_ids = lung_views()
    job = {
        "views": {view: {"path": f"{view}.tsv", "transform": "standardize"} for view in views},
        "edges": [["rna", view] for view in views if view != "rna"],
        "split": {"test_ids": "test_ids.txt"},
    }
    write_job(folder, job, _CREDIT)
    for view, table in views.items():
        write_tsv(storage.join(folder, f"{view}.tsv"), table)
    storage.write_bytes(storage.join(folder, "test_ids.txt"), "\n".join(test_ids).encode() + b"\n")
