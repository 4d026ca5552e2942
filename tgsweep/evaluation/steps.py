"""A pass over a split: score some rows, then reveal the timestamps that are complete.

Training and evaluation both run as such passes. A pass is a generator that yields after every
step, so that one thread can keep several trials going on a GPU.
"""

from collections.abc import Callable, Generator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tgsweep.data.shards import Shard
from tgsweep.graph.events import Span
from tgsweep.graph.history import History
from tgsweep.graph.index import EventIndex
from tgsweep.graph.queries import Revealed

type Stepper[Result] = Generator[bool, None, Result]
# Yielded before reading a value from the device: other trials can run until it is ready.
WAIT = True


class Step(NamedTuple):
    """The rows that one step scores, and the events that it then reveals."""

    score: Span  # rows of the queries
    reveal: Span  # rows of the events; either may be empty


class Rows(NamedTuple):
    """The rows of a step, as indices on the device."""

    ids: Tensor  # [B]
    valid: Tensor  # [B]; False where the last row is repeated to fill a fixed shape
    fixed_shapes: bool


StepFunction = Callable[[Rows | None, Rows | None], None]
StepState = Callable[[], dict[str, list[Tensor]]]  # all that a step may change, in named parts
# Given its function at each run. Holding it would tie the pass and its owner in a cycle, and keep
# a finished trial's memory until the garbage collector came by.
Pass = Callable[[StepFunction, StepState], Stepper[None]]
MakePass = Callable[[list[Step], torch.device], Pass]


def eager_pass(steps: list[Step], device: torch.device) -> Pass:
    """A pass that runs each step as ordinary PyTorch code."""

    def run(function: StepFunction, _: StepState) -> Stepper[None]:
        for step in steps:
            run_exactly(function, step, device)
            yield not WAIT

    return run


def run_exactly(function: StepFunction, step: Step, device: torch.device) -> None:
    """Runs a step on its own rows, without padding."""
    function(*(exact_rows(span, device) if span.size else None for span in step))


def buffers_of(model: nn.Module) -> dict[str, list[Tensor]]:
    """A model's part of a `StepState`."""
    return {name: [buffer] for name, buffer in model.named_buffers()}


def exact_rows(span: Span, device: torch.device) -> Rows:
    index = torch.arange(*span, device=device)
    return Rows(index, torch.ones_like(index, dtype=torch.bool), fixed_shapes=False)


def windows(shard: Shard, span: Span, size: int) -> list[Span]:
    """Divides a span into the windows of events that a model observes together."""
    if shard.rules.cuts_timestamps:  # and so leaks
        return [Span(start, min(start + size, span.stop)) for start in range(*span, size)]
    return whole_timestamps(shard.host_time, span, 1 if shard.probe_training.every_step else size)


def whole_timestamps(time: np.ndarray, span: Span, size: int) -> list[Span]:
    """Stretches that close once they hold `size` rows.

    Where one starts depends on earlier rows alone, so it tells a query nothing.
    """
    bounds = [span.start]
    while bounds[-1] < span.stop:
        last = time[min(bounds[-1] + size, span.stop) - 1]
        bounds.append(min(int(time.searchsorted(last, "right")), span.stop))
    return [Span(*pair) for pair in pairwise(bounds)]


def divide(rows: Span, parts: int, then_reveal: Span) -> list[Step]:
    """Divides `rows` into near-equal steps, of which the last reveals `then_reveal`."""
    parts = max(1, min(parts, rows.size))
    bounds = [rows.start + rows.size * part // parts for part in range(parts + 1)]
    nothing = Span(0, 0)
    return [
        Step(Span(start, stop), then_reveal if stop == rows.stop else nothing)
        for start, stop in pairwise(bounds)
    ]


def revealed(index: EventIndex, rows: Rows) -> Revealed:
    columns = (index.src, index.rel, index.dst, index.time, index.edge_features)
    src, rel, dst, time, features = (column[rows.ids] for column in columns)
    past = History(index, time, rows.fixed_shapes)
    return Revealed(src, rel, dst, time, features, rows.valid, past)


def revealed_span(index: EventIndex, span: Span) -> Revealed:
    """A span of events as views, so that workers copy none of the dataset that they share."""
    columns = (index.src, index.rel, index.dst, index.time, index.edge_features)
    src, rel, dst, time, features = (column[span.rows] for column in columns)
    valid = torch.ones_like(time, dtype=torch.bool)
    return Revealed(src, rel, dst, time, features, valid, History(index, time))


def run_to_end[Result](work: Stepper[Result]) -> Result:
    """Runs a stepper on its own, and returns its result."""
    try:
        while True:
            next(work)
    except StopIteration as done:
        return done.value
