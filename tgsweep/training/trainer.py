"""An epoch of optimiser steps."""

import math
from itertools import chain
from typing import Any

import torch
from torch import nn

from tgsweep.data.negatives import TrainingNegatives
from tgsweep.data.shards import Shard
from tgsweep.evaluation.scorers import pair_blocks, score_triples
from tgsweep.evaluation.steps import (
    WAIT,
    MakePass,
    Rows,
    Work,
    divide,
    eager_pass,
    revealed,
    windows,
)
from tgsweep.graph.events import Span
from tgsweep.graph.history import History
from tgsweep.models.base import Model
from tgsweep.models.configs import TrainedConfig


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
        sampler = (config.negatives == "historical", config.replace == "both", not shard.dyglib)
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
            for window in windows(shard, span, config.batch_size)
            for step in divide(
                window,
                round(window.size / config.batch_size),
                window if model.stateful else Span(0, 0),
            )
        ]
        self._pass = make_pass(self.steps, index.device)

    def epoch(self) -> Work[float]:
        """The mean loss of its steps."""
        self._model.train()
        self._model.reset()
        self._epoch += 1
        self._loss.zero_()
        yield from self._pass(self._step)
        yield WAIT
        loss = self._loss.item() / len(self.steps)
        if not math.isfinite(loss):
            raise FloatingPointError(f"training diverged: the loss is {loss}; try a lower lr")
        return loss

    def state_dict(self) -> dict[str, Any]:
        device = self._index.device
        return {
            "model": self._model.state_dict(),
            "optimizer": self._optimizer.state_dict(),
            "epoch": self._epoch,
            "random": torch.cuda.get_rng_state()
            if device.type == "cuda"
            else torch.get_rng_state(),
            "device": device.type,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        device = self._index.device
        self._model.load_state_dict(state["model"])
        groups = self._optimizer.state_dict()["param_groups"]  # which suit this device
        self._optimizer.load_state_dict({**state["optimizer"], "param_groups": groups})
        self._epoch.copy_(state["epoch"])
        if state["device"] != device.type:  # whose random state is of another kind
            torch.manual_seed(hash((self._seed, int(state["epoch"]))))
        elif device.type == "cuda":
            torch.cuda.set_rng_state(state["random"].cpu())
        else:
            torch.set_rng_state(state["random"])

    def _step(self, batch: Rows | None, reveal: Rows | None) -> None:
        assert batch
        time = self._index.time[batch.ids]
        candidates = self._negatives.draw(batch.ids, self._ratio, self._seed, self._epoch)
        past = History(self._index, time + self._lookahead, batch.fixed_shapes)
        triples = candidates.triples  # [B, 1 + ratio]
        true = torch.arange(triples.shape[1], device=time.device) == candidates.answer[:, None]
        weight = (true | candidates.rival) & batch.valid[:, None]
        target, weight = true.float(), weight / weight.sum()
        self._optimizer.zero_grad()
        for block in chain.from_iterable(pair_blocks(self._model, triples.shape)):
            rows = block[0]
            logits = score_triples(
                self._model, past.select(rows), time[rows], triples[block], candidates.same_source
            )
            loss = nn.functional.binary_cross_entropy_with_logits(
                logits, target[block], weight[block], reduction="sum"
            )
            loss.backward()
            self._loss += loss.detach()
        with torch.no_grad():
            if reveal:  # before the update: messages come from the weights that scored
                self._model.observe(revealed(self._index, reveal))
        self._optimizer.step()
