"""Training against sampled negatives."""

from collections.abc import Callable
from functools import partial
from itertools import chain

import torch
from torch import Tensor, nn

from tgsweep.data.negatives.probe_variants import PROBE_SAMPLERS
from tgsweep.data.negatives.sampling import TrainingNegatives
from tgsweep.data.shards import Shard
from tgsweep.evaluation.scorers import pair_blocks, score_triples
from tgsweep.evaluation.steps import (
    MakePass,
    Rows,
    Step,
    Stepper,
    buffers_of,
    divide,
    eager_pass,
    revealed,
    windows,
)
from tgsweep.graph.events import Span
from tgsweep.graph.history import History
from tgsweep.models.base import Model
from tgsweep.models.configs import PairwiseConfig
from tgsweep.training.trainer import Trainer


class PairwiseTrainer(Trainer):
    """Minimises binary cross-entropy, on batches of events in time order."""

    def __init__(
        self,
        model: Model,
        config: PairwiseConfig,
        shard: Shard,
        seed: int,
        make_pass: MakePass = eager_pass,
    ) -> None:
        shard = shard.collapsed() if config.timeless else shard
        index, span = shard.index, shard.spans["train"]
        super().__init__(model, index, seed, config.lr)
        self._lookahead = int(config.timeless)  # ticks: the collapsed graph sees itself
        self._ratio = config.negative_ratio
        checked = shard.rules.checks_negatives
        sampler = (config.negatives == "historical", config.replace == "both", checked)
        probe_training = PROBE_SAMPLERS.get(shard.probe_training.negatives)
        self._negatives = index.derived(
            ("training negatives", sampler),
            lambda: (
                probe_training(index, span)
                if probe_training
                else TrainingNegatives(index, span, *sampler)
            ),
        )
        self.steps = [
            step
            for window in windows(shard, span, config.batch_size)
            for step in divide(
                window,
                round(window.size / config.batch_size),
                window if model.stateful else Span(0, 0),
            )
        ]
        self._make_pass = make_pass if model.capturable else eager_pass
        self._pass = self._make_pass(self.steps, index.device)

    def timing_step(self, step: Step) -> Callable[[], Stepper[None]]:
        self._model.train()
        return partial(self._make_pass([step], self._index.device), self._step, self._state)

    def _run_steps(self) -> Stepper[None]:
        return self._pass(self._step, self._state)

    def _state(self) -> dict[str, list[Tensor]]:
        return {
            "the loss": [self._loss],
            **buffers_of(self._model),
            **self._optimizer.tensors(),
        }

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
