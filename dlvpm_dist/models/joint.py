"""A path model whose histology view is a backbone, so that the path loss trains it."""

from typing import NamedTuple

from torch import Tensor

from dlvpm_dist.models.backbone import Backbone
from dlvpm_dist.models.batch import Batch
from dlvpm_dist.models.objective import Objective, ParameterGroup
from dlvpm_dist.models.path_model import PathModel

# The linear layers have few weights, and must keep up with the backbone.
_RATE_OF_LINEAR_LAYERS = 10


class TilesAndRows(NamedTuple):
    """A worker's share of a global batch."""

    tiles: Tensor  # uint8 [samples, tiles, height, width, 3]
    rows: Batch
    """The same samples' other views. Histology, which is the last, is left out."""


class JointNetwork(Objective):
    may_skip_parameters = True  # A worker with no tiles leaves the backbone out.
    centre: Tensor
    scale: Tensor

    def __init__(self, backbone: Backbone, paths: PathModel, centre: Tensor, scale: Tensor) -> None:
        """`centre` and `scale` standardise the backbone's features, as they are at the start."""
        super().__init__()
        self.backbone, self.paths = backbone, paths
        self.register_buffer("centre", centre)
        self.register_buffer("scale", scale)

    def forward(self, batch: TilesAndRows, step: int) -> Tensor:
        features = self.backbone.in_parts(batch.tiles.flatten(0, 1))
        means = features.unflatten(0, batch.tiles.shape[:2]).mean(1)
        views = [*batch.rows.views, (means - self.centre) * self.scale]
        return self.paths(batch.rows._replace(views=views), step)

    def parameter_groups(self) -> list[ParameterGroup]:
        trained = [parameter for parameter in self.backbone.parameters() if parameter.requires_grad]
        linear = ParameterGroup(list(self.paths.parameters()), rate_factor=_RATE_OF_LINEAR_LAYERS)
        return [ParameterGroup(trained), linear]
