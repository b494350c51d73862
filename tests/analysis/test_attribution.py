import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from dlvpm_dist.analysis.attribution import integrated_gradients, top_attributions
from dlvpm_dist.errors import UserError

INPUTS = pd.DataFrame(np.random.default_rng(0).normal(size=(6, 4)), columns=list("wxyz"))


def test_a_product_is_shared_equally_and_a_linear_term_exactly():
    def score(x):
        return torch.stack([x[:, 0] * x[:, 1], 3 * x[:, 2]], dim=1)

    table = integrated_gradients(score, INPUTS)
    product = np.outer(INPUTS.w * INPUTS.x, [0.5, 0.5, 0, 0])
    np.testing.assert_allclose(table.xs("dlv1", level="dlv"), product, atol=1e-6)
    top = top_attributions(table, 1).query("dlv == 'dlv2'")
    assert set(top.feature) == {"y"}
    np.testing.assert_allclose(top.attribution, 3 * INPUTS.y, rtol=1e-5)


def test_shares_add_up_and_ignore_the_other_patients():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 16), nn.LayerNorm(16), nn.ReLU(), nn.Linear(16, 3))
    with torch.no_grad():
        table = integrated_gradients(model, INPUTS, baseline=np.ones(4))
        change = model(torch.tensor(INPUTS.to_numpy()).float()) - model(torch.ones(1, 4))
    np.testing.assert_allclose(table.sum(axis=1), change.ravel(), atol=0.011 * change.abs().max())
    alone = integrated_gradients(model, INPUTS[2:3], baseline=np.ones(4))
    pd.testing.assert_frame_equal(alone, table.loc[[2]], check_exact=True)
    assert all(parameter.grad is None for parameter in model.parameters())


def test_a_function_that_mixes_samples_is_refused():
    with pytest.raises(UserError, match="on its own"):
        integrated_gradients(lambda x: x + 0.5 * x.std(dim=0, correction=0).detach() * x, INPUTS)


def test_integrating_after_a_projection_gives_the_same_shares():
    torch.manual_seed(0)
    directions, network = torch.randn(4, 3), nn.Sequential(nn.Tanh(), nn.Linear(3, 2))
    whole = integrated_gradients(lambda x: network(x @ directions), INPUTS, np.ones(4))
    short = integrated_gradients(network, INPUTS, np.ones(4), directions=directions)
    np.testing.assert_allclose(short, whole, atol=1e-5)
