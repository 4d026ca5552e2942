"""Runs one job: a training, a test or a probe."""

import copy
import io
from collections.abc import Mapping
from itertools import groupby
from time import perf_counter

import numpy as np
import torch

from tgsweep.data.shards import EvalSet, Shard
from tgsweep.evaluation.progress import ReplayProgress
from tgsweep.evaluation.protocol import EvalProtocol
from tgsweep.evaluation.replay import Replay, observe_split
from tgsweep.evaluation.steps import MakePass, Stepper, eager_pass
from tgsweep.models.base import Model
from tgsweep.models.catalog import ORACLE
from tgsweep.models.plugins.registry import entry_of, register
from tgsweep.probes.catalog import PROBES, Measurements, ProbeTask
from tgsweep.probes.scorer import ProbeScorer
from tgsweep.training.loop import train
from tgsweep.trial.spec import EvalSetKey, Evaluation, Job, Outcome, TrialSpec

LATENCY_QUERIES, LATENCY_SECONDS = 100, 2.0


def build_model(spec: TrialSpec, shard: Shard) -> Model:
    """Builds a trial's model on the CPU and moves it, so a seed gives the same weights anywhere."""
    entry = entry_of(spec.model)
    torch.manual_seed(spec.seed or 0)
    config = entry.config.model_validate(spec.params)
    secrets = [shard.truth] if spec.model == ORACLE else []
    return entry.load()(config, shard.index.graph, *secrets).to(shard.index.device)


def run_job(
    job: Job,
    shard: Shard,
    eval_sets: Mapping[EvalSetKey, EvalSet],
    make_pass: MakePass = eager_pass,
    progress: ReplayProgress | None = None,
) -> Stepper[Outcome]:
    spec, device = job.spec, shard.index.device
    if job.code:
        register(job.code)
    model = build_model(spec, shard)
    state = None
    if job.checkpoint is not None:
        state = torch.load(io.BytesIO(job.checkpoint), device, weights_only=True)
    if job.protocols:
        assert state is not None
        model.load_state_dict(state)
        if isinstance(
            probe_task := job.protocols[0], ProbeTask
        ):  # a probe's cell asks for nothing else
            scorer = ProbeScorer(model, shard, *eval_sets.values())
            return Outcome(
                probe_tasks=[
                    (probe_task, Measurements.of(list(PROBES[probe_task.probe].measure(scorer))))
                ]
            )
        protocols = tuple(each for each in job.protocols if isinstance(each, EvalProtocol))
        return (
            yield from _evaluate(
                model, shard, eval_sets, protocols, job.latencies, make_pass, progress
            )
        )
    eval_set, seed = eval_sets[job.eval_sets[0]], spec.seed or 0
    training, state = yield from train(
        model,
        shard,
        eval_set,
        spec.validation,
        seed,
        make_pass,
        state,
        job.seconds,
        job.epochs,
        progress,
    )
    checkpoint = io.BytesIO()
    torch.save(state, checkpoint)
    return Outcome(training, checkpoint.getvalue())


def _evaluate(
    model: Model,
    shard: Shard,
    eval_sets: Mapping[EvalSetKey, EvalSet],
    protocols: tuple[EvalProtocol, ...],
    timed: bool,
    make_pass: MakePass,
    progress: ReplayProgress | None,
) -> Stepper[Outcome]:
    outcome = Outcome()
    for split in ("val", "test"):
        start = copy.deepcopy(model.state_dict())
        wanted = (protocol for protocol in protocols if protocol.split == split)
        # Filters differ only in what is counted, so they share one replay.
        for (history, negatives), group in groupby(wanted, lambda p: (p.history, p.negatives)):
            by_filter, eval_set = {each.filter: each for each in group}, eval_sets[split, negatives]
            started = perf_counter()
            replay = Replay(model, shard, eval_set, history, list(by_filter), make_pass, progress)
            predictions = yield from replay.run()
            throughput = len(eval_set.facts) / (perf_counter() - started)
            p50 = p99 = None
            if timed and split == "test":
                latencies = replay.latencies(LATENCY_QUERIES, LATENCY_SECONDS)
                p50, p99 = np.percentile(latencies, [50, 99]) * 1000
            for name, protocol in by_filter.items():
                evaluation = Evaluation(
                    protocol=protocol,
                    negatives_checksum=eval_set.checksum,
                    filled=eval_set.filled,
                    scale=model.scale,
                    prevalence=model.prevalence,
                    queries_per_second=throughput,
                    latency_p50_ms=p50,
                    latency_p99_ms=p99,
                )
                outcome.evaluations.append((evaluation, predictions[name]))
            model.load_state_dict(start)
        if split == "val":
            yield from observe_split(model, shard, shard.spans[split])
    return outcome
