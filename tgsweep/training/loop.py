"""The one training loop."""

import copy
import math
import time
from typing import Any

import torch
from torch import nn

from tgsweep.data.negatives import TrainingNegatives
from tgsweep.data.shards import Shard, Task
from tgsweep.evaluation.metrics import measure
from tgsweep.evaluation.protocol import Validation
from tgsweep.evaluation.replay import Replay, observe_split
from tgsweep.evaluation.scorers import score_candidates
from tgsweep.evaluation.steps import (
    WAIT,
    MakePass,
    Rows,
    Work,
    divide,
    eager_pass,
    exact_rows,
    revealed,
    windows,
)
from tgsweep.graph.events import Span
from tgsweep.graph.history import History
from tgsweep.models.base import Model
from tgsweep.models.configs import TrainedConfig
from tgsweep.training.summary import Epoch, Training

State = dict[str, Any]


class Trainer:
    """Epochs of Adam on binary cross-entropy, in time order."""

    def __init__(
        self,
        model: Model,
        config: TrainedConfig,
        shard: Shard,
        seed: int,
        make_pass: MakePass = eager_pass,
    ) -> None:
        shard = shard.collapsed() if config.timeless else shard
        index, span = shard.index, shard.spans["train"]
        self._lookahead = int(config.timeless)  # ticks: the collapsed graph sees itself
        self._model, self._index, self._seed = model, index, seed
        self._ratio = config.negative_ratio
        sampler = (config.negatives == "historical", config.replace == "both")
        self._negatives = index.derived(
            ("training negatives", sampler), lambda: TrainingNegatives(index, span, *sampler)
        )
        self._optimizer = torch.optim.Adam(
            model.parameters(), config.lr, fused=True, capturable=index.device.type == "cuda"
        )
        # On the device and changed in place, so that a captured step sees them.
        self._epoch = torch.zeros((), dtype=torch.int64, device=index.device)
        self._loss = torch.zeros((), dtype=torch.float64, device=index.device)
        self.steps = [
            step
            for window in windows(shard.host_time, span, config.batch_size)
            for step in divide(
                window,
                round(window.size / config.batch_size),
                window if model.stateful else Span(0, 0),
            )
        ]
        self._pass = make_pass(self._step, self.steps, index.device)

    def epoch(self) -> Work[float]:
        """The mean loss of its steps."""
        self._model.train()
        self._model.reset()
        self._epoch += 1
        self._loss.zero_()
        yield from self._pass()
        yield WAIT
        loss = self._loss.item() / len(self.steps)
        if not math.isfinite(loss):
            raise FloatingPointError(f"training diverged: the loss is {loss}; try a lower lr")
        return loss

    def _step(self, batch: Rows | None, reveal: Rows | None) -> None:
        assert batch
        time = self._index.time[batch.ids]
        candidates = self._negatives.draw(batch.ids, self._ratio, self._seed, self._epoch)
        past = History(self._index, time + self._lookahead, batch.fixed_shapes)
        logits = score_candidates(self._model, past, time, candidates)  # [B, 1 + ratio]
        true = torch.arange(logits.shape[1], device=time.device) == candidates.answer[:, None]
        weight = ((true | candidates.rival) & batch.valid[:, None]).to(logits.dtype)
        loss = nn.functional.binary_cross_entropy_with_logits(
            logits, true.to(logits.dtype), weight / weight.sum(), reduction="sum"
        )
        self._optimizer.zero_grad()
        torch.autograd.backward(loss)
        with torch.no_grad():
            self._loss += loss
            if reveal:  # before the update: messages come from the weights that scored
                self._model.observe(revealed(self._index, reveal))
        self._optimizer.step()


def train(
    model: Model,
    shard: Shard,
    task: Task,
    validation: Validation,
    seed: int,
    make_pass: MakePass = eager_pass,
) -> Work[tuple[Training, State]]:
    """Keeps the best epoch's state as it was at the end of the training split."""
    config, span = model.config, shard.spans["train"]
    model.fit(revealed(shard.index, exact_rows(span, shard.index.device)))
    replay = Replay(model, shard, task, validation.history, make_pass=make_pass)

    def validate() -> Work[tuple[float, State]]:
        state = copy.deepcopy(model.state_dict())
        value = measure((yield from replay.run())["time-aware"], validation.metric)
        if value is None:
            raise ValueError("no validation query has a negative: every pair is true")
        return value, state

    if not isinstance(config, TrainedConfig):
        model.reset()
        yield from observe_split(model, shard, span)
        value, state = yield from validate()
        return Training(validation=value), state

    trainer = Trainer(model, config, shard, seed, make_pass)
    summary, best = Training(validation=-math.inf), {}
    for epoch in range(1, config.epochs + 1):
        started = time.perf_counter()
        loss = yield from trainer.epoch()
        summary.seconds += time.perf_counter() - started
        summary.steps += len(trainer.steps)
        value, state = yield from validate()
        summary.curve.append(Epoch(loss=loss, validation=value))
        if value > summary.validation + config.tolerance:
            summary.validation, summary.best_epoch, best = value, epoch, state
        elif epoch - summary.best_epoch >= config.patience:
            break
    return summary, best
