"""Training speed beside deep-lvpm, at equal threads, on its TCGA lung sample.

python benchmarks/training.py [small] [wide] [head] [tutorial] [mofa] [ray]
"""

import statistics
import tempfile
import time
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from deep_lvpm.layers.FactorLayer import FactorLayer
from deep_lvpm.tutorial.tcga_quickstart import _build_encoder as small_encoder
from measuring import PROJECT, dlvpm, run_parts, timed
from peer import HEADS, path_matrix, peer_model, run_tutorial, tutorial_encoder

from dlvpm_dist import DLVPM
from dlvpm_dist.baselines import classical
from dlvpm_dist.compute import Compute
from dlvpm_dist.config.job import FitSettings
from dlvpm_dist.data.splits import Partition
from dlvpm_dist.data.stored_cohort import save_cohort
from dlvpm_dist.examples.lung import lung_views
from dlvpm_dist.maths.metrics import redundancy_free_correlations
from dlvpm_dist.maths.moments import centred, with_intercept
from dlvpm_dist.maths.orthogonalization import gram_schmidt
from dlvpm_dist.maths.products import linear
from dlvpm_dist.maths.reducer import Reducer
from dlvpm_dist.models.batch import Batch
from dlvpm_dist.pipeline.job import load_job
from dlvpm_dist.pipeline.prepare import divide_cohort, prepare_partition, read_views
from dlvpm_dist.readers import read_cohort
from dlvpm_dist.training.fit import fit
from dlvpm_dist.training.loop import Loop
from dlvpm_dist.training.plan import plan_fit

VIEWS, TEST = lung_views()
EDGES = [("rna", view) for view in VIEWS if view != "rna"]


def lung(**keys):
    settings = FitSettings(
        views={view: {"transform": "standardize"} for view in VIEWS}, edges=EDGES, **keys
    )
    partition = Partition([p for p in VIEWS["rna"].index if p not in TEST], TEST)
    return settings, prepare_partition(read_cohort(VIEWS), partition, settings)


def median_milliseconds(functions, calls, rounds=5):
    """The functions take turns, so that a change in the machine's load falls on all alike."""
    times = [[] for _ in functions]
    for _ in range(rounds):
        for function, own in zip(functions, times, strict=True):
            function()
            for _ in range(calls):
                started = time.perf_counter()
                function()
                own.append(time.perf_counter() - started)
    return [1000 * statistics.median(own) for own in times]


def step(name, make_encoder, batch_size, encoder_penalty, head_penalty, calls):
    """Both use the paper's loss. Our penalty falls on every weight, so it is their larger one."""
    penalty = max(encoder_penalty, head_penalty)
    model = {"l1": penalty, "l2": penalty, "encoder": "peer:module", "objective": "correlation"}
    settings, cohort = lung(model=model, train={"epochs": 1})
    widths = dict(zip(VIEWS, cohort.layout.widths, strict=True))
    plan = plan_fit(settings, cohort, {view: make_encoder(p) for view, p in widths.items()})
    loop = Loop(plan.model().train(), plan.schedule, Reducer(), 0, batch_size)
    batch = Batch.of(cohort.shards.held[:batch_size], complete=True)
    steps = [partial(loop.step, batch, 1e-4)]
    for head in HEADS:
        encoders = [make_encoder(width) for width in widths.values()]
        peer = peer_model(encoders, path_matrix(list(VIEWS), EDGES), 311, head, head_penalty, 1e-4)
        steps.append(partial(peer.train_step, batch.views))
    ours, *theirs = median_milliseconds(steps, calls)
    each = ", ".join(f"{head} {ms:.1f} ms" for head, ms in zip(HEADS, theirs, strict=True))
    print(f"Step, {name}: ours {ours:.1f} ms; theirs {each}; {min(theirs) / ours:.1f}x")


def small():
    step("quickstart encoders, batch 64, no penalties", small_encoder, 64, 0, 0, calls=20)
    step("the same, with the quickstart's penalty", small_encoder, 64, 0, 3e-4, calls=20)


