"""DLVPM (Ing et al., 2025): an encoder for each view, and one head over them all."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from dlvpm_dist.data.preprocessing import confound_mask
from dlvpm_dist.errors import naming_view
from dlvpm_dist.maths.guides import Guides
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
from dlvpm_dist.models.view_products import View, densified


class PathModel(Objective):
    def __init__(
        self,
        architecture: Architecture,
        modules: Mapping[str, nn.Module] | None = None,
        seed: int = 0,
        reducer: Reducer | None = None,
    ) -> None:
        """Build the model. `modules` holds the user's own encoders, by view."""
        super().__init__()
        self.architecture, self.seed, self.reducer = architecture, seed, reducer or Reducer()
        self.may_skip_parameters = bool(modules)
        self.guides: Guides | None = None
        self.encoders = nn.ModuleList()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            for view, settings in architecture.encoders.items():
                width, module = architecture.widths[view], (modules or {}).get(view)
                with naming_view(view):
                    self.encoders.append(build_encoder(settings, width, module, architecture))
        synchronise_batch_norm(self.encoders, self.reducer)
        quicken_linear_layers(self.encoders)
        self.noises = [RowNoises(encoder, seed, i) for i, encoder in enumerate(self.encoders)]
        self.head = PathHead(
            len(self.encoders),
            architecture.numbered_edges,
            architecture.n_dlvs,
            torch.from_numpy(confound_mask(architecture.confound_owners, len(self.encoders))),
            orthogonalizer(architecture.orthogonalization, architecture.whitening),
            architecture.momentum,
        )

    def adopt(self, pretrained: Mapping[str, Mapping[str, np.ndarray]]) -> None:
        for view, layers in pretrained.items():
            cast(Encoder, self.encoders[self.architecture.views.index(view)]).adopt(layers)

    @property
    def default_encoders(self) -> dict[int, DefaultEncoder]:
        return {i: e for i, e in enumerate(self.encoders) if isinstance(e, DefaultEncoder)}

    def start_at(self, starts: Sequence[LinearStart]) -> None:
        self.head.limit_to([start.weights.any(0) for start in starts])
        for encoder, start in zip(self.encoders, starts, strict=True):
            if isinstance(encoder, StartableEncoder):
                encoder.start_at(start)

    @torch.no_grad()
    def blend(self, share: float, unmixed_grams: Tensor) -> None:
        """Score with this share of each default encoder's network, and the rest from its start.

        The loss is blind to scale and rotation, so the networks drift from their starts. Each is
        whitened, and the starts are turned together to meet them (orthogonal Procrustes).
        """
        if not (encoders := self.default_encoders):
            return
        n_dlvs = self.architecture.n_dlvs
        covariances = self.head.residual_covariances(unmixed_grams)[list(encoders)].nan_to_num()
        whiteners = self.head.orthogonalizer(covariances[:, n_dlvs:, n_dlvs:])
        variances = covariances.diagonal(dim1=1, dim2=2)[:, :n_dlvs].sum(1)
        spreads = (variances / self.head.used[list(encoders)].sum((1, 2))).clamp(min=1e-30).sqrt()
        overlap = covariances[:, :n_dlvs, n_dlvs:] @ whiteners / spreads[:, None, None]
        left, _, right = torch.linalg.svd(overlap.sum(0).nan_to_num())
        for (view, encoder), whitener, spread in zip(
            encoders.items(), whiteners, spreads, strict=True
        ):
            mixing = torch.cat([(1 - share) / spread * left @ right, share * whitener])
            encoder.mixing.copy_(mixing * self.head.used[view])

    @torch.no_grad()
    def refine_start(self, share: float, n_refined: int) -> None:
        """Score with the start, whose first DLVs take this share from networks that correct it."""
        for encoder in self.default_encoders.values():
            shares = share * (
                torch.arange(encoder.n_dlvs, device=encoder.mixing.device) < n_refined
            )
            encoder.mixing.copy_(torch.cat([(1 - shares).diag(), shares.diag()]))

    @torch.no_grad()
    def extend_start(self, n_linear: int, n_new: int) -> None:
        """Score with the start's first DLVs, then the first of the present ones, then the start's
        others. The head must then adopt new moments. All the encoders must be default ones."""
        n_dlvs, directions = self.architecture.n_dlvs, self.head.directions.float()
        for view, encoder in self.default_encoders.items():
            of_start = torch.eye(2 * n_dlvs, n_dlvs, device=directions.device)
            new = encoder.mixing @ directions[view, :, :n_new]
            columns = torch.cat([of_start[:, :n_linear], new, of_start[:, n_linear:]], dim=1)
            encoder.mixing.copy_(columns[:, :n_dlvs])

    def forward(self, batch: Batch, step: int) -> Tensor:
        """The loss of the global batch, with one sum across workers. `batch` holds `inputs`."""
        head, outputs = self.head, self.outputs(batch, step)
        outputs = outputs * head.used if head.limited_views else outputs
        is_contrastive = self.architecture.objective == "contrastive"
        if not (is_contrastive or self.guides):
            grams = head.grams(outputs, batch.confounds, batch.present)
            return head.correlation_loss(self.reducer.sum(grams))
        columns = [outputs.transpose(0, 1).flatten(1), batch.confounds, batch.presence]
        columns += [self.guides.values[batch.indices]] if self.guides else []
        whole = batch.gathered(torch.cat([c.to(outputs) for c in columns], dim=1), self.reducer)
        flat, confounds, present, *guides = whole.split([c.shape[1] for c in columns], dim=1)
        outputs = flat.unflatten(1, (len(outputs), -1)).transpose(0, 1)
        rows = outputs, confounds.detach(), present > 0.5
        whitened = head.whitened(*rows)
        guidance: Tensor | float = 0
        if self.guides:
            guidance = head.guidance_loss(whitened, self.guides._replace(values=guides[0].detach()))
        if is_contrastive:
            return guidance + head.contrastive_loss(whitened)
        return guidance + head.correlation_loss(head.grams(*rows))

    def inputs(self, batch: Batch) -> Batch:
        """The batch with each view as its encoder's trained layers read it."""
        pairs = zip(self.encoders, batch.views, strict=True)
        return batch._replace(views=[cast(Encoder, e).inputs(v, batch.confounds) for e, v in pairs])

    def outputs(self, inputs: Batch, step: int | None = None) -> Tensor:
        """Encode each view, as [views, rows, dlvs] before the head, with zeros where absent."""
        return self._encoded(list(self.encoders), inputs, step)

    def unmixed(self, inputs: Batch) -> Tensor:
        """Give each view's start, or zeros, and then its trained outputs: [views, rows, 2 dlvs]."""
        padding = (self.architecture.n_dlvs, 0)
        encoders: list[Callable[[Tensor], Tensor]] = [
            e.unmixed if isinstance(e, DefaultEncoder) else nn.Sequential(e, nn.ZeroPad1d(padding))
            for e in self.encoders
        ]
        return self._encoded(encoders, inputs, None) * self.head.used.repeat(1, 1, 2)

    def mixed(self, unmixed: Tensor) -> Tensor:
        """Blend what `unmixed` gave, as the model now does."""
        outputs = unmixed[..., self.architecture.n_dlvs :].clone()
        for view, encoder in self.default_encoders.items():
            outputs[view] = unmixed[view] @ encoder.mixing
        return outputs

    def scores(self, view: int, features: View, confounds: Tensor | None = None) -> Tensor:
        """One view's DLVs. In eval mode each row's depend on that row alone."""
        encoder = cast(Encoder, self.encoders[view])
        return self.head.scores(view, encoder(encoder.inputs(features, confounds)), confounds)

    def after_projection(self, view: int) -> tuple[Callable[[Tensor], Tensor], Tensor | None]:
        """Split a view's scoring into a function and the directions whose projections it takes.

        The directions are None if the function takes the features themselves.
        """
        if not (encoder := self.default_encoders.get(view)):
            return partial(self.scores, view), None
        offset = encoder.mean @ encoder.directions
        return lambda rows: self.head.scores(view, encoder(rows - offset), None), encoder.directions

    def _encoded(
        self, encoders: Sequence[Callable[[Tensor], Tensor]], batch: Batch, step: int | None
    ) -> Tensor:
        noisy = step is not None and any(noises.layers for noises in self.noises)
        windows = windows_for(batch.indices, self.seed, step or 0) if noisy else batch.indices
        outputs = []
        for i, (encode, view) in enumerate(zip(encoders, batch.views, strict=True)):
            features = densified(view, batch.indices.device)
            if (rows := batch.rows_with(i)) is None:
                self.noises[i].start_step(windows)
                outputs.append(encode(features))
            else:
                self.noises[i].start_step(windows[rows])
                encoded = encode(features.index_select(0, rows))
                zeros = encoded.new_zeros(len(features), encoded.shape[1])
                outputs.append(zeros.index_copy(0, rows, encoded))
        return torch.stack(outputs)

    def parameter_groups(self) -> list[ParameterGroup]:
        """Group the weights by penalty. Biases and normalisation layers have none."""
        grouped: dict[tuple[float, ...], list[Tensor]] = {}
        for module, own in zip(self.encoders, self.architecture.encoders.values(), strict=True):
            encoder = cast(Encoder, module)
            for parameter in encoder.parameters():
                penalties = (own.l1, own.l2) if parameter.dim() > 1 else (0, 0)
                shared = (*penalties, encoder.rate_factor, encoder.weight_decay)
                grouped.setdefault(shared, []).append(parameter)
        return [ParameterGroup(group, *shared) for shared, group in grouped.items()]
