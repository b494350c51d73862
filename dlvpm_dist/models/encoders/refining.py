"""The default encoder of a small cohort, whose network only corrects the closed form."""

import torch

from dlvpm_dist import constants
from dlvpm_dist.models.encoders.default import DefaultEncoder
from dlvpm_dist.models.sketch import Sketch


class RefiningEncoder(DefaultEncoder):
    """Adds to the closed form's outputs a narrow network on the view's leading components."""

    @torch.no_grad()
    def read(self, sketch: Sketch) -> None:
        spread = (sketch.squared_length / sketch.samples) ** 0.5 / sketch.scale
        self.start_noise_sd.copy_(constants.START_NOISE * spread * self.directions.norm(dim=0))
        self.start_share.fill_(1)
        self.rate_factor = constants.REFINING_RATE_FACTOR
        self.linear.requires_grad_(False).weight.zero_()
        self.visible[len(sketch.component_sds) :] = 0
        usual = sketch.component_sds[-1]
        self.noise_sd.fill_(usual if self.input_noise is None else self.input_noise * sketch.scale)
        self._project_on(sketch)

    def _sizes(self, n_features: int) -> tuple[int, int]:
        return min(n_features, constants.REFINING_COMPONENTS), constants.REFINING_WIDTH
