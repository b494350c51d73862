"""How much of what a model uses a new cohort supplies."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch

from dlvpm_dist.errors import UserError, some
from dlvpm_dist.inference.bundle import Bundle

_PROBES = 32
_CELLS_AT_ONCE = 2**22
# With fewer samples, or fewer genes to expect among them, a short list of genes may be chance.
_FEWEST_FOR_CALLS = 20


@dataclass(frozen=True)
class Coverage:
    features: int
    found: int
    weight: float
    """The share of the model's weight that rests on features that were measured."""
    heaviest_absent: list[str]
    expected: int = 0
    """For mutation calls: the genes that as many training samples would list, if that is many."""

    def __str__(self) -> str:
        return (
            f"{self.found:,} of the model's {self.features:,} features "
            f"({self.found / self.features:.1%}), which carry {self.weight:.1%} of its weight"
        )

    def require(self, least: float, hint: str) -> None:
        if self.weight < least or not self.weight:
            lower = " To score it all the same, lower --min-coverage (min_coverage= in Python)."
            raise UserError(
                f"coverage is too low. It has {self}, and {least:.0%} is needed. It lacks "
                f"{some(self.heaviest_absent, 5)}. {hint}{lower if self.weight else ''}"
            )


def measured_coverage(bundle: Bundle, view: str, found: np.ndarray) -> Coverage:
    """`found` marks the model's features that have values."""
    if found.all():
        return Coverage(len(found), len(found), 1.0, [])
    weights = feature_weights(bundle, view)
    return _coverage(bundle, view, found, weights, weights[found].sum())


def called_coverage(bundle: Bundle, view: str, listed: np.ndarray, n_samples: int) -> Coverage:
    """For mutation calls, where an unlisted gene is unmutated. What counts is the weight of the
    listed genes against what so many training samples would list, which shows up a panel."""
    fitted = bundle.preprocessors[view]
    if np.mean((fitted.low == 0) & (fitted.mean < 0.5)) < 0.5:
        raise UserError("this file holds mutation calls, and the model was not trained on such.")
    chance = 1 - (1 - fitted.mean.clip(0, 1).astype(np.float64)) ** n_samples
    weights, share, expected = feature_weights(bundle, view), 1.0, 0
    if chance.sum() >= _FEWEST_FOR_CALLS and (n_samples >= _FEWEST_FOR_CALLS or not listed.any()):
        share, expected = weights[listed].sum() / (weights @ chance), round(chance.sum())
    elif n_samples >= _FEWEST_FOR_CALLS and not listed.any():
        share = 0
    return replace(_coverage(bundle, view, listed, weights, share), expected=expected)


def feature_weights(bundle: Bundle, view: str) -> np.ndarray:
    """Each feature's share of the DLVs' squared response to a change of one SD, averaged over
    seeded random samples. For a linear encoder, that is its share of the squared weights."""
    fitted, n_dlvs = bundle.preprocessors[view], bundle.architecture.n_dlvs
    width, (mean, sd) = len(fitted.features), map(torch.tensor, fitted.output_moments)
    random, total = torch.Generator().manual_seed(0), torch.zeros(width, dtype=torch.float64)
    probed = torch.arange(n_dlvs).repeat(math.ceil(_PROBES / n_dlvs))
    with torch.inference_mode(False), torch.enable_grad():
        for dlvs in probed.split(max(1, _CELLS_AT_ONCE // width)):
            steps = torch.randn(len(dlvs), width, generator=random).requires_grad_()
            scores = bundle.network.scores(bundle.view_number(view), mean + sd * steps)
            (slopes,) = torch.autograd.grad(
                scores.gather(1, dlvs.clone()[:, None]).sum(), steps, materialize_grads=True
            )
            total = total + slopes.square().sum(0)
    # A user's encoder may have no slope, as when it looks its inputs up in a table.
    return (total / total.sum()).numpy() if total.any() else np.full(width, 1 / width)


def _coverage(
    bundle: Bundle, view: str, found: np.ndarray, weights: np.ndarray, share: float
) -> Coverage:
    names, order = bundle.preprocessors[view].features, np.argsort(-weights, kind="stable")
    absent = [names[i] for i in order[~found[order]][:5]]
    return Coverage(len(found), int(found.sum()), min(1.0, float(share)), absent)
