"""The evaluator: replays a split in time order, scoring each query before its event is seen."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice, pairwise
from time import perf_counter

import numpy as np
import torch
from torch import Tensor

from tgsweep.data.shards import EvalSet, Shard
from tgsweep.evaluation.all_nodes import AllNodesScorer
from tgsweep.evaluation.predictions import Predictions
from tgsweep.evaluation.progress import ReplayProgress
from tgsweep.evaluation.protocol import Filter, HistoryMode
from tgsweep.evaluation.scorers import SampledScorer, Scorer
from tgsweep.evaluation.steps import (
    WAIT,
    MakePass,
    Rows,
    Step,
    Stepper,
    buffers_of,
    divide,
    eager_pass,
    exact_rows,
    revealed,
    revealed_span,
    whole_timestamps,
    windows,
)
from tgsweep.graph.events import Span
from tgsweep.graph.history import History
from tgsweep.graph.index import EventIndex
from tgsweep.models.base import VERSIONED_EVENTS, Model
from tgsweep.models.configs import TrainedConfig


class Replay:
    """The evaluation of one split, set up once and run after every epoch. The model must have
    observed all earlier splits, and under online history it observes this one too."""

    def __init__(
        self,
        model: Model,
        shard: Shard,
        eval_set: EvalSet,
        history: HistoryMode = "online",
        filters: Sequence[Filter] = ("time-aware",),
        make_pass: MakePass = eager_pass,
        progress: ReplayProgress | None = None,
    ) -> None:
        self._progress = progress or ReplayProgress()
        self._model, self._index, self._eval_set = model, shard.index, eval_set
        span, time = shard.spans[eval_set.split], shard.host_time
        frozen_at = int(time[span.start]) if history == "frozen" else None
        by_batch = shard.rules.batches_heuristics and not isinstance(model.config, TrainedConfig)

        def past_at(asked: Tensor, fixed_shapes: bool) -> History:
            until = asked if frozen_at is None else asked.clamp(max=frozen_at)
            return History(
                shard.index, until[:1].expand_as(until) if by_batch else until, fixed_shapes
            )

        self._scorer: Scorer
        if eval_set.candidates:
            self._scorer = SampledScorer(model, past_at, eval_set.facts, eval_set.candidates)
        else:
            self._scorer = AllNodesScorer(model, past_at, shard.index, eval_set.facts, filters)
        if not (eval_set.candidates and model.capturable):  # shapes depend on the data
            make_pass = eager_pass

        observes, reveals = model.stateful and history == "online", [span]
        if observes or shard.rules.cuts_timestamps:
            reveals = _evaluation_windows(model, shard, span)
        versioned = observes and _is_versioned(model, shard)
        self._versioned: list[tuple[Span, int]] = []  # each window, and the steps that score it
        if shard.rules.cuts_timestamps:
            bounds = [0, *(window.stop - span.start for window in reveals)]
        else:  # a query waits for every window that ends before its time, and for no other
            ends = [time[window.stop - 1] for window in reveals[:-1]]
            bounds = [0, *np.searchsorted(self._scorer.time, ends, "right"), len(self._scorer.time)]
        steps: list[Step] = []
        for (start, stop), window in zip(pairwise(bounds), reveals, strict=True):
            rows, revealing = Span(int(start), int(stop)), window if observes else Span(0, 0)
            most = self._scorer.rows_per_step
            if versioned:
                own = divide(rows, -(-rows.size // most), Span(0, 0)) if rows.size else []
                self._versioned.append((window, len(own)))
                steps += own
            elif model.whole_timestamps:
                parts = whole_timestamps(self._scorer.time, rows, most)
                steps += [*(Step(part, Span(0, 0)) for part in parts), Step(Span(0, 0), revealing)]
            else:
                steps += divide(rows, -(-rows.size // most), revealing)
        self.steps, self._make_pass = steps, make_pass
        self._pass = make_pass(steps, shard.index.device)

    def run(self) -> Stepper[dict[Filter, Predictions]]:
        self._model.eval()
        steps = self._pass(self._step, self._state)
        steps = self._progress.counted(steps, len(self.steps), self._eval_set.split)
        for window, count in self._versioned:
            _observe_versioned(self._model, self._index, window)
            yield from islice(steps, count)
        yield from steps
        if self._versioned:
            self._model.observe_versioned(None)
        yield WAIT
        queries, ranked = self._eval_set, self._scorer.ranked()
        about = (*vars(queries.facts).values(), queries.recurring_pair, queries.new_node)
        rest = (ranked.score, ranked.rival_scores, queries.never_seen)
        return {
            name: Predictions(*map(_host, (*about, *counts, *rest)))
            for name, counts in ranked.counts.items()
        }

    def timing_step(self, step: Step) -> Callable[[], Stepper[None]]:
        """A function that runs one step out of turn, so that it can be timed."""
        self._model.eval()
        return partial(self._make_pass([step], self._index.device), self._step, self._state)

    def latencies(self, count: int, budget: float) -> np.ndarray:
        """Seconds to answer one query on its own, for queries spread evenly over the split. After
        `budget` seconds, a tenth of them will do."""
        device, size = self._index.device, len(self._scorer.time)
        seconds: list[float] = []
        rows = np.linspace(0, size - 1, min(count, size), dtype=int)
        for row in np.concatenate([rows[start::10] for start in range(10)]):
            if sum(seconds) > budget and len(seconds) >= count // 10:
                break
            started = perf_counter()
            self._step(exact_rows(Span(row, row + 1), device), None)
            if device.type == "cuda":
                torch.cuda.current_stream().synchronize()
            seconds.append(perf_counter() - started)
        return np.array(seconds)

    def _state(self) -> dict[str, list[Tensor]]:
        assert isinstance(self._scorer, SampledScorer), "no other is captured"
        return {"the scores": [self._scorer.scores], **buffers_of(self._model)}

    @torch.no_grad()
    def _step(self, score: Rows | None, reveal: Rows | None) -> None:
        if score:
            self._scorer.score(score)
        if reveal:
            self._model.observe(revealed(self._index, reveal))


def observe_split(model: Model, shard: Shard, span: Span) -> Stepper[None]:
    """Brings a model's state to the end of a split, as an online replay would."""
    versioned = _is_versioned(model, shard)
    if model.stateful:
        model.eval()
        for window in _evaluation_windows(model, shard, span):
            if versioned:
                _observe_versioned(model, shard.index, window)
            else:
                with torch.no_grad():
                    model.observe(revealed(shard.index, exact_rows(window, shard.index.device)))
            yield not WAIT
    if versioned:
        model.observe_versioned(None)


def _is_versioned(model: Model, shard: Shard) -> bool:
    return model.versioned and not shard.rules.cuts_timestamps


def _evaluation_windows(model: Model, shard: Shard, span: Span) -> list[Span]:
    """Under the strict protocol a query finds every earlier timestamp in memory. So timestamps are
    observed one by one, unless the model keeps the versions of its state in between."""
    if _is_versioned(model, shard):
        return whole_timestamps(shard.host_time, span, VERSIONED_EVENTS)
    in_batches = shard.rules.cuts_timestamps or model.adapts
    return windows(shard, span, model.config.events_per_update if in_batches else 1)


@torch.no_grad()
def _observe_versioned(model: Model, index: EventIndex, window: Span) -> None:
    model.observe_versioned(revealed_span(index, window))


def _host(tensor: Tensor) -> np.ndarray:
    return tensor.to("cpu", copy=True).numpy()  # a copy, as the next run overwrites the original
