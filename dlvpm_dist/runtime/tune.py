"""Ray Tune: a sweep's trials side by side, each in one process or on Ray Train workers."""

import os
import uuid
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import ray
from ray import tune
from ray.tune.logger import JsonLoggerCallback
from ray.tune.search import Searcher

from dlvpm_dist.config.tune import Range, Tune
from dlvpm_dist.errors import is_verbose
from dlvpm_dist.maths.devices import choose_device, in_full_precision
from dlvpm_dist.runtime.allocation import Allocation, room_for
from dlvpm_dist.runtime.cluster import quieten, ray_storage
from dlvpm_dist.runtime.tasks import use_threads
from dlvpm_dist.runtime.train import stream_shards, train_on_ray
from dlvpm_dist.training.worker import Record, Trainer, Worker
from dlvpm_dist.tuning.ledger import Ledger
from dlvpm_dist.tuning.trial import Sweep, run_trial

_MOST_RESTARTS = 3
_QUIET = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    # A trial that fails, or has too few samples, ends without bits.
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    # With a searcher Tune would ask the autoscaler for one trial's room at a time.
    "TUNE_MAX_PENDING_TRIALS_PG": "16",
    "RAY_AIR_NEW_OUTPUT": "0",
}


class _Searcher(Searcher):
    """Takes its trials from the sweep's ledger, which also serves a sweep without Ray."""

    def __init__(self, ledger: Ledger | None = None) -> None:
        super().__init__("bits", "max")
        self.ledger, self.has_failed = ledger, False
        self.names: dict[str, str] = {}

    def set_search_properties(self, *space: Any, **spec: Any) -> bool:
        return True

    def suggest(self, trial_id: str) -> Any:
        assert self.ledger
        if not self.has_failed and (trial := self.ledger.next_trial()):
            self.names[trial_id] = trial[0]
            return trial[1]
        waits = self.ledger.has_more and not (self.has_failed or self.ledger.must_pause)
        return None if waits else Searcher.FINISHED

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        self.has_failed |= error

    def get_state(self) -> dict[str, Any]:
        return {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        # Tune pickles this in order to resume, which the ledger's own files do instead.
        return _Searcher, ()


class _Stopper(tune.Stopper):
    def __init__(self, searcher: _Searcher) -> None:
        self.searcher = searcher

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        ledger, name = self.searcher.ledger, self.searcher.names[trial_id]
        assert ledger
        ledger.note(name, result["record"])
        return name in ledger.ended and result["record"]["phase"] != "outcome"

    def stop_all(self) -> bool:
        return False


def tune_on_ray(
    sweep: Sweep, ledger: Ledger, allocation: Allocation, on_a_gpu: int, scratch: str, out: str
) -> None:
    """Run trials until none is left, or they need more room. Tune keeps its own results in `out`.

    A trial that is lost with its node starts again from its checkpoint.
    """
    for name, value in _QUIET.items():
        os.environ.setdefault(name, value)
    quieten("ray.tune")
    options = sweep.job.tune
    assert options
    at_once = options.trials_at_once
    if options.workers_per_trial > 1:
        # The trial itself only waits for its workers, which take the resources.
        resources = {"CPU": 0.0, "memory": 2.0**20}
        at_once = at_once or max(1, _room(allocation) // allocation.workers)
        train: Trainer = partial(
            train_on_ray, allocation=allocation, scratch=scratch, elastic=False
        )
    else:
        resources = {"CPU": 1, "GPU": bool(allocation.gpus) / on_a_gpu}
        train = partial(_train_here, allocation.device)
    shared, searcher = ray.put((sweep, train)), _Searcher(ledger)

    def trial(settings: dict[str, Any]) -> None:
        sweep, train = _fetched(shared)
        run_trial(sweep, tune.get_context().get_trial_name(), settings, train, _report)

    results = tune.Tuner(
        tune.with_resources(trial, tune.PlacementGroupFactory([resources])),
        param_space=_param_space(options),
        tune_config=tune.TuneConfig(
            metric="bits",
            mode="max",
            search_alg=searcher,
            num_samples=options.size,
            reuse_actors=True,
            max_concurrent_trials=at_once,
            trial_name_creator=lambda one: searcher.names[one.trial_id],
            trial_dirname_creator=lambda one: searcher.names[one.trial_id].replace(" ", "_"),
        ),
        run_config=tune.RunConfig(
            name=f"sweep-{uuid.uuid4().hex[:12]}",
            **ray_storage(out),
            stop=_Stopper(searcher),
            callbacks=[JsonLoggerCallback()],
            failure_config=tune.FailureConfig(max_failures=_MOST_RESTARTS),
            verbose=int(is_verbose()),
        ),
    ).fit()
    if results.errors:
        raise results.errors[0]


def _param_space(options: Tune) -> dict[str, Any]:
    def domain(values: list[Any] | Range) -> Any:
        if isinstance(values, list):
            return tune.choice(values)
        if values.is_whole:
            return (tune.lograndint if values.log else tune.randint)(values.min, values.max + 1)
        return (tune.loguniform if values.log else tune.uniform)(values.min, values.max)

    return {key: domain(values) for key, values in options.space.items()}


def _room(allocation: Allocation) -> int:
    return room_for({"GPU": 1} if allocation.gpus else {"CPU": allocation.cpus})


@lru_cache(1)
def _fetched(reference: Any) -> Any:
    """Keep the sweep, with the cohort that it has read, for this process's next trial."""
    return ray.get(reference)


def _report(record: Record) -> None:
    figures = record.get("validation", {}) | record
    columns = ("bits", "foscttm", "score", "loss", "epoch")
    numbers = {key: figures[key] for key in columns if figures.get(key) is not None}
    tune.report(numbers | {"record": record})


def _train_here(device: str, function: Callable[[Worker], Any], emit: Callable[..., None]) -> Any:
    use_threads(1)
    with in_full_precision():
        return function(Worker(choose_device(device), loader=stream_shards, emit=emit))
