import pytest
import torch
from torch import nn

from dlvpm_dist.models.noise import Dropout, GaussianNoise, RowNoises, windows_for


def noisy(layer, patients, step=0, width=500):
    network = nn.Sequential(layer)
    RowNoises(network, seed=0).start_step(windows_for(torch.tensor(patients), 0, step))
    return network(torch.ones(len(patients), width))


def test_the_amounts_are_as_stated():
    dropped, jittered = noisy(Dropout(0.3), range(200)), noisy(GaussianNoise(0.5), range(200))
    assert (dropped == 0).float().mean() == pytest.approx(0.3, abs=0.01)
    assert dropped.mean() == pytest.approx(1, abs=0.02)
    assert jittered.std() == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("make", [lambda: GaussianNoise(1), lambda: nn.Dropout(0.5)])
def test_noise_follows_the_patient_and_the_step_and_not_the_batch(make):
    together = noisy(make(), [4, 9, 2])
    assert torch.equal(noisy(make(), [9])[0], together[1])
    others = torch.cat([together, noisy(make(), [9], step=1)]).corrcoef()
    assert (others - torch.eye(4)).abs().max() < 0.2


def test_there_is_none_in_evaluation():
    assert torch.equal(noisy(GaussianNoise(1).eval(), [1, 2]), torch.ones(2, 500))
