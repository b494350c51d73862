"""A training step of every encoder and objective, on five views that each lack some samples.

Each case is built on the CPU, and gives its objective and a function that makes its batch.
"""

from functools import cache, partial
from itertools import product

import numpy as np
import torch

from dlvpm_dist.baselines.methods import DEEP_COMPARATORS
from dlvpm_dist.config.histology import TWINS_OBJECTIVES, Twins
from dlvpm_dist.config.model import ENCODERS
from dlvpm_dist.maths.reducer import Reducer
from dlvpm_dist.models.batch import Batch
from dlvpm_dist.models.twins.network import TilePairs, TwinNetwork
from dlvpm_dist.training.feed import Feed
from dlvpm_dist.training.learner import Learner
from dlvpm_dist.training.plan import plan_fit
from dlvpm_dist.training.starts import ClosedForm
from tests.cohorts import CPU, factor_views, prepared
from tests.histology import textures, tiny_backbone


def incomplete_views(samples=200):
    views = factor_views(samples, widths=(30, 20, 20, 16, 12))
    for number, values in enumerate(views.values()):
        values[number::7] = np.nan
    return views, {"age": np.random.default_rng(0).normal(60, 9, samples)}


@cache
def _cohort(**model):
    return prepared(*incomplete_views(), confounds=["age"], model={"n_dlvs": 3, **model})


def _sender(batch):
    """Put the rows on a device once, as a feed does. Each step then takes some of them."""

    def on(device):
        held = Batch(
            batch.indices.to(device),
            [view.to(device) for view in batch.views],
            batch.present.to(device),
            batch.confounds.to(device),
            batch.present_on_host,
        )
        return lambda: held.take(torch.arange(1, 150, 2))

    return on


def path_model(**model):
    return _stepping(plan_fit(*_cohort(**model)))


def _stepping(plan):
    learner = Learner(plan, Feed(plan.shards, Reducer(), CPU, 0), plan.shards.layout.training)
    chunks = learner.add_networks().chunks(learner.rows)
    return learner.model, _sender(Batch.joined([batch for _, batch in chunks]))


def guided_and_narrow():
    views, clinical = incomplete_views()
    views["e"] = views["e"][:, :1]
    plan = plan_fit(*prepared(views, clinical, targets={"age": {}}, model={"n_dlvs": 3}))
    model, on = _stepping(plan)

    def with_guides_on(device):
        model.guides = plan.closed_form.guides.to(device)
        return on(device)

    return model, with_guides_on


def comparator(kind):
    settings, cohort = _cohort()
    torch.manual_seed(0)
    model = kind(
        cohort.layout.widths, ClosedForm.of(settings).paths, 3, Reducer(), 0, **kind.CANDIDATES[0]
    )
    return model, _sender(Batch.of(cohort.sample.densified().writable(), complete=False))


def twins(objective):
    settings = Twins(objective=objective, hidden=(24, 24))
    network = TwinNetwork(tiny_backbone(), settings, 6, 0, Reducer())
    views = torch.from_numpy(textures(32, 32)).unflatten(0, (2, 16))

    def on(device):
        pairs = TilePairs(views.to(device), torch.arange(16).to(device), 16)
        return lambda: pairs

    return network, on


STEPS = {
    **{
        f"{encoder} {objective}": partial(path_model, encoder=encoder, objective=objective)
        for encoder, objective in product(ENCODERS, ["contrastive", "correlation"])
    },
    "one DLV": partial(path_model, n_dlvs=1),
    "guided and narrow": guided_and_narrow,
    "cholesky": partial(path_model, orthogonalization="whitening", whitening="cholesky"),
    "zca": partial(path_model, orthogonalization="whitening", objective="correlation"),
    **{name: partial(comparator, kind) for name, kind in DEEP_COMPARATORS.items()},
    **{f"twins by {name}": partial(twins, name) for name in TWINS_OBJECTIVES},
}
WAITS_FOR_EIGH = {"zca", "dgcca", "twins by whitening"}
"""torch reads the status of an eigendecomposition back from the GPU, and has no way round it."""
