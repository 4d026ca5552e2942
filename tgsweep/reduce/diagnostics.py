"""The rows of trials.csv, costs.csv, calibration.csv and novelty.csv."""

import json
from collections.abc import Iterator
from typing import Literal

import numpy as np

from tgsweep.data.dataset import SPLITS, Dataset
from tgsweep.data.tables.times import format_time
from tgsweep.evaluation.calibration import Bin, calibrate
from tgsweep.evaluation.predictions import Predictions
from tgsweep.evaluation.protocol import HARD_NEGATIVES, EvalProtocol
from tgsweep.evaluation.slices import time_buckets
from tgsweep.reduce.results import RUN_COLUMNS, Row, describe_run, describe_trial
from tgsweep.store.contents import Trial
from tgsweep.store.schema import DatasetEntry
from tgsweep.trial.spec import GpuUsage

TRIAL_COLUMNS = [
    *"trial dataset data_seed model seed state selected validation best_epoch".split(),
    *"train_steps train_seconds seconds peak_memory_mb device params error node".split(),
    *GpuUsage.model_fields,
]
COST_COLUMNS = [
    *RUN_COLUMNS,
    *"queries_per_second latency_p50_ms latency_p99_ms peak_memory_mb device trial".split(),
]
CALIBRATION_COLUMNS = [*RUN_COLUMNS, "prior", "prevalence", "brier", *Bin._fields]
CALIBRATION_COLUMNS += ["refused", "trial"]
NOVELTY_COLUMNS = "dataset data_seed split time events pairs new_by_events new_by_pairs".split()


def trial_row(trial: Trial) -> Row:
    row = describe_trial(trial) | {"state": trial.state, "selected": trial.selected}
    row["params"] = json.dumps(trial.configuration.params)
    if record := trial.record:
        row["error"] = record.cause or None
        if record.training_usage:
            row |= record.training_usage.model_dump(exclude={"versions", "gpu"})
            row |= dict(record.training_usage.gpu or {})
        if training := record.training:
            row |= training.model_dump(include={"validation", "best_epoch"})
            row |= {"train_steps": training.steps, "train_seconds": training.seconds}
    return row


def cost_row(trial: Trial, protocol: EvalProtocol) -> Row:
    assert trial.record
    assert trial.record.evaluation_usage
    return {
        **trial.record.evaluation_usage.model_dump(),
        **trial.record.evaluations[protocol.key].model_dump(),
        **describe_run(trial, protocol),
    }


def calibration_rows(
    trial: Trial, protocol: EvalProtocol, predictions: Predictions, prevalence: float | None
) -> Iterator[Row]:
    assert trial.record
    run, evaluation = describe_run(trial, protocol), trial.record.evaluations[protocol.key]
    predictions = predictions.contested()
    true, false = (each.size for each in predictions.labelled_scores())
    if (scale := evaluation.scale) == "rank" or not false:
        return
    own = evaluation.prevalence
    priors = {"sampled": (own, true / (true + false)) if own else None}
    if prevalence is not None:
        # A heuristic has no training ratio of negatives, so its scores are taken at even odds.
        params = trial.record.spec.params
        ratio = float(params.get("negative_ratio") or 1)
        if protocol.negatives.sampler != "random" or params.get("negatives", "random") != "random":
            refused = HARD_NEGATIVES
        elif params.get("replace", protocol.negatives.replace) != protocol.negatives.replace:
            refused = "training and evaluation negatives replace different endpoints"
        else:
            refused, priors["deployed"] = "", (own or 1 / (1 + ratio), prevalence)
        if refused:
            yield {**run, "prior": "deployed", "prevalence": prevalence, "refused": refused}
    for name, prior in priors.items():
        calibration = calibrate(predictions, scale, prior)
        for each in calibration.bins:
            yield {**run, "prior": name, **calibration._asdict(), **each._asdict()}


def novelty_rows(
    entry: DatasetEntry, dataset: Dataset, buckets: int | Literal["timestamp"]
) -> Iterator[Row]:
    """Yields, per time bucket, the share of events and of distinct pairs that are new.

    A pair is new if no earlier timestamp holds it. A bucket adds up its timestamps' counts.
    """
    events = dataset.events
    pair = np.unique(events.src * entry.nodes + events.dst, return_inverse=True)[1]
    order = np.sort(pair * len(events) + np.arange(len(events))) % len(events)
    time, opens = events.time[order], np.diff(pair[order], prepend=-1) != 0
    new, distinct = np.empty((2, len(events)), bool)
    new[order] = time == time[opens][pair[order]]
    distinct[order] = opens | (np.diff(time, prepend=time[0]) != 0)
    for split in SPLITS:
        rows = dataset.span(split).rows
        starts = [bucket.start for bucket in time_buckets(events.time[rows], buckets)]
        counts = (np.ones_like(new), distinct, new, new & distinct)
        totals = [np.add.reduceat(count[rows], starts, dtype=np.int64) for count in counts]
        for start, size, pairs, new_events, new_pairs in zip(starts, *totals, strict=True):
            yield {
                "dataset": entry.name,
                "data_seed": entry.data_seed,
                "split": split,
                "time": format_time(events.time[rows][start], entry.ticks_per_unit),
                "events": size,
                "pairs": pairs,
                "new_by_events": new_events / size,
                "new_by_pairs": new_pairs / pairs,
            }
