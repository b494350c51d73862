import copy

import torch
from torch import nn

from dlvpm_dist.models.objective import ParameterGroup
from dlvpm_dist.training.adam import Adam
from dlvpm_dist.training.loop import Schedule


def test_it_equals_torchs_adam_on_a_loss_with_the_penalties_written_out():
    torch.manual_seed(0)
    ours, inputs = nn.Linear(400, 3000).double(), torch.randn(20, 400).double()
    theirs = copy.deepcopy(ours)
    optimizer = Adam([ParameterGroup([ours.weight], 0.01, 0.02), ParameterGroup([ours.bias])])
    reference = torch.optim.Adam(theirs.parameters(), lr=0.01)
    for _ in range(5):
        ours(inputs).square().mean().backward()
        optimizer.step(0.01)
        penalty = 0.01 * theirs.weight.abs().sum() + 0.02 * theirs.weight.square().sum()
        reference.zero_grad()
        (theirs(inputs).square().mean() + penalty).backward()
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_the_rate_falls_exponentially_to_its_stated_share():
    rates = [Schedule(3, 0.01, 0.01).rate(epoch) for epoch in range(3)]
    torch.testing.assert_close(rates, [0.01, 0.001, 0.0001])
