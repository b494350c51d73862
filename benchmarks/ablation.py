"""What each of the method's tuned constants is worth, in validation samples or simulations.

python benchmarks/ablation.py [network] [sketch] [closed_form] [tiny] [refining]

Each line gives the bits with one constant switched off or moved, less those of the defaults.
The changes in FOSCTTM and in the score are in brackets.
"""

from functools import cache
from unittest import mock

import accuracy
import numpy as np
import torch
from large_cohorts import cortex, pancan, pbmc
from measuring import run_parts

from dlvpm_dist import DLVPM, constants
from dlvpm_dist.config.job import FitSettings
from dlvpm_dist.data.splits import Partition
from dlvpm_dist.examples.simulation import Simulation
from dlvpm_dist.pipeline.prepare import prepare_partition
from dlvpm_dist.readers import read_cohort
from dlvpm_dist.training.fit import select
from dlvpm_dist.training.plan import plan_fit
from dlvpm_dist.training.worker import Worker


def large(make, most=None):
    @cache
    def fits():
        cohort = make()
        raw = read_cohort(cohort.part(~cohort.is_test))
        samples = np.random.default_rng(0).permutation(next(iter(raw.views.values())).samples)
        settings = FitSettings(views={view: {} for view in raw.views}, model={"n_dlvs": 10})
        return [
            (settings, prepare_partition(raw, Partition(samples[:most].tolist(), []), settings))
        ]

    return fits


def small(make, most=None, epochs=0):
    """Over eight inner splits, since one says little. By default, the closed form alone."""

    @cache
    def fits():
        views, test, transform = make()
        (hub, *others), prepared = views, []
        raw = read_cohort({name: table.drop(test) for name, table in views.items()})
        for seed in range(8):
            settings = FitSettings(
                views={view: {"transform": transform} for view in views},
                edges=[[hub, other] for other in others],
                train={"epochs": epochs},
                seed=seed,
            )
            samples = np.random.default_rng(seed).permutation(raw.views[hub].samples)
            partition = Partition(samples[:most].tolist(), [])
            prepared.append((settings, prepare_partition(raw, partition, settings)))
        return prepared

    return fits


def simulated():
    return Simulation(1000, site_effect=0).tables(), [], "rank_normal"


def changed(changes):
    return mock.patch.dict(vars(constants), changes)


def bits(fits, changes):
    with changed(changes):
        plans = (plan_fit(settings, cohort, in_trial=True) for settings, cohort in fits())
        choices = [select(plan, Worker(torch.device("cpu"))) for plan in plans]
    return [
        np.mean([choice.validation[key] for choice in choices])
        for key in ("bits", "foscttm", "score")
    ]


def ablate(cohorts, *alternatives):
    usual = {name: bits(fits, {}) for name, fits in cohorts.items()}
    print(
        "Defaults: "
        + ", ".join(f"{name} {b:.2f} ({f:.3f}, {r:.3f})" for name, (b, f, r) in usual.items())
    )
    for changes in alternatives:
        gains = {
            name: np.subtract(bits(fits, changes), usual[name]) for name, fits in cohorts.items()
        }
        figures = ", ".join(
            f"{name} {b:+.2f} ({f:+.3f}, {r:+.3f})" for name, (b, f, r) in gains.items()
        )
        print(f"{changes}: {figures}")


def network():
    ablate(
        {"pancan": large(pancan), "pancan 1,500": large(pancan, 1500), "pbmc": large(pbmc)},
        {"WIDTH": 128},
        {"RATE_FACTOR": 1},
        {"NOISE_RANGE": (0, 0)},
        {"NOISE_RANGE": (0.8, 0.8)},
        {"NOISE_RANGE": (0.8, 9)},
        {"SAMPLES_FOR_UNIT_DECAY": 0},
        {"SAMPLES_FOR_A_COMPONENT": 1},
        {"KERNEL": (0, 1.5)},
        {"KERNEL": (0.35, 0)},
        {"RIVALS": 64},
        {"STEPS_FROM_CLOSED_FORM": 500},
        {"BLENDS": (1.0,)},
    )


def sketch():
    ablate(
        {"pancan": large(pancan), "cortex": large(cortex)},
        {"WIDEST_KEPT_WHOLE": 0},
        {"COMPONENTS": 32},
        {"TARGETS": 10},
        {"POWER_PASSES": 1},
    )


def closed_form():
    cohorts = {
        "lung": small(accuracy.lung),
        "lung 120": small(accuracy.lung, 120),
        "breast": small(accuracy.breast),
        "breast 120": small(accuracy.breast, 120),
        "simulated 120": small(simulated, 120),
    }
    ablate(
        cohorts,
        {"MOST_SOLVED_EXACTLY": 0},
        {"PENALTIES": (0.5,)},
        {"SHARE_OF_OWN_FIT": 0},
        {"SAMPLES_FOR_LOW_PENALTY": 0},
        {"SAMPLES_FOR_FEATURE_WEIGHTS": 0},
    )


def tiny():
    """Such cohorts have too few validation samples to judge by, so fresh ones are simulated."""

    def fresh_bits(size, seed, changes):
        views = Simulation(size + 600, site_effect=0, seed=seed).tables()
        training, test = ({v: x[part] for v, x in views.items()} for part in np.s_[:size, size:])
        with changed(changes):
            return DLVPM(3, epochs=0).fit(training).bits(test, check_scale=False)

    for name in ("SHARE_OF_OWN_FIT", "SAMPLES_FOR_FEATURE_WEIGHTS"):
        for size in (60, 120, 200):
            gains = [fresh_bits(size, s, {name: 0}) - fresh_bits(size, s, {}) for s in range(5)]
            print(f"{name} = 0, {size} samples: {np.mean(gains):+.2f}")


def refining():
    ablate(
        {"lung": small(accuracy.lung, epochs=None), "breast": small(accuracy.breast, epochs=None)},
        {"SMALL_COHORT": (0, 0), "EPOCH_RANGE": (1, 1)},
        {"REFINING_SHARE": 0.2},
        {"REFINING_KERNEL": constants.KERNEL},
        {"START_NOISE": 0},
    )


if __name__ == "__main__":
    run_parts(network, sketch, closed_form, tiny, refining)
