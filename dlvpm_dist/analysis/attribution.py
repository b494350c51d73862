"""Integrated gradients (Sundararajan et al. 2017): each feature's share of one sample's DLVs."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import torch
from scipy.special import roots_legendre

from dlvpm_dist.errors import UserError

STEPS = (32, 128, 512, 2048)
STEPS_AT_ONCE = 256
TOLERANCE = 0.01

Scorer = Callable[[torch.Tensor], torch.Tensor]


def integrated_gradients(
    score: Scorer, inputs: pd.DataFrame, baseline: np.ndarray | None = None
) -> pd.DataFrame:
    """Rows (sample, dlv) by features. Each row sums to that DLV less the baseline's DLV.

    `score` maps float32 [rows, features] to [rows, dlvs], each row on its own. The default
    baseline of zeros is the average training sample when the inputs are standardised.
    Steps are added, sample by sample, until the sums are right to 1% of the largest DLV.
    """
    values = torch.tensor(inputs.to_numpy(np.float32))
    if inputs.empty or not values.isfinite().all():
        raise UserError("Attributions need at least one sample, and no missing values.")
    start = torch.tensor(np.zeros(values.shape[1]) if baseline is None else baseline).float()
    shares = [
        _converged(score, start, end, name) for name, end in zip(inputs.index, values, strict=True)
    ]
    dlvs = [f"dlv{n + 1}" for n in range(len(shares[0]))]
    rows = pd.MultiIndex.from_product([inputs.index, dlvs], names=["sample", "dlv"])
    return pd.DataFrame(torch.cat(shares).numpy(), rows, inputs.columns)


def top_attributions(attributions: pd.DataFrame, count: int = 20) -> pd.DataFrame:
    """A long table of the features that move each sample's each DLV the most."""
    values = attributions.to_numpy()
    top = np.argsort(-np.abs(values), axis=1, kind="stable")[:, :count]
    table = {
        "feature": attributions.columns[top.ravel()],
        "attribution": np.take_along_axis(values, top, axis=1).ravel(),
    }
    return pd.DataFrame(table, attributions.index.repeat(top.shape[1])).reset_index()


def _converged(score: Scorer, start: torch.Tensor, end: torch.Tensor, name: str) -> torch.Tensor:
    with torch.no_grad():
        change = score(end[None])[0] - score(start[None])[0]
    for steps in STEPS:
        shares = _mean_gradient(score, start, end, steps) * (end - start)
        rounding = 1e-5 * shares.abs().sum(dim=1)
        if ((shares.sum(dim=1) - change).abs() <= TOLERANCE * change.abs().max() + rounding).all():
            return shares
    raise UserError(
        f"The attributions of {name} do not add up to its DLVs. The encoder must be "
        "differentiable, in evaluation mode, and score each sample on its own."
    )


def _mean_gradient(
    score: Scorer, start: torch.Tensor, end: torch.Tensor, steps: int
) -> torch.Tensor:
    """[dlvs, features], by Gauss-Legendre quadrature along the straight path."""
    nodes, weights = (torch.tensor(part).float() for part in roots_legendre(steps))
    parts = []
    for where, weight in zip(nodes.split(STEPS_AT_ONCE), weights.split(STEPS_AT_ONCE), strict=True):
        with torch.enable_grad():
            path = (start + (where[:, None] + 1) / 2 * (end - start)).requires_grad_()
            totals = score(path).sum(dim=0)
            gradients = (torch.autograd.grad(total, path, retain_graph=True)[0] for total in totals)
            parts.append(torch.stack([weight / 2 @ gradient for gradient in gradients]))
    return torch.stack(parts).sum(dim=0)
