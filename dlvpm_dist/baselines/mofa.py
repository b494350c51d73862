"""MOFA+ (Argelaguet et al. 2020) through mofapy2, with its standard settings."""

import io
from contextlib import redirect_stdout

import numpy as np

from dlvpm_dist.baselines.linear import Arrays, LinearScorer, centred_views, unit_variance
from dlvpm_dist.errors import import_extra


def fit_mofa(
    views: Arrays, present: Arrays, path_matrix: np.ndarray, components: int, seed: int = 0
) -> LinearScorer:
    """A view's scores are the factors' posterior mean given that view alone.

    MOFA+ knows no path model. The path matrix only puts the factors in the order that DLVs have:
    by falling correlation between linked views in the training samples.
    """
    means, centred = centred_views(views, present, components)
    observed = [np.where(present[name][:, None], x, np.nan) for name, x in centred.items()]
    weights = {}
    for name, (loadings, precision) in zip(views, _train(observed, components, seed), strict=True):
        weighted = loadings * precision[:, None]
        posterior = weighted @ np.linalg.inv(loadings.T @ weighted + np.eye(components))
        weights[name] = unit_variance(posterior, centred[name], int(present[name].sum()))
    scores = np.stack([centred[name] @ weights[name] for name in views])
    order = np.argsort(-np.einsum("ab,apc,bpc->c", path_matrix, scores, scores))
    return LinearScorer(means, {name: w[:, order] for name, w in weights.items()})


def _train(views: list[np.ndarray], factors: int, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each view's loadings [features, factors] and noise precisions [features]."""
    entry_point = import_extra("mofapy2.run.entry_point", "analysis").entry_point
    anything = ~np.all([np.isnan(values[:, 0]) for values in views], axis=0)
    # mofapy2 prints its progress, and reseeds NumPy's global generator.
    random_state = np.random.get_state()
    try:
        with redirect_stdout(io.StringIO()):
            mofa = entry_point()
            mofa.set_data_matrix([[x[anything]] for x in views], ["gaussian"] * len(views))
            mofa.set_model_options(factors=factors)
            mofa.set_train_options(seed=seed, quiet=True)
            mofa.build()
            mofa.run()
    finally:
        np.random.set_state(random_state)
    loadings = mofa.model.nodes["W"].getExpectation()
    precisions = mofa.model.nodes["Tau"].getExpectation()
    return [(w, tau[0]) for w, tau in zip(loadings, precisions, strict=True)]
