"""Held-out scores of the default model, beside ridge path CCA.

python benchmarks/accuracy.py [cohorts] [sizes]

Ridge gets whichever of eight penalties does best on the test patients, which flatters it.
"""

import zlib

import numpy as np
import pandas as pd
from measuring import reference_data, run_parts
from sklearn.datasets import load_digits

from dlvpm_dist import DLVPM
from dlvpm_dist.examples.lung import lung_views
from dlvpm_dist.examples.simulation import Simulation

SEEDS = (0, 1, 2)
PENALTIES = (0.001, 0.01, 0.03, 0.1, 0.3, 1, 3, 10)


def lung():
    return *lung_views(), "standardize"


def breast():
    files = {
        v: reference_data("tcga_brca_769", f"{v}.tsv.gz") for v in ("rna", "methylation", "mirna")
    }
    views = {view: pd.read_csv(file, sep="\t", index_col=0) for view, file in files.items()}
    return views, [p for p in views["rna"].index if not zlib.crc32(p.encode()) % 5], "rank_normal"


def digits():
    """The left half of each image against the right."""
    halves = np.split(load_digits().images, 2, axis=2)
    views = {
        side: pd.DataFrame(half.reshape(-1, 32))
        for side, half in zip(("left", "right"), halves, strict=True)
    }
    return views, views["left"].index[::5], "standardize"


def held_out_score(views, test, **parameters):
    """The first view is linked to each of the others."""
    hub, *others = views
    model = DLVPM(edges=[(hub, other) for other in others], device="cpu", **parameters)
    model.fit({name: table.drop(test) for name, table in views.items()})
    return model.score({name: table.loc[test] for name, table in views.items()}, check_scale=False)


def best_ridge(views, test, **parameters):
    linear = {"encoder": "linear", "epochs": 0, **parameters}
    return max(held_out_score(views, test, shrinkage=penalty, **linear) for penalty in PENALTIES)


def cohorts():
    for cohort in (lung, breast, digits):
        views, test, preprocess = cohort()
        scores = [held_out_score(views, test, preprocess=preprocess, seed=seed) for seed in SEEDS]
        ridge = best_ridge(views, test, preprocess=preprocess)
        print(
            f"{cohort.__name__}: {np.mean(scores):.4f} (SD {np.std(scores):.4f}); ridge {ridge:.4f}"
        )


def sizes():
    """Three views of 200 features share three factors, and 2,000 further patients are the test."""
    for nonlinear in (False, True):
        for size in (60, 200, 1000, 5000, 50_000):
            scores = []
            for seed in SEEDS if size <= 1000 else SEEDS[:1]:
                views = Simulation(
                    size + 2000, site_effect=0, nonlinear=nonlinear, seed=seed
                ).tables()
                test = views["rna"].index[size:]
                scores.append(
                    [score(views, test, n_dlvs=3) for score in (held_out_score, best_ridge)]
                )
            (ours, ridge), worst = np.mean(scores, 0), np.subtract(*np.transpose(scores)).min()
            kind = "nonlinear" if nonlinear else "linear"
            print(
                f"{size:,} patients, {kind}: {ours:.3f}; ridge {ridge:.3f}; least gain {worst:+.3f}"
            )


if __name__ == "__main__":
    run_parts(cohorts, sizes)
