"""Time the analyses against their usual implementations, on seeded simulated data.

    python benchmarks/analyses.py [loci] [mediation] [gsea] [spatial]

Each prints a line. The peers' loops are timed over fewer draws and scaled up, as the line says.
"""

import argparse
import resource
import sys
import time
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter

from dlvpm_dist.analysis.dutilleul import modified_t_test
from dlvpm_dist.analysis.gsea import enrich
from dlvpm_dist.analysis.loci import find_loci
from dlvpm_dist.analysis.mediation import mediate

DLVS = [f"dlv{n}" for n in range(1, 6)]
HELD_OUT_PATIENTS = 152  # a fifth of the paper's breast cohort


def seconds(work: Callable[..., object], *args: object, **options: object) -> float:
    start = time.perf_counter()
    work(*args, **options)
    return time.perf_counter() - start


def numpy_loop(features: np.ndarray, dlvs: np.ndarray, permutations: int) -> np.ndarray:
    """The largest statistic under each permutation, with one matrix product for each."""
    rng = np.random.default_rng(0)
    x, z = (v - v.mean(axis=0) for v in (features, dlvs))
    x, z = (v / np.linalg.norm(v, axis=0) for v in (x, z))
    maxima = np.empty((permutations, len(DLVS)))
    for draw in range(permutations):
        r = np.abs(rng.permutation(z).T @ x).reshape(-1, len(DLVS), x.shape[1])
        maxima[draw] = (r[0] if len(r) == 1 else 1 / (1 / r).mean(axis=0)).max(axis=1)
    return maxima


def loci() -> None:
    rng = np.random.default_rng(0)
    features = rng.normal(size=(HELD_OUT_PATIENTS, 20_000))
    factors = rng.normal(size=(HELD_OUT_PATIENTS, len(DLVS)))
    for views in ("a", "abcd"):
        scores = {
            view: pd.DataFrame(factors + 0.6 * rng.normal(size=factors.shape), columns=DLVS)
            for view in views
        }
        dlvs = np.hstack(list(scores.values()))
        ours = seconds(find_loci, pd.DataFrame(features), scores, list(views), permutations=10_000)
        double, single = (
            10 * seconds(numpy_loop, features.astype(kind), dlvs.astype(kind), 1_000)
            for kind in (np.float64, np.float32)
        )
        tracemalloc.start()
        find_loci(pd.DataFrame(features), scores, list(views), permutations=1_000)
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        print(
            f"loci, 10,000 permutations x 20,000 loci x 5 DLVs x {len(views)} views: {ours:.1f} s, "
            f"{peak:.0f} MB of arrays; NumPy loop (1,000 x 10) {double:.1f} s = "
            f"{double / ours:.1f}x, in float32 {single:.1f} s = {single / ours:.1f}x"
        )


def mediation() -> None:
    from statsmodels.api import OLS
    from statsmodels.stats.mediation import Mediation

    rng = np.random.default_rng(0)
    x, m, y = np.cumsum(rng.normal(size=(3, HELD_OUT_PATIENTS)), axis=0)
    scores = {name: pd.DataFrame({"dlv1": v}) for name, v in zip("xmy", (x, m, y), strict=True)}
    ours = seconds(mediate, scores, "m", "y", resamples=5_000)
    # Arrays, because statsmodels is several times slower with formulas.
    design = np.column_stack([np.ones_like(x), x, m])
    peer = Mediation(OLS(y, design), OLS(m, design[:, :2]), [1, 1], 2)
    theirs = seconds(peer.fit, "bootstrap", n_rep=5_000)
    print(
        f"mediation, 5,000 resamples: {ours:.3f} s; statsmodels {theirs:.1f} s = "
        f"{theirs / ours:.0f}x"
    )


def gsea() -> None:
    try:
        from gseapy import prerank
    except ModuleNotFoundError:
        print("gsea: install gseapy to time it")
        return
    rng = np.random.default_rng(0)
    ranking = pd.Series(rng.normal(size=20_000), [f"G{i}X" for i in range(20_000)])
    sets = {
        f"set{k}": list(rng.choice(ranking.index, rng.integers(30, 201), False)) for k in range(50)
    }
    ours = seconds(enrich, ranking, sets, permutations=10_000)
    theirs = 10 * seconds(prerank, ranking, sets, permutation_num=1_000, threads=1, seed=0)
    print(
        f"gsea, 10,000 permutations x 50 sets x 20,000 genes: {ours:.2f} s; "
        f"gseapy on one thread (1,000 x 10) {theirs:.1f} s = {theirs / ours:.0f}x"
    )


def spatial() -> None:
    noise = np.random.default_rng(0).normal(size=(250, 200, 305))
    fields = pd.DataFrame(gaussian_filter(noise, (4, 4, 0)).reshape(50_000, -1))
    points = np.indices((250, 200)).reshape(2, -1).T
    for genes in (3, 300):
        taken = seconds(modified_t_test, fields.iloc[:, :5], fields.iloc[:, 5 : 5 + genes], points)
        print(f"spatial, 50,000 tiles x 5 DLVs x {genes} genes: {taken:.1f} s")
    unit = 1e9 if sys.platform == "darwin" else 1e9 / 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit
    print(f"spatial, peak memory of the process: {peak:.2f} GB")


def main() -> None:
    benchmarks = {work.__name__: work for work in (loci, mediation, gsea, spatial)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(benchmarks))
    for name in parser.parse_args().names or benchmarks:
        # A process each, so that one's memory is not counted in another's peak.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            pool.submit(benchmarks[name]).result()


if __name__ == "__main__":
    main()
