"""A path model on the rows that it learns from, from its start to its calibration."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dlvpm_dist import constants
from dlvpm_dist.maths.copies import newest_first
from dlvpm_dist.maths.path_ridge import LinearStart
from dlvpm_dist.models.batch import Batch
from dlvpm_dist.models.encoders.default import DefaultEncoder
from dlvpm_dist.models.path_model import PathModel
from dlvpm_dist.models.sketch import Sketch
from dlvpm_dist.training.feed import Feed
from dlvpm_dist.training.passes import encoded, pooled_grams, pooled_scores
from dlvpm_dist.training.plan import Plan
from dlvpm_dist.training.sketching import Sketches, fold_of


class Mix(NamedTuple):
    """How the trained networks and their linear starts make the delivered model."""

    blend: float
    """The networks' share. 0 is the closed form alone."""
    linear_dlvs: int | None = None
    """If set, the start keeps this many DLVs as they are, and the networks add only what is new."""
    refined_dlvs: int | None = None
    """If set, the DLVs are the start's, and only this many take anything from the networks."""


class Learner:
    """Takes a path model from its closed form to its calibration, on some of the rows.

    It begins as the closed form. `add_networks` readies it for training.
    """

    def __init__(self, plan: Plan, feed: Feed, rows: range) -> None:
        self.plan, self.raw, self.rows = plan, feed, rows
        self.model = plan.model(feed.reducer).to(feed.device).eval()
        self.model.guides = plan.closed_form.guides and plan.closed_form.guides.to(feed.device)
        self._sketches: Sketches | None = None
        self.starts: list[LinearStart] | None = None
        if plan.uses_closed_form:
            exact = plan.exact_starts.get(rows)
            if plan.shared_start:
                exact, self._sketches = plan.closed_form.received(plan.shared_start, feed.device)
            self.starts = exact or plan.closed_form.solved_from(self._sketched())
            self.model.start_at(self.starts)

    def add_networks(self) -> Feed:
        """Give the default encoders their sketches. Returns the training samples as the trained
        layers read them."""
        sketched = self.model.default_encoders
        if not sketched:
            return self.raw
        if self.plan.refines:
            sketches = self.plan.closed_form.sketches_on(self.starts or [], self.raw, self.rows)
            self.model.head.kernel = constants.REFINING_KERNEL
        else:
            sketches = self._sketched().views
        self._sketches = None
        for view, encoder in sketched.items():
            encoder.read(sketches[view])
            # Whitening undoes any change to such a view's map, so its gradient is only rounding.
            if view in self.model.head.limited_views:
                encoder.linear.requires_grad_(False)
        linear_maps = {view: e.linear.weight.detach().T.clone() for view, e in sketched.items()}
        change = partial(self._inputs, sketches, linear_maps)
        row_bytes = 4 * sum(view.shape[1] for view in change(0, self.raw.empty()).views)
        return self.raw.mapped(change, self.raw.layout.training, row_bytes)

    def outputs(self, rows: range) -> list[Batch]:
        """Encode rows from their features, just as a saved model would."""
        model = self.model.eval()
        return encoded(lambda batch: model.outputs(model.inputs(batch)), self.raw, rows)

    def unmixed(self, inputs: Feed, rows: range) -> list[Batch]:
        return encoded(self.model.eval().unmixed, inputs, rows)

    def calibrate(self, unmixed: list[Batch], mix: Mix) -> None:
        """Blend each network with its start, and order the DLVs, on the rows learnt from."""
        model, head = self.model, self.model.head
        if mix.refined_dlvs is not None:
            model.refine_start(mix.blend, mix.refined_dlvs)
            head.adopt_in_order(pooled_grams(model, _mixed(model, unmixed)))
            return
        model.blend(mix.blend, pooled_grams(model, unmixed))
        outputs = _mixed(model, unmixed)
        head.calibrate(grams := pooled_grams(model, outputs))
        if model.architecture.objective == "contrastive":
            self._put_copies_last(unmixed, outputs, grams, mix)
        if mix.linear_dlvs is not None:
            head.adopt_in_order(pooled_grams(model, _mixed(model, unmixed)))
        elif head.limited_views:
            head.adopt_in_order(grams, head.directions)

    def _put_copies_last(
        self, unmixed: list[Batch], outputs: list[Batch], grams: Tensor, mix: Mix
    ) -> None:
        model, head = self.model, self.model.head
        scores = self._first_scores(outputs)
        given = scores[..., :0]
        if mix.linear_dlvs:
            starts = [b._replace(views=[*b.stacked[..., : head.n_dlvs]]) for b in unmixed]
            with self._restoring_head():
                head.adopt_in_order(pooled_grams(model, starts))
                given = self._first_scores(starts)[..., : mix.linear_dlvs]
        agreement = head.agreement(grams).nan_to_num().cpu().numpy()
        rotation, n_new = newest_first(scores, model.architecture.numbered_edges, agreement, given)
        head.rotate(torch.as_tensor(rotation, device=self.raw.device))
        if mix.linear_dlvs is not None:
            model.extend_start(mix.linear_dlvs, n_new)

    def scores_at_start(self, rows: range) -> np.ndarray:
        """Score rows by the closed form, as [views, rows, dlvs]."""
        with self._restoring_head():
            self.model.head.adopt_in_order(pooled_grams(self.model, self.outputs(self.rows)))
            return pooled_scores(self.model, self.outputs(rows), rows)

    def scores_by_mix(self, inputs: Feed, rows: range, mixes: Sequence[Mix]) -> list[np.ndarray]:
        """Score rows by each mix, as [views, rows, dlvs], as if training ended here."""
        fitted, scores = self.unmixed(inputs, self.rows), []
        unmixed = fitted if rows == self.rows else self.unmixed(inputs, rows)
        with self._restoring_head():
            for mix in mixes:
                self.calibrate(fitted, mix)
                scores.append(pooled_scores(self.model, _mixed(self.model, unmixed), rows))
        return scores

    def _first_scores(self, outputs: list[Batch]) -> np.ndarray:
        some = self.rows[: constants.SAMPLES_FOR_ORDER]
        chunks = [b.take((b.indices.cpu() < some.stop).nonzero()[:, 0]) for b in outputs]
        return pooled_scores(self.model, chunks, some)

    @contextmanager
    def _restoring_head(self) -> Iterator[None]:
        """Put the head back afterwards, so that a look never changes how training goes on."""
        saved = {name: value.clone() for name, value in self.model.head.state_dict().items()}
        yield
        self.model.head.load_state_dict(saved)

    def _sketched(self) -> Sketches:
        self._sketches = self._sketches or self.plan.closed_form.sketches(self.raw, self.rows)
        return self._sketches

    @torch.no_grad()
    def _inputs(
        self, sketches: list[Sketch], linear_maps: dict[int, Tensor], shard: int, batch: Batch
    ) -> Batch:
        """Sketch a batch. Rows that were learnt from are cross-fitted, to look as new rows will."""
        inputs = self.model.inputs(batch)
        if self.plan.refines or self.raw.layout.rows_of(shard).start not in self.rows:
            return inputs
        for view, linear_map in linear_maps.items():
            encoder, values = self.model.encoders[view], inputs.views[view]
            assert isinstance(encoder, DefaultEncoder) and isinstance(values, Tensor)
            start, sketch = values[:, : encoder.n_dlvs], encoder.sketch_in(values)
            if cross_fit := sketches[view].cross_fit:
                cross_fit.apply(sketch, batch.views[view], batch.confounds, fold_of(shard))
            start.copy_(sketch @ linear_map)
        return inputs


def _mixed(model: PathModel, unmixed: list[Batch]) -> list[Batch]:
    return [batch._replace(views=[*model.mixed(batch.stacked)]) for batch in unmixed]
