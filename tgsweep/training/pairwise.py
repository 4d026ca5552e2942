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
from tgsweep.graph.tensors import take
from tgsweep.models.base import Model
from tgsweep.models.configs import PairwiseConfig, Precision, StreamConfig
from tgsweep.training.precision import forward_pass, matrix_products
from tgsweep.training.trainer import Trainer

_DRAWN_AHEAD = 2**22  # candidates; an epoch with more draws them step by step, to save memory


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
        # A user's model may take raw times through a linear layer, which needs every bit.
        self._precision: Precision = (
            config.precision if isinstance(config, StreamConfig) else "float32"
        )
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
        fits = span.size * (1 + self._ratio) <= _DRAWN_AHEAD
        self._drawn = self._draw(torch.arange(span.size, device=index.device)) if fits else None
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
        if drawn := self._drawn:  # in place, so that a captured step sees them
            fresh = self._draw(torch.arange(len(drawn[0]), device=self._index.device))
            for table, values in zip(drawn, fresh, strict=True):
                table.copy_(values)
        return self._pass(self._step, self._state)

    def _draw(self, rows: Tensor) -> list[Tensor]:
        """Returns [B, 1 + ratio] triples, which of them are true, and which are not filler."""
        candidates = self._negatives.draw(rows, self._ratio, self._seed, self._epoch)
        column = torch.arange(candidates.triples.shape[1], device=rows.device)
        true = column == candidates.answer[:, None]
        return [candidates.triples, true, true | candidates.rival]

    def _state(self) -> dict[str, list[Tensor]]:
        return {
            "the loss": [self._loss],
            **buffers_of(self._model),
            **self._optimizer.tensors(),
        }

    def _step(self, batch: Rows | None, reveal: Rows | None) -> None:
        assert batch
        with matrix_products(self._precision):
            self._optimizer.zero_grad()
            self._backward(batch)
            with torch.no_grad():
                if reveal:  # before the update: messages come from the weights that scored
                    self._model.observe(revealed(self._index, reveal))
            self._optimizer.step()

    def _backward(self, batch: Rows) -> None:
        time = take(self._index.time, batch.ids)
        past = History(self._index, time + self._lookahead, batch.fixed_shapes)
        triples, true, real = (
            [take(each, batch.ids) for each in self._drawn]
            if self._drawn
            else self._draw(batch.ids)
        )
        weight, same_source = real & batch.valid[:, None], self._negatives.same_source
        target, weight = true.float(), weight / weight.sum()
        for block in chain.from_iterable(pair_blocks(self._model, triples.shape)):
            rows = block[0]
            with forward_pass(self._precision, time.device):
                logits = score_triples(
                    self._model, past.select(rows), time[rows], triples[block], same_source
                )
                loss = nn.functional.binary_cross_entropy_with_logits(
                    logits, target[block], weight[block], reduction="sum"
                )
            loss.backward()
            self._loss += loss.detach()
