"""Estimates a trial's cost from a few timed steps."""

from collections.abc import Callable, Mapping
from functools import partial
from time import perf_counter, thread_time
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgsweep.data.shards import EvalSet, Shard
from tgsweep.evaluation.protocol import EvalProtocol
from tgsweep.evaluation.replay import Replay
from tgsweep.evaluation.steps import MakePass, Step, Stepper, eager_pass, revealed_span, run_to_end
from tgsweep.graph.events import Span
from tgsweep.models.base import Model
from tgsweep.models.configs import TrainedConfig
from tgsweep.probes.catalog import PROBES, ProbeTask
from tgsweep.probes.scorer import ProbeScorer
from tgsweep.training.capture import WARM_UP_STEPS
from tgsweep.training.loop import trainer_for
from tgsweep.trial.run import LATENCY_QUERIES, LATENCY_SECONDS, build_model
from tgsweep.trial.spec import EvalSetKey, Job

_SAMPLES = 3  # steps of a pass, spread over it since histories grow
_LONG = 0.1  # seconds, beyond which a part of a step may stand for the whole
_GROWTH = 4  # from one part to the next


class Cost(NamedTuple):
    """A trial's times in seconds, with the device to itself."""

    epoch: float  # with its validation
    rest: float  # of a training job: fitting, and any validation outside the epochs
    test: float


def measure_cost(
    job: Job,
    shard: Shard,
    eval_sets: Mapping[EvalSetKey, EvalSet],
    make_pass: MakePass = eager_pass,
) -> Cost:
    """Times the trial's training and this job's test, with untrained weights."""
    spec, device = job.spec, shard.index.device
    model, seen = build_model(spec, shard), shard.without_held_out()
    config = model.config
    captured = model.capturable and make_pass is not eager_pass
    of_pass = partial(
        _of_pass, warm_up=WARM_UP_STEPS + 1 if captured else int(device.type != "cpu")
    )

    def replay(protocol: EvalProtocol) -> Replay:
        eval_set = eval_sets[protocol.split, protocol.negatives]
        return Replay(model, shard, eval_set, protocol.history, make_pass=make_pass)

    def count_replay() -> Tensor:
        replays.append(validation)
        return torch.zeros(model.graph.relations, device=device)

    rest = _seconds(partial(model.fit, revealed_span(seen.index, seen.spans["train"])))
    validating, epoch = replay(spec.validation.protocol), 0.0
    validation = of_pass(validating.steps, validating.timing_step)
    replays = [validation]
    if isinstance(config, TrainedConfig):
        trainer = trainer_for(model, seen, 0, make_pass)
        epoch = of_pass(trainer.steps, trainer.timing_step)
        epoch += replays.pop() if config.stop_on == "validation" else 0
    else:
        model.tune(count_replay)

    test, protocols = 0.0, [each for each in job.protocols if isinstance(each, EvalProtocol)]
    # Filters differ only in what is counted, so they share one replay.
    replayed = {(each.split, each.history, each.negatives): each for each in protocols}
    for protocol in replayed.values():
        testing = replay(protocol)
        test += of_pass(testing.steps, testing.timing_step)
        if protocol.split == "test":
            single = testing.latencies(1, 0)[0]
            test += (
                np.clip(LATENCY_SECONDS / single, LATENCY_QUERIES // 10, LATENCY_QUERIES) * single
            )
    if isinstance(
        probe_task := job.protocols[0], ProbeTask
    ):  # one with negatives replays a similar split
        test = validation if probe_task.negatives else _of_probe(probe_task, model, shard)
    return Cost(epoch, rest + sum(replays), float(test))


def _of_pass(
    steps: list[Step], timing_step: Callable[[Step], Callable[[], Stepper[None]]], warm_up: int
) -> float:
    def of_first(rows: Span, size: int, reveal: Span | None = None) -> float:
        run = timing_step(Step(Span(rows.start, rows.start + size), reveal or Span(0, 0)))
        for _ in range(warm_up):
            run_to_end(run())
        return _seconds(lambda: run_to_end(run()))

    scored, total = [step.score for step in steps if step.score.size], 0.0
    of_first(scored[0], 1)  # builds what later steps look up
    # By rows, so that a large step is as likely to be timed as it is to matter.
    ends = np.cumsum([rows.size for rows in scored])
    places = ends.searchsorted((np.arange(_SAMPLES) + 0.5) * ends[-1] / _SAMPLES)
    for place, count in zip(*np.unique(places, return_counts=True), strict=True):
        rows = scored[place]
        per_row = _of_whole(rows.size, partial(of_first, rows)) / rows.size
        total += per_row * ends[-1] * count / _SAMPLES
    if windows := [step.reveal for step in steps if step.reveal.size]:
        alone = of_first(scored[-1], 1)
        total += max(0, of_first(scored[-1], 1, windows[len(windows) // 2]) - alone) * len(windows)
    return float(total)


def _of_probe(probe_task: ProbeTask, model: Model, shard: Shard) -> float:
    scorer = ProbeScorer(model, shard)
    grids, pairs = PROBES[probe_task.probe].questions(scorer)
    time, edges = int(scorer.time[-1]), scorer.edges[:, ::-1]

    def of_pairs(size: int) -> float:
        return _seconds(lambda: scorer.score(time, edges.take(range(size), 1, mode="wrap")))

    def of_grid(sources: int, destinations: int | None = None) -> float:
        return _seconds(lambda: sum(1 for _ in scorer.all_pairs(time, sources, destinations)))

    if not grids:
        return _of_whole(pairs, of_pairs)
    sources = model.graph.first_destination or model.graph.nodes
    if type(model).score_grid is Model.score_grid:  # where even one source may take minutes
        row = _of_whole(model.graph.destinations, partial(of_grid, 1))
        if row > _GROWTH * _LONG:
            return grids * sources * row
    return grids * _of_whole(sources, of_grid)


def _of_whole(rows: int, of_first: Callable[[int], float]) -> float:
    """Times ever more of the rows, until all are done or their number is clearly what counts."""
    size, seconds = 1, of_first(1)
    while size < rows:
        fewer, before = size, seconds
        seconds = of_first(size := min(rows, size * _GROWTH))
        if size < rows and seconds > max(_LONG, 2 * before):
            # A hiccup would be multiplied. Other rows, since a model may remember these.
            seconds = min(seconds, of_first(size + 1))
        if seconds > max(_LONG, 2 * before):
            return seconds + (rows - size) * (seconds - before) / (size - fewer)
    return seconds


def _seconds(action: Callable[[], object]) -> float:
    def now() -> float:
        if not torch.cuda.is_initialized():
            return thread_time()  # which other programs do not add to
        torch.cuda.synchronize()
        return perf_counter()

    started = now()
    action()
    return now() - started
