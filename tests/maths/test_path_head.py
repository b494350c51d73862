from itertools import product

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from scipy.special import log_softmax

from dlvpm_dist import constants
from dlvpm_dist.maths.orthogonalization import gram_schmidt
from dlvpm_dist.maths.path_head import PathHead

EDGES = [(0, 1, 1.0), (0, 2, 0.25)]


def head_of(n_dlvs, n_confounds=0):
    return PathHead(3, EDGES, n_dlvs, torch.ones(3, n_confounds), gram_schmidt, 0.95)


def literal_dlvs(outputs, confounds, present):
    dlvs = np.full(outputs.shape, np.nan)
    for view, rows in enumerate(present.T):
        design = np.column_stack([np.ones(rows.sum()), confounds[rows]])
        residual = outputs[view, rows] - design @ np.linalg.pinv(design) @ outputs[view, rows]
        basis, triangle = np.linalg.qr(residual)
        dlvs[view, rows] = basis * np.sign(np.diag(triangle)) * rows.sum() ** 0.5
    return dlvs


def literal_contrast(outputs, confounds, present, groups):
    dlvs, loss = literal_dlvs(outputs, confounds, present), 0
    for (a, b, weight), group in product(EDGES, groups):
        both = group[present[group, a] & present[group, b]]
        gaps = (dlvs[a] - dlvs[b])[present[:, a] & present[:, b]]
        spread = gaps.T @ gaps / len(gaps) + 0.01 * np.eye(4)
        metric = constants.KERNEL[1] / 4 * np.linalg.inv(spread) + constants.KERNEL[0] * np.eye(4)
        nearness = cdist(dlvs[a, both], dlvs[b, both], "mahalanobis", VI=metric) ** 2 / -2
        loss -= weight * sum(log_softmax(nearness, axis).trace() for axis in (0, 1))
    return loss / len(present)


def literal_loss(outputs, confounds, present):
    dlvs = literal_dlvs(outputs, confounds, present)
    loss = 0
    for a, b, weight in EDGES:
        both = present[:, a] & present[:, b]
        for x, y in zip(dlvs[a, both].T, dlvs[b, both].T, strict=True):
            x, y = ((v - v.mean()) / np.linalg.norm(v - v.mean()) for v in (x, y))
            loss += weight * both.sum() / present.sum(0).max() * np.sum((x - y) ** 2)
    return loss


@pytest.mark.parametrize("n_confounds", [0, 3])
@pytest.mark.parametrize("share_absent", [0, 0.3])
def test_the_loss_equals_the_papers_squared_distances(n_confounds, share_absent):
    random = np.random.default_rng(0)
    outputs = random.standard_normal((3, 90, 4)) + random.standard_normal((90, 4))
    confounds = random.standard_normal((90, n_confounds)) * [1, 1e4, 1e-3][:n_confounds]
    present = random.random((90, 3)) >= share_absent
    head = head_of(4, n_confounds)
    mask = torch.tensor(present) if share_absent else None
    loss = head.correlation_loss(head.grams(torch.tensor(outputs), torch.tensor(confounds), mask))
    assert loss.item() == pytest.approx(literal_loss(outputs, confounds, present), abs=1e-8)


@pytest.mark.parametrize(("n_rows", "n_groups"), [(90, 1), (301, 2)])
@pytest.mark.parametrize("share_absent", [0, 0.3])
def test_the_contrastive_loss_equals_a_literal_one(n_rows, n_groups, share_absent):
    random = np.random.default_rng(0)
    outputs = random.standard_normal((3, n_rows, 4)) + random.standard_normal((n_rows, 4))
    confounds, present = (
        random.standard_normal((n_rows, 2)),
        random.random((n_rows, 3)) >= share_absent,
    )
    head = head_of(4, 2)
    loss = head.contrastive_loss(head.whitened(*map(torch.tensor, (outputs, confounds, present))))
    groups = np.array_split(np.arange(n_rows), n_groups)
    assert loss.item() == pytest.approx(literal_contrast(outputs, confounds, present, groups))


def test_the_buffers_forget_at_the_papers_momentum():
    head = head_of(2)
    first, second = torch.randn(2, 3, 40, 2, generator=torch.Generator().manual_seed(0)).double()
    for outputs in [first] * 400 + [second]:
        head.correlation_loss(head.grams(outputs, torch.zeros(40, 0), None))
    expected = 0.95 * first[1].T.cov(correction=0) + 0.05 * second[1].T.cov(correction=0)
    torch.testing.assert_close(head.running.covariance[1], expected)


@pytest.mark.parametrize("rows_with_view", [0, 1, 3])
def test_a_view_that_is_nearly_absent_from_a_batch_leaves_gradients_finite(rows_with_view):
    outputs = torch.randn(3, 30, 4, generator=torch.Generator().manual_seed(0)).requires_grad_()
    present = torch.ones(30, 3, dtype=torch.bool)
    present[rows_with_view:, 2] = False
    head = head_of(4)
    head.correlation_loss(head.grams(outputs, torch.zeros(30, 0), present)).backward()
    head = head_of(4)
    head.contrastive_loss(head.whitened(outputs, torch.zeros(30, 0), present)).backward()
    assert outputs.grad.abs().max() < 100
