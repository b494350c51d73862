"""Whether the default model finds what is there and nothing else, in simulations.

python benchmarks/findings.py [one_factor] [weak_factor] [folded_factor] [folded_beside_strong]
    [numeric_confound] [blank_sites] [depth_alone] [sparse_noise]

Each case has two views of 60 features, five DLVs and 3,000 test samples, and is run for three
seeds at each size. SIZES and SEEDS in the environment change that, as in SIZES=30000.
"""

import os

import numpy as np
import pandas as pd
from measuring import run_parts

from dlvpm_dist import DLVPM
from dlvpm_dist.analysis.novelty import judge_dlvs
from dlvpm_dist.config.edges import Edge

SIZES = [int(size) for size in os.environ.get("SIZES", "600,3000").split(",")]
SEEDS = range(int(os.environ.get("SEEDS", 3)))
TEST, WIDTH = 3000, 60


class Trial:
    """A default model of two views, fitted on all but the last `TEST` samples."""

    def __init__(self, a, b, seed, confounds=None, **parameters):
        views = {"a": pd.DataFrame(a), "b": pd.DataFrame(b)}
        self.training, self.test = (
            {name: view[part] for name, view in views.items()}
            for part in (slice(-TEST), slice(-TEST, None))
        )
        self.options = {"confounds": confounds, "check_scale": False}
        self.model = DLVPM(seed=seed, **parameters).fit(self.training, confounds=confounds)

    def scores(self, views):
        return np.stack([*self.model.transform(views, **self.options).values()])

    def correlations(self):
        return self.model.correlations(self.test, **self.options).to_numpy()[0]

    def holding(self):
        scores = self.scores(self.training), self.scores(self.test)
        return judge_dlvs(*scores, ["a", "b"], [Edge("a", "b", 1)])["holds_up"].to_numpy()

    def recovery(self, factor, dlvs=slice(None)):
        """The R2 of a true factor on the second view's test DLVs."""
        scores = np.column_stack([np.ones(TEST), self.scores(self.test)[1][:, dlvs]])
        residuals = factor[-TEST:] - scores @ np.linalg.lstsq(scores, factor[-TEST:])[0]
        return 1 - residuals.var() / factor[-TEST:].var()


def view_of(random, factors, strengths):
    """Each factor loads on every feature, with that SD against noise of SD 1."""
    loadings = random.standard_normal((len(strengths), WIDTH)) * np.array(strengths)[:, None]
    return np.column_stack(factors) @ loadings + random.standard_normal((len(factors[0]), WIDTH))


def folded(factor):
    return (np.abs(factor) - 0.8) / 0.6


def over_sizes(case):
    """`case(random, n_samples, seed)` gives figures, whose range over the seeds is printed."""

    def part():
        for size in SIZES:
            runs = [case(np.random.default_rng([size, s]), size + TEST, s) for s in SEEDS]
            ranges = pd.DataFrame(runs).astype(float).agg(["min", "max"]).items()
            figures = "; ".join(f"{name} {low:.3g} to {high:.3g}" for name, (low, high) in ranges)
            print(f"{case.__name__}, {size:,}: {figures}")

    part.__name__ = case.__name__
    return part


@over_sizes
def one_factor(random, n, seed):
    factor = random.standard_normal(n)
    trial = Trial(*(view_of(random, [factor], [0.7]) for _ in "ab"), seed)
    return {"hold up": trial.holding().sum(), "other |r|": np.abs(trial.correlations()[1:]).max()}


@over_sizes
def weak_factor(random, n, seed):
    factors = random.standard_normal((3, n))
    views = [view_of(random, factors, [0.7, 0.35, 0.13]) for _ in "ab"]
    trial, linear = Trial(*views, seed), Trial(*views, seed, epochs=0)
    ours = trial.recovery(factors[2])
    gain = ours - linear.recovery(factors[2])
    return {"hold up": trial.holding().sum(), "R2": ours, "over the linear start": gain}


@over_sizes
def folded_factor(random, n, seed):
    factor = random.standard_normal(n)
    trial = Trial(view_of(random, [factor], [0.7]), view_of(random, [folded(factor)], [0.7]), seed)
    return {"hold up": trial.holding().sum(), "r of DLV 1": trial.correlations()[0]}


@over_sizes
def folded_beside_strong(random, n, seed):
    strong, other = random.standard_normal((2, n))
    a, b = (view_of(random, [strong, x], [0.9, 0.5]) for x in (other, folded(other)))
    trial = Trial(a, b, seed)
    holding = trial.holding()
    return {
        "hold up": holding.sum(),
        "their R2 of the strong": trial.recovery(strong, holding),
        "of the folded": trial.recovery(folded(other), holding),
    }


@over_sizes
def numeric_confound(random, n, seed):
    age = random.standard_normal(n)
    effects = [age, age**2 - 1, np.sin(2 * age)]
    views = [view_of(random, effects, [1, 0.5, 0.5]) for _ in "ab"]
    trial = Trial(*views, seed, pd.DataFrame({"age": age}))
    return {"hold up": trial.holding().sum(), "|r|": np.abs(trial.correlations()).max()}


@over_sizes
def blank_sites(random, n, seed):
    site = random.integers(6, size=n)
    views = [view_of(random, np.eye(6)[site].T, [1] * 6) for _ in "ab"]
    labels = pd.DataFrame({"site": np.array([*"ABCDEF"])[site]}).mask(random.random((n, 1)) < 0.2)
    return {"|r|": np.abs(Trial(*views, seed, labels).correlations()).max()}


@over_sizes
def depth_alone(random, n, seed):
    """Counts of 600 genes in each view, which share nothing but their depth."""
    depth = np.exp(0.6 * random.standard_normal((n, 1)))
    views = [random.poisson(depth * random.lognormal(-1, 1.5, 10 * WIDTH)) for _ in "ab"]
    trial = Trial(*views, seed)
    return {"hold up": trial.holding().sum(), "|r|": np.abs(trial.correlations()).max()}


@over_sizes
def sparse_noise(random, n, seed):
    """Noise in 2,000 features, of which `sparsity` keeps 40."""
    views = random.standard_normal((2, n, 2000), np.float32)
    history = Trial(*views, seed, sparsity=0.98).model.history_
    checks = [record["validation"]["score"] for record in history if "validation" in record]
    return {"validation score at the start": checks[0], "at best": max(checks)}


if __name__ == "__main__":
    run_parts(
        one_factor,
        weak_factor,
        folded_factor,
        folded_beside_strong,
        numeric_confound,
        blank_sites,
        depth_alone,
        sparse_noise,
    )