def wide():
    step("tutorial encoders, batch 256", tutorial_encoder(), 256, 0.01, 0.001, calls=2)


def head(rows=256, features=512, n_dlvs=128):
    inputs = torch.randn(rows, features, requires_grad=True)
    target, weights = torch.randn(rows, n_dlvs), torch.randn(n_dlvs, features, requires_grad=True)
    layer = FactorLayer(tot_num=rows, ndims=n_dlvs)

    def ours():
        outputs = with_intercept(linear(inputs, weights))
        moments = centred(outputs.T @ outputs)
        dlvs = (outputs[:, 1:] - moments.mean) @ gram_schmidt(moments.covariance)
        (dlvs * target).sum().backward()

    def theirs():
        (layer(inputs) * target).sum().backward()

    fast, slow = median_milliseconds([ours, theirs], calls=4)
    print(f"Head, {n_dlvs} DLVs: ours {fast:.1f} ms; theirs {slow:.0f} ms; {slow / fast:.0f}x")


def tutorial():
    training = {view: table.drop(TEST) for view, table in VIEWS.items()}
    model = DLVPM(edges=EDGES, preprocess="standardize", device="cpu")
    ours = statistics.median(timed(model.fit, training)[0] for _ in range(3))
    our_score = model.score({view: table.loc[TEST] for view, table in VIEWS.items()})
    theirs, dlvs = run_tutorial()
    their_score = np.mean(
        [redundancy_free_correlations(dlvs[..., 1], dlvs[..., i]) for i in (0, 2, 3, 4)]
    )
    print(
        f"Whole fit: ours {ours:.2f} s, scoring {our_score:.3f}; "
        f"their tutorial {theirs:.0f} s, scoring {their_score:.3f}; {theirs / ours:.0f}x"
    )


def mofa():
    """The breast job's four views, once prepared. Both get the same training patients."""
    job = load_job(str(PROJECT / "jobs/breast.yaml"), {})
    raw = read_views(job, {})
    cohort = prepare_partition(raw, divide_cohort(raw, job), job)
    fits = (timed(lambda: Compute(0, "cpu").fit(plan_fit(job, cohort))) for _ in range(3))
    ours = statistics.median(seconds for seconds, _ in fits)
    theirs = timed(classical.mofa, cohort, job, None)[0]
    print(f"Breast cohort: ours {ours:.2f} s; MOFA+ {theirs:.1f} s; {theirs / ours:.1f}x")


def fit_seconds(plan, worker):
    """From the start of the first epoch to the scores, and with the reading of the shards."""
    ends = []

    def emit(record):
        ends.append(time.perf_counter())
        worker.emit(record)

    result = fit(plan, worker._replace(emit=emit))
    return time.perf_counter() - ends[0] + result.history[0]["seconds"], result.seconds


def ray():
    settings, cohort = lung(model={"blend": 1}, train={"epochs": 300})
    with tempfile.TemporaryDirectory() as folder:
        plan = plan_fit(settings, save_cohort(cohort, folder))
        work = partial(fit_seconds, replace(plan, shards=replace(plan.shards, held=None)))

        def seconds(workers):
            with Compute(workers, "cpu") as compute:
                return compute.train(work, lambda record: None)

        here, there = ((*own, whole) for whole, own in (timed(seconds, n) for n in (0, 1)))
    print(
        f"300 epochs: in process {here[0]:.1f} s; one Ray worker {there[0]:.1f} s, "
        f"{there[0] / here[0]:.2f}x ({there[1]:.1f} s with Ray Data's start, "
        f"{there[2]:.1f} s with all of Ray's)"
    )


def start():
    """What Ray adds to the whole lung job."""
    with tempfile.TemporaryDirectory() as folder:
        dlvpm("example", "--out", folder)
        arguments = "run", f"{folder}/job.yaml", "--out"
        here, there = (dlvpm(*arguments, f"{folder}/{n}", "--workers", n) for n in (0, 2))
    print(f"The lung job: {here:.1f} s in process; --workers 2 adds {there - here:.1f} s")


if __name__ == "__main__":
    run_parts(small, wide, head, tutorial, mofa, ray, start)
