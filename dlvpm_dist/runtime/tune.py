"""Ray Tune: a sweep's trials side by side, each in one process or on Ray Train workers."""

import json
import os
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import ray
import torch
from ray import tune
from ray.tune.schedulers import FIFOScheduler, TrialScheduler

from dlvpm_dist.config.tune import Tune
from dlvpm_dist.errors import is_verbose
from dlvpm_dist.runtime.cluster import Cluster, quieten
from dlvpm_dist.runtime.data import stream_shards
from dlvpm_dist.runtime.preflight import capacity
from dlvpm_dist.training.loop import choose_device
from dlvpm_dist.training.worker import Record, Trainer, Worker, once_each
from dlvpm_dist.tuning.ledger import Ledger
from dlvpm_dist.tuning.trial import Sweep, Trial, run_trial

_MOST_RESTARTS = 3
_QUIET = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "RAY_AIR_NEW_OUTPUT": "0",
}


class _Scheduler(FIFOScheduler):
    """Leaves each decision to the sweep's ledger, which also serves a sweep without Ray."""

    def __init__(self, trials: Sequence[Trial], ledger: Ledger) -> None:
        super().__init__()
        self.trials, self.ledger = trials, ledger
        self.note = {trial.name: once_each(partial(ledger.note, trial.name)) for trial in trials}

    def on_trial_result(self, controller: Any, trial: Any, result: dict[str, Any]) -> str:
        name, record = self.trials[trial.config["number"]].name, json.loads(result["record"])
        self.note[name](record)
        stops = name in self.ledger.ended and record["phase"] != "outcome"
        return str(TrialScheduler.STOP if stops else TrialScheduler.CONTINUE)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        # Tune pickles its scheduler in order to resume, which the ledger's own files do instead.
        return FIFOScheduler, ()


def tune_on_ray(
    sweep: Sweep,
    trials: Sequence[Trial],
    ledger: Ledger,
    options: Tune,
    cluster: Cluster,
    use_gpu: bool,
    scratch: str,
) -> None:
    """A trial that is lost with its node starts again from its checkpoint."""
    for name, value in _QUIET.items():
        os.environ.setdefault(name, value)
    quieten("ray.tune")
    workers, at_once = options.workers_per_trial, options.trials_at_once
    if workers > 1:
        from dlvpm_dist.runtime.train import train_on_ray

        # The trial itself only waits for its workers, which take the resources.
        resources = {"CPU": 0.001}
        at_once = at_once or max(1, int(capacity()["GPU" if use_gpu else "CPU"]) // workers)
        train: Trainer = partial(
            train_on_ray, cluster=cluster, workers=workers, use_gpu=use_gpu, scratch=scratch
        )
    else:
        resources = {"CPU": 1, "GPU": use_gpu / options.trials_per_gpu}
        train = partial(_train_here, "cuda" if use_gpu else "cpu")
    shared = ray.put((sweep, trials, train))

    def trainable(config: dict[str, int]) -> None:
        sweep, trials, train = ray.get(shared)
        run_trial(sweep, trials[config["number"]], train, _report)

    results = tune.Tuner(
        tune.with_resources(trainable, tune.PlacementGroupFactory([resources])),
        param_space={"number": tune.grid_search(list(range(len(trials))))},
        tune_config=tune.TuneConfig(
            scheduler=_Scheduler(trials, ledger), reuse_actors=True, max_concurrent_trials=at_once
        ),
        run_config=tune.RunConfig(
            name=uuid.uuid4().hex,
            **cluster.ray_storage(scratch),
            failure_config=tune.FailureConfig(max_failures=_MOST_RESTARTS),
            verbose=int(is_verbose()),
        ),
    ).fit()
    if results.errors:
        raise results.errors[0]


def _report(record: Record) -> None:
    tune.report({"record": json.dumps(record)})


def _train_here(device: str, function: Callable[[Worker], Any], emit: Callable[..., None]) -> Any:
    torch.set_num_threads(1)
    return function(Worker(choose_device(device), loader=stream_shards, emit=emit))
