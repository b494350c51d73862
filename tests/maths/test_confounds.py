import numpy as np
import torch
from torch import nn

from dlvpm_dist import ConfoundRemoval


def sample(n, seed):
    generator = torch.Generator().manual_seed(seed)
    site = nn.functional.one_hot(torch.randint(3, (n,), generator=generator), 3).float()
    confounds = torch.column_stack([site, 60 + 10 * torch.randn(n, generator=generator)])
    signal = torch.randn(n, 6, generator=generator)
    return signal + confounds @ torch.linspace(-1, 1, 24).view(4, 6), confounds, signal


def test_training_gives_least_squares_residuals_despite_collinear_indicators():
    features, confounds, _ = sample(200, 0)
    design = np.column_stack([np.ones(200), confounds.double()])
    expected = features.numpy() - design @ np.linalg.lstsq(design, features.numpy())[0]
    np.testing.assert_allclose(ConfoundRemoval(6, 4)(features, confounds), expected, atol=1e-4)


def test_evaluation_uses_what_training_learnt_and_treats_each_sample_alone():
    layer = ConfoundRemoval(6, 4)
    for seed in range(60):
        layer(*sample(64, seed)[:2])
    features, confounds, signal = sample(50, 99)
    state = {name: value.clone() for name, value in layer.eval().state_dict().items()}
    cleaned = layer(features, confounds)
    assert (cleaned - signal).std() < 0.25
    torch.testing.assert_close(layer(features[:1], confounds[:1]), cleaned[:1])
    torch.testing.assert_close(layer.state_dict(), state)


def test_gradients_pass_through_it():
    features, confounds, _ = sample(40, 0)
    inputs = features.double().requires_grad_()
    assert torch.autograd.gradcheck(lambda x: ConfoundRemoval(6, 4)(x, confounds), inputs)
