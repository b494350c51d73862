"""The training loop: for any objective, in this process, under Ray Train or in a Tune trial."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from dlvpm_dist import streams
from dlvpm_dist.errors import UserError
from dlvpm_dist.maths.reducer import Reducer
from dlvpm_dist.models.objective import Objective
from dlvpm_dist.training.adam import Adam

# With less of a step to do, a further thread burns its core in waiting and saves no time.
_PRODUCTS_FOR_A_THREAD = 2**26


class DivergedError(UserError):
    pass


@dataclass(frozen=True)
class Schedule:
    epochs: int
    learning_rate: float
    decay: float = 1
    warm_up: int = 1
    """The steps over which the rate rises from zero."""

    def rate(self, epoch: int) -> float:
        """Give the learning rate of an epoch, counted from 0."""
        return float(self.learning_rate * self.decay ** (epoch / max(1, self.epochs - 1)))


class EpochResult(NamedTuple):
    epoch: int
    """The number of epochs now done."""
    loss: float
    learning_rate: float
    seconds: float
    data_seconds: float
    """The part of `seconds` spent waiting for batches."""


class Loop:
    def __init__(
        self,
        objective: Objective,
        schedule: Schedule,
        reducer: Reducer,
        seed: int,
        batch_size: float = math.inf,
    ) -> None:
        self.objective, self.schedule, self.reducer, self.seed = objective, schedule, reducer, seed
        self.optimizer = Adam(objective.parameter_groups())
        self.device = next(objective.parameters()).device
        self.epoch = self.steps = 0
        # For small activations such as GELU, calling oneDNN takes longer than the work.
        self._convolves = any(p.dim() > 2 for p in objective.parameters())
        products = batch_size * sum(p.numel() for p in objective.parameters()) / reducer.world_size
        self._most_threads = math.inf if self._convolves else products / _PRODUCTS_FOR_A_THREAD
        self.module: nn.Module = objective
        if reducer.world_size > 1:
            # Buffers come from all-reduced sums, so they already agree.
            self.module = nn.parallel.DistributedDataParallel(
                objective,
                find_unused_parameters=objective.may_skip_parameters,
                gradient_as_bucket_view=True,
                **{_BUFFER_SYNC_KEY: False},  # type: ignore[arg-type]
            )

    def step(self, batch: Any, learning_rate: float) -> Tensor:
        with torch.backends.mkldnn.flags(self._convolves, None, None, None):
            loss = self.module(batch, self.steps)
            loss.backward()
        self.optimizer.step(learning_rate)
        self.steps += 1
        return loss.detach()

    def run(self, batches_of: Callable[[int], Iterable[Any]], until: int) -> Iterator[EpochResult]:
        """Train up to an epoch. `batches_of(epoch)` must give every worker as many batches."""
        while self.epoch < until:
            yield self._run_epoch(batches_of(self.epoch))

    def state(self) -> dict[str, Tensor]:
        """All that decides the rest of the run. Randomness follows from the seed and counters."""
        return (
            {f"model.{name}": value for name, value in self.objective.state_dict().items()}
            | {f"adam.{name}": value for name, value in self.optimizer.state().items()}
            | {"counters": torch.tensor([self.epoch, self.steps])}
        )

    def restore(self, state: Mapping[str, Tensor]) -> None:
        for name, live in self.state().items():
            live.copy_(state[name])
        self.epoch, self.steps = state["counters"].tolist()

    def _run_epoch(self, batches: Iterable[Any]) -> EpochResult:
        rate, losses, waited = self.schedule.rate(self.epoch), [], 0.0
        self.objective.train()
        started = asked = time.perf_counter()
        devices = [self.device] if self.device.type == "cuda" else []
        with torch.random.fork_rng(devices), _thread_limit(self._most_threads):
            self._seed_users_layers()
            for batch in batches:
                waited += time.perf_counter() - asked
                risen = min(1, (self.steps + 1) / self.schedule.warm_up)
                losses.append(self.step(batch, risen * rate))
                asked = time.perf_counter()
        self.objective.eval()
        self.epoch += 1
        loss = torch.stack(losses).mean().item()
        if not math.isfinite(loss):
            raise DivergedError(
                f"Training diverged in epoch {self.epoch}: the loss is {loss}. "
                f"Lower the learning rate, which is {self.schedule.learning_rate:g}."
            )
        return EpochResult(self.epoch, loss, rate, time.perf_counter() - started, waited)

    def _seed_users_layers(self) -> None:
        entropy = [self.seed, streams.USERS_LAYERS, self.epoch, self.reducer.rank]
        seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)


@contextmanager
def _thread_limit(most: float) -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(int(np.clip(most, 1, threads)))
    try:
        yield
    finally:
        torch.set_num_threads(threads)


_BUFFER_SYNC_KEY = "forward_sync_buffers" if torch.__version__ >= "2.13" else "broadcast_buffers"
