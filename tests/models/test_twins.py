"""Each objective against a slow, literal version of its paper's equations."""

import pytest
import torch

from dlvpm_dist.config.histology import Twins
from dlvpm_dist.errors import UserError
from dlvpm_dist.maths.reducer import Reducer
from dlvpm_dist.models.twins.barlow import barlow_loss
from dlvpm_dist.models.twins.iterative import deflate, iterative_loss
from dlvpm_dist.models.twins.network import TilePairs, TwinNetwork, output_width
from dlvpm_dist.models.twins.vicreg import vicreg_loss
from dlvpm_dist.models.twins.whitening import whiten, whitening_loss
from dlvpm_dist.training.loop import Loop, Schedule
from tests.histology import textures, tiny_backbone

NARROW, SQUARE, WIDE = (40, 6), (12, 12), (12, 30)


def pair(shape):
    generator = torch.Generator().manual_seed(0)
    a, noise = torch.randn(2, *shape, dtype=torch.float64, generator=generator)
    return (0.7 * a + 3).requires_grad_(), (0.7 * a + 0.4 * noise).requires_grad_()


def z_scores(y):
    return (y - y.mean(0)) / y.std(0, correction=0)


def literal_whitening(a, b):
    rank = min(a.shape[1], len(a) - 1)
    factors = (torch.linalg.svd(z_scores(y), full_matrices=False) for y in (a, b))
    a, b = (u[:, :rank] @ vt[:rank] for u, _, vt in factors)
    return 1 - torch.trace(a.T @ b) / rank


def literal_iterative(a, b):
    def orthonormal(y):
        done = []
        for column in (y - y.mean(0)).T:
            for earlier in done:
                column = column - (column @ earlier) * earlier
            done.append(column / column.norm())
        return torch.stack(done)

    return 1 - (orthonormal(a) * orthonormal(b)).sum(1).mean()


def literal_barlow(a, b):
    c = z_scores(a).T @ z_scores(b) / len(a)
    return (1 - c.diag()).square().sum() + 0.005 * (c - c.diag().diag()).square().sum()


def literal_vicreg(a, b):
    variance = sum((1 - (y.var(0) + 1e-4).sqrt()).relu().mean() / 2 for y in (a, b))
    covariance = sum((y.T.cov() - y.var(0).diag()).square().sum() / y.shape[1] for y in (a, b))
    return 25 * torch.nn.functional.mse_loss(a, b) + 25 * variance + covariance


CASES = [(iterative_loss, literal_iterative, NARROW)] + [
    (*versions, shape)
    for versions in [
        (whitening_loss, literal_whitening),
        (barlow_loss, literal_barlow),
        (vicreg_loss, literal_vicreg),
    ]
    for shape in (NARROW, SQUARE, WIDE)
]


@pytest.mark.parametrize(("loss", "literal", "shape"), CASES)
def test_loss_and_gradient_equal_the_literal_version(loss, literal, shape):
    a, b = pair(shape)
    ours, theirs = loss(a, b), literal(a, b)
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=0)
    gradients = (torch.cat(torch.autograd.grad(value, (a, b))) for value in (ours, theirs))
    ours, theirs = gradients
    assert (ours - theirs).norm() < 1e-3 * theirs.norm()


@pytest.mark.parametrize(
    ("loss", "shape"), [(iterative_loss, NARROW), (whitening_loss, NARROW), (whitening_loss, WIDE)]
)
def test_views_that_agree_by_collapsing_gain_nothing(loss, shape):
    a, _ = pair(shape)
    assert loss(a, a) < 1e-4
    for collapsed in (a[:, :1].expand(shape), a * 0):
        value = loss(collapsed, collapsed)
        assert value > 0.8 and torch.autograd.grad(value, a)[0].isfinite().all()


def test_iterative_outputs_must_fit_in_a_batch():
    iterative = Twins(objective="iterative")
    assert [output_width(iterative, batch) for batch in (1024, 256, 30)] == [128, 64, 7]
    assert output_width(Twins(objective="barlow"), 30) == 4096
    with pytest.raises(UserError, match=r"batch of 30 tiles\. Lower twins\.outputs"):
        output_width(Twins(objective="iterative", outputs=30), 30)


def tile_pairs(count, side, seed=0):
    tiles = torch.from_numpy(textures(count, side, seed))
    return TilePairs(torch.stack([tiles, tiles.flip(2).roll(3, 1)]), torch.arange(count), count)


def test_a_batch_run_in_parts_has_the_gradient_of_the_whole():
    network = TwinNetwork(tiny_backbone(None), Twins(hidden=(16,), dropout=0), 4, 0, Reducer())
    batch, calls = tile_pairs(8, 224), []
    network.backbone.register_forward_pre_hook(lambda _, images: calls.append(len(images[0])))
    in_parts = torch.autograd.grad(network(batch, 0), network.parameters())
    assert calls == [4] * 7  # Four parts, of which three run again in the backward pass.
    features = network.backbone(batch.views.flatten(0, 1))
    loss = network.loss(*network.projector(network.representation(features)).double().chunk(2))
    whole = torch.autograd.grad(loss, network.parameters())
    torch.testing.assert_close(in_parts, whole, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("hidden", "steps"),
    [((256, 1024), 3), pytest.param((512, 512, 4096), 40, marks=pytest.mark.slow)],
)
@pytest.mark.parametrize(
    ("objective", "outputs", "tiles"), [("iterative", 512, 1024), ("whitening", 4096, 256)]
)
def test_many_dlvs_stay_finite_and_orthogonal(objective, outputs, tiles, hidden, steps):
    settings = Twins(objective=objective, hidden=hidden, dropout=0.2)
    network = TwinNetwork(tiny_backbone(), settings, outputs, 0, Reducer()).train()
    loop, losses = Loop(network, Schedule(1, settings.learning_rate), Reducer(), 0), []
    for step in range(steps):
        losses.append(loop.step(tile_pairs(tiles, 32, step), settings.learning_rate).item())
    embedding = network.embeddings(tile_pairs(tiles, 32, steps), steps)[0].detach().double()
    if objective == "iterative":
        error = deflate(embedding).T.cov(correction=0) - torch.eye(outputs)
    else:  # 256 centred tiles span 255 directions, and each must have unit variance.
        error = torch.linalg.svdvals(whiten(embedding))[: tiles - 1].square() / tiles - 1
    print(f"loss {losses[0]:.3f} to {losses[-1]:.3f}, largest error {error.abs().max():.1e}")
    assert error.abs().max() < 1e-3 and 0 < network(tile_pairs(tiles, 32, 0), 0) < losses[0]
    assert all(parameter.isfinite().all() for parameter in network.parameters())
