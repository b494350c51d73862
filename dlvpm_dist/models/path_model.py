"""DLVPM (Ing et al., 2025): an encoder for each view, and one head over them all."""

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from dlvpm_dist.errors import naming_view
from dlvpm_dist.maths.orthogonalization import orthogonalizer
from dlvpm_dist.maths.path_head import PathHead
from dlvpm_dist.maths.path_ridge import LinearStart
from dlvpm_dist.maths.products import quicken_linear_layers
from dlvpm_dist.maths.reducer import Reducer
from dlvpm_dist.models.architecture import Architecture
from dlvpm_dist.models.batch import Batch
from dlvpm_dist.models.batch_norm import synchronise_batch_norm
from dlvpm_dist.models.encoders import build_encoder
from dlvpm_dist.models.encoders.base import Encoder, StartableEncoder
from dlvpm_dist.models.encoders.default import DefaultEncoder
from dlvpm_dist.models.noise import RowNoises, windows_for
from dlvpm_dist.models.objective import Objective, ParameterGroup


class PathModel(Objective):
    def __init__(
        self,
        architecture: Architecture,
        modules: Mapping[str, nn.Module] | None = None,
        seed: int = 0,
        reducer: Reducer | None = None,
    ) -> None:
        """`modules` holds the user's own encoders, by view."""
        super().__init__()
        self.architecture, self.seed, self.reducer = architecture, seed, reducer or Reducer()
        self.may_skip_parameters = bool(modules)
        self.encoders = nn.ModuleList()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            for view, settings in architecture.encoders.items():
                width, module = architecture.widths[view], (modules or {}).get(view)
                with naming_view(view):
                    self.encoders.append(
                        build_encoder(settings, width, architecture.n_dlvs, module)
                    )
        synchronise_batch_norm(self.encoders, self.reducer)
        quicken_linear_layers(self.encoders)
        self.noises = [RowNoises(encoder, seed, i) for i, encoder in enumerate(self.encoders)]
        self.head = PathHead(
            len(self.encoders),
            architecture.numbered_edges,
            architecture.n_dlvs,
            architecture.n_confounds,
            orthogonalizer(architecture.orthogonalization, architecture.whitening),
            architecture.momentum,
        )

    def adopt(self, pretrained: Mapping[str, Mapping[str, np.ndarray]]) -> None:
        for view, layers in pretrained.items():
            cast(Encoder, self.encoders[self.architecture.views.index(view)]).adopt(layers)

    @property
    def can_blend(self) -> bool:
        return any(isinstance(encoder, DefaultEncoder) for encoder in self.encoders)

    def start_at(self, starts: Sequence[LinearStart]) -> None:
        for encoder, start in zip(self.encoders, starts, strict=True):
            if isinstance(encoder, StartableEncoder):
                encoder.start_at(start)

    def blend(self, share: float) -> None:
        """Score with this share of each trained default encoder, and the rest from its start."""
        for encoder in self.encoders:
            if isinstance(encoder, DefaultEncoder):
                encoder.blend.fill_(share)

    def forward(self, batch: Batch, step: int) -> Tensor:
        outputs = self.outputs(batch, step)
        return self.head.loss(
            self.reducer.sum(self.head.grams(outputs, batch.confounds, batch.present))
        )

    def outputs(self, batch: Batch, step: int | None = None) -> Tensor:
        """[views, rows, dlvs] before the head; zeros where a view is absent."""
        noisy = step is not None and any(noises.layers for noises in self.noises)
        windows = windows_for(batch.places, self.seed, step or 0) if noisy else batch.places
        outputs = []
        for i, (encoder, features) in enumerate(zip(self.encoders, batch.views, strict=True)):
            if batch.present is None or batch.present[:, i].all():
                self.noises[i].start_step(windows)
                outputs.append(encoder(features))
            else:
                rows = batch.present[:, i].nonzero()[:, 0]
                self.noises[i].start_step(windows[rows])
                encoded = encoder(features.index_select(0, rows))
                zeros = encoded.new_zeros(len(features), encoded.shape[1])
                outputs.append(zeros.index_copy(0, rows, encoded))
        return torch.stack(outputs)

    def scores(self, view: int, features: Tensor, confounds: Tensor | None = None) -> Tensor:
        """One view's DLVs. In eval mode each row's depend on that row alone."""
        return self.head.scores(view, self.encoders[view](features), confounds)

    def parameter_groups(self) -> list[ParameterGroup]:
        """Penalties fall on weight matrices, and not on biases or normalisation layers."""
        grouped: dict[tuple[float, ...], list[Tensor]] = {}
        for encoder, own in zip(self.encoders, self.architecture.encoders.values(), strict=True):
            for parameter in encoder.parameters():
                penalties = (own.l1, own.l2) if parameter.dim() > 1 else (0, 0)
                grouped.setdefault((*penalties, cast(Encoder, encoder).rate_factor), []).append(
                    parameter
                )
        return [ParameterGroup(group, *shared) for shared, group in grouped.items()]
