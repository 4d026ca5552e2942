"""Training on a model's own loss."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from tgsweep.data.shards import Shard
from tgsweep.evaluation.steps import WAIT, Rows, Step, Stepper, revealed, whole_timestamps
from tgsweep.graph.events import Span
from tgsweep.graph.hashing import keyed_hash
from tgsweep.models.base import Model
from tgsweep.models.configs import OwnLossConfig
from tgsweep.training.trainer import Trainer


class OwnLossTrainer(Trainer):
    """Takes a step for each timestamp, or for each batch of shuffled events."""

    def __init__(self, model: Model, config: OwnLossConfig, shard: Shard, seed: int) -> None:
        super().__init__(model, shard.index, seed, config.lr, config.weight_decay)
        self._config, self._span = config, shard.spans["train"]
        spans = [self._span]
        if config.batching != "shuffled events":
            spans = whole_timestamps(shard.host_time, self._span, 1)
            spans = spans[min(config.skipped_timestamps, len(spans) - 1) :]
        size = config.queries_per_step or self._span.size
        self._drawn = config.steps_per_epoch(self._span.size)
        if self._drawn:
            spans = [Span(0, self._drawn * size)]
        self.steps = [
            Step(Span(start, min(start + size, span.stop)), Span(0, 0))
            for span in spans
            for start in range(*span, size)
        ]

    def timing_step(self, step: Step) -> Callable[[], Stepper[None]]:
        self._model.train()
        return partial(self._run, [step], self._events())

    def _run_steps(self) -> Stepper[None]:
        steps = self.steps
        if self._config.batching == "shuffled timestamps":
            steps = [steps[place] for place in self._shuffled(len(steps)).tolist()]
        return self._run(steps, self._events())

    def _events(self) -> Tensor:
        if self._drawn:  # evenly in the square of the place, from a start that each epoch moves
            needed = self.steps[-1].score.stop
            start = (keyed_hash(self._epoch, self._seed) % 1024).double() / 1024
            return (((self._shuffled(needed) + start) / needed).sqrt() * self._span.stop).long()
        if self._config.batching == "shuffled events":
            return self._shuffled(self._span.stop)
        return torch.arange(self._span.stop, device=self._index.device)

    def _run(self, steps: list[Step], events: Tensor) -> Stepper[None]:
        config, epochs_done = self._config, int(self._epoch) - 1
        for done, step in enumerate(steps, max(0, epochs_done) * len(steps)):
            if self._drawn:
                self._optimizer.set_lr(config.lr * (1 - done / (config.epochs * len(self.steps))))
            self.step(events[step.score.rows])
            yield not WAIT

    def step(self, events: Tensor) -> None:
        rows = Rows(events, torch.ones_like(events, dtype=torch.bool), fixed_shapes=False)
        self._optimizer.zero_grad()
        for loss in self._model.loss(revealed(self._index, rows)):
            loss.backward()
            self._loss += loss.detach()
        torch.nn.utils.clip_grad_norm_(self._model.parameters(), self._config.clip)
        self._optimizer.step()

    def _shuffled(self, size: int) -> Tensor:
        places = torch.arange(size, device=self._index.device)
        return keyed_hash(self._epoch, self._seed, places).argsort()
