"""Choosing each trial's settings: every combination, seeded draws, or Optuna's suggestions."""

import math
from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np

from dlvpm_dist import streams
from dlvpm_dist.config.tune import Range, Tune
from dlvpm_dist.errors import import_extra

Settings = dict[str, Any]
Summary = dict[str, Any]
"""What became of a trial."""

_GENERATIONS, _FEWEST_IN_GENERATION = 5, 4


class Search:
    """Proposes settings that were all known from the start."""

    def __init__(self, tune: Tune, seed: int, own: Settings | None = None) -> None:
        """`own` holds the values that the job has without the sweep."""
        random = np.random.default_rng([seed, streams.TRIALS])
        self.space, self.size, self.proposed = tune.space, tune.size, 0
        if tune.search == "grid":
            points: Any = product(*(v for v in tune.space.values() if isinstance(v, list)))
        else:
            points = ([_draw(v, random) for v in tune.space.values()] for _ in range(self.size))
        self.planned = [self._trial(number, point) for number, point in enumerate(points)]
        if tune.asha:  # A grid's own order might bring ever better trials, and stop none.
            self.planned = [self.planned[i] for i in random.permutation(self.size)]
            # The first trial is never stopped, so halving cannot lose to the job's own settings.
            self.planned.sort(key=lambda trial: trial[1] != own)

    def propose(self, ended: Mapping[str, Summary]) -> tuple[str, Settings] | None:
        """Give the next trial's name and settings, if there is one yet."""
        if self.proposed == len(self.planned):
            return None
        self.proposed += 1
        return self.planned[self.proposed - 1]

    def _trial(self, number: int, point: Any) -> tuple[str, Settings]:
        name = f"trial {number + 1:0{max(2, len(str(self.size)))}d}"
        return name, dict(zip(self.space, point, strict=True))


class OptunaSearch(Search):
    """Optuna's TPE. Each trial learns from all those that began a generation or more before it,
    so that the suggestions do not depend on how many run at once."""

    def __init__(self, tune: Tune, seed: int) -> None:
        self.optuna = import_extra("optuna", "optuna")
        self.optuna.logging.set_verbosity(self.optuna.logging.ERROR)
        self.space, self.size, self.proposed, self.planned = tune.space, tune.size, 0, []
        self.lag = max(_FEWEST_IN_GENERATION, self.size // _GENERATIONS)
        sampler = self.optuna.samplers.TPESampler(n_startup_trials=self.lag // 2, seed=seed)
        self.study = self.optuna.create_study(direction="maximize", sampler=sampler)
        for _ in range(min(self.lag, self.size)):
            self._ask()

    def propose(self, ended: Mapping[str, Summary]) -> tuple[str, Settings] | None:
        if self.proposed == len(self.planned) < self.size:
            number = self.proposed - self.lag
            if summary := ended.get(self.planned[number][0]):
                failed = self.optuna.trial.TrialState.FAIL if summary["bits"] is None else None
                self.study.tell(number, summary["bits"], failed)
                self._ask()
        return super().propose(ended)

    def _ask(self) -> None:
        trial = self.study.ask()
        point = [_suggest(trial, key, values) for key, values in self.space.items()]
        self.planned.append(self._trial(trial.number, point))


def search_of(tune: Tune, seed: int, own: Settings | None = None) -> Search:
    return OptunaSearch(tune, seed) if tune.search == "optuna" else Search(tune, seed, own)


def _draw(values: list[Any] | Range, random: np.random.Generator) -> Any:
    if isinstance(values, list):
        return values[random.integers(len(values))]
    low, high = values.min, values.max + values.is_whole
    if values.log:
        drawn = math.exp(random.uniform(math.log(low), math.log(high)))
    else:
        drawn = random.uniform(low, high)
    return min(math.floor(drawn), values.max) if values.is_whole else float(f"{drawn:.4g}")


def _suggest(trial: Any, key: str, values: list[Any] | Range) -> Any:
    if isinstance(values, list):
        return values[trial.suggest_categorical(key, range(len(values)))]
    if values.is_whole:
        return trial.suggest_int(key, values.min, values.max, log=values.log)
    return float(f"{trial.suggest_float(key, values.min, values.max, log=values.log):.4g}")
