"""The rows of results.csv: every metric of every selected run, with its protocol."""

from collections.abc import Iterator
from itertools import chain, product
from typing import Any

from tgsweep.evaluation import slices
from tgsweep.evaluation.metrics import POOLED_METRICS, RANK_METRICS, measure
from tgsweep.evaluation.predictions import Predictions
from tgsweep.evaluation.protocol import Averaging, EvalProtocol, EvaluationConfig, Metric, Ties
from tgsweep.graph.truth import Truth
from tgsweep.protocols import PROTOCOLS
from tgsweep.store.contents import Trial

_MOST_TIMESTAMPS, _TIME_BUCKETS = 1000, 100  # for generated data, unless `by_time` is set
Row = dict[str, Any]
RUN_COLUMNS = "dataset data_seed model seed protocol split history negatives filter".split()
COLUMNS = [
    *RUN_COLUMNS,
    *"ties averaging slice metric value count thin rivals filled".split(),
    *"trial data_checksum negatives_checksum without_rival".split(),
]


def describe_trial(trial: Trial) -> Row:
    dataset = {"dataset": trial.cell.dataset.name, "data_seed": trial.cell.dataset.data_seed}
    return {"trial": trial.id, **dataset, "model": trial.cell.model, "seed": trial.seed}


def describe_run(trial: Trial, protocol: EvalProtocol) -> Row:
    assert trial.record
    evaluation = trial.record.evaluations[protocol.key]
    return {
        **describe_trial(trial),
        "protocol": trial.record.spec.protocol,
        "split": protocol.split,
        "history": protocol.history,
        "negatives": protocol.negatives.label,
        "filter": protocol.filter,
        "filled": evaluation.filled,
        "data_checksum": trial.record.spec.data,
        "negatives_checksum": evaluation.negatives_checksum,
    }


def result_rows(
    trial: Trial,
    protocol: EvalProtocol,
    predictions: Predictions,
    config: EvaluationConfig,
    truth: Truth | None,
) -> Iterator[Row]:
    run, dataset = describe_run(trial, protocol), trial.cell.dataset
    run["without_rival"] = int((predictions.rivals == 0).sum())  # of the split, and left out
    if not len(predictions := predictions.contested()):
        return
    by_time = config.by_time
    if truth and not by_time:
        by_time = "timestamp" if len(truth.signal) <= _MOST_TIMESTAMPS else _TIME_BUCKETS
    parts = chain(
        slices.standard_slices(predictions),
        slices.signal_slices(predictions, truth.signal) if truth else (),
        slices.time_slices(predictions, by_time, dataset.ticks_per_unit) if by_time else (),
        slices.relation_slices(predictions, dataset.relations) if config.by_relation else (),
    )
    pooling: Averaging = PROTOCOLS[run["protocol"]].pooling
    measures: list[tuple[Ties, Averaging, Metric]] = [
        *product(config.ties_for(dataset.official), config.averaging, RANK_METRICS),
        # These pool all pairs, and have one way of treating ties.
        *(("expected", pooling, metric) for metric in POOLED_METRICS if predictions.sampled),
    ]
    for name, part in parts:
        about = {"count": len(part), "thin": len(part) < slices.THIN, "rivals": part.rivals.mean()}
        for ties, averaging, metric in measures:
            if (value := measure(part, metric, ties, averaging)) is not None:
                measured = {"ties": ties, "averaging": averaging, "metric": metric, "value": value}
                yield {**run, "slice": name, **measured, **about}
