"""CLIP's loss (Radford et al. 2021) along each edge: pick a sample's other view from the batch."""

import torch
from torch import Tensor
from torch.nn import functional

from dlvpm_dist.baselines.objectives.base import Comparator

TEMPERATURE = 0.2


class Contrastive(Comparator):
    def loss(self, outputs: Tensor, present: Tensor) -> Tensor:
        # With a constant coordinate, the cosine can use all of the few that are learned.
        unit = functional.normalize(functional.pad(outputs, (0, 1), value=1), dim=2)
        total = outputs.new_zeros(())
        for a, b, both, share in self.linked(unit, present):
            logits = (a @ b.T / TEMPERATURE).masked_fill(~(both[:, None] & both), -1e4)
            either_way = torch.stack([logits, logits.T]).log_softmax(2)
            total = total - share * (either_way.diagonal(dim1=1, dim2=2) * both).mean()
        return total
