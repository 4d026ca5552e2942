"""Computes a sweep's tables from its stored predictions. Nothing is trained or scored here."""

import gc
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple

import pandas as pd

from tgsweep.evaluation.protocol import EvalProtocol, EvaluationConfig, Ties
from tgsweep.reduce import diagnostics, oracle, results, scorecard
from tgsweep.reduce.comparisons import (
    INTERVAL_COLUMNS,
    MODEL_COLUMNS,
    Line,
    compare_models,
    compare_variants,
    intervals,
)
from tgsweep.reduce.estimates import Estimates, Run, estimates_of, runs_of
from tgsweep.reduce.parallel import run_parallel
from tgsweep.reduce.results import Row
from tgsweep.reduce.significance import blocks_for
from tgsweep.store.contents import Contents, Trial
from tgsweep.store.folder import SweepFolder
from tgsweep.store.schema import TABLES

_NULLABLE_INTEGERS = ("data_seed", "seed", "best_epoch", "train_steps", "pairs", "size", "runs")
_NOVELTY_BUCKETS = 10
_SECONDS_PER_REPLAY = 0.003  # of a small split, at least
_NAME_COLUMNS = "dataset dataset_a dataset_b model model_a model_b error src rel dst".split()


@dataclass(frozen=True)
class Tables:
    """The results of a sweep. All but `intervals` are also CSV files in the sweep folder."""

    results: pd.DataFrame  # every metric of every selected run, by protocol and slice
    trials: pd.DataFrame  # each trial's parameters, state, validation value and training cost
    comparisons: pd.DataFrame  # significance tests between models on one dataset
    variants: pd.DataFrame  # significance tests of one model between variants of a dataset
    calibration: pd.DataFrame  # Brier scores and reliability bins on the test split
    costs: pd.DataFrame  # throughput, latency and memory on the test split
    novelty: pd.DataFrame  # the share of new pairs in each dataset over time
    scorecard: pd.DataFrame  # each model's verdict on each probe
    probes: pd.DataFrame  # the measurements behind the verdicts
    intervals: pd.DataFrame  # the 95% interval of each model's mean on the whole test split
    evaluation: EvaluationConfig  # the settings that the tables were computed under

    def files(self) -> dict[str, bytes]:
        return {f"{name}.csv": as_csv(getattr(self, name)) for name in TABLES}


def as_csv(table: pd.DataFrame) -> bytes:
    """Encodes a table as CSV, escaping names that a spreadsheet would run as formulas."""
    formula = re.compile(r"^(?![+-]\d+\.?\d*$)(?=[=+\-@\t\r])")  # a plain number is safe
    escaped = {}
    for column in table.columns.intersection(_NAME_COLUMNS):
        names = table[column].dropna().unique()
        escaped[column] = table[column].map({name: formula.sub("'", name) for name in names})
    return table.assign(**escaped).to_csv(index=False).encode()


@contextmanager
def _without_gc() -> Iterator[None]:
    """Pauses garbage collection, which takes a sixth of a large reduction; rows hold no cycles."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


@_without_gc()
def reduce(contents: Contents, ties: Ties | None = None) -> Tables:
    """Computes all tables. A rule given as `ties` goes before the config's tie rules."""
    folder, manifest = contents.folder, contents.manifest
    config = manifest.evaluation
    if ties:
        usual = (rule for entry in manifest.datasets for rule in config.ties_for(entry.official))
        config = config.model_copy(update={"ties": tuple(dict.fromkeys([ties, *usual]))})
    references = oracle.oracles(contents)
    blocks = blocks_for(len(set(contents.models) - references))
    reduce_dataset = partial(_reduce_dataset, folder, config, references, blocks)
    tested: dict[str, list[tuple[Trial, EvalProtocol]]] = defaultdict(list)
    for protocol, runs in contents.tested():
        tested[runs[0].cell.dataset.name] += [(run, protocol) for run in runs]
    parts = run_parallel(
        [partial(reduce_dataset, own) for own in tested.values()],
        _SECONDS_PER_REPLAY * sum(map(len, tested.values())),
    )
    measured = [row for part in parts for row in part.results]
    comparisons = [line for part in parts for line in part.comparisons]
    estimates = {group: own for part in parts for group, own in part.estimates.items()}
    calibration = [row for part in parts for row in part.calibration]
    buckets, novelty = config.by_time or _NOVELTY_BUCKETS, list[Row]()
    for entry in manifest.datasets:
        novelty += diagnostics.novelty_rows(entry, folder.dataset(entry.checksum), buckets)
    table = _table(measured, results.COLUMNS)
    measurements, finished = scorecard.measurement_rows(contents)
    verdicts = scorecard.scorecard_rows(measurements, finished, manifest.config["protocol"])
    return Tables(
        results=table.assign(oracle_share=oracle.oracle_shares(table, contents)),
        trials=_table(list(map(diagnostics.trial_row, contents.trials)), diagnostics.TRIAL_COLUMNS),
        comparisons=pd.DataFrame(comparisons, columns=MODEL_COLUMNS),
        variants=compare_variants(estimates, manifest.variants),
        calibration=_table(calibration, diagnostics.CALIBRATION_COLUMNS),
        costs=_table([row for part in parts for row in part.costs], diagnostics.COST_COLUMNS),
        novelty=_table(novelty, diagnostics.NOVELTY_COLUMNS),
        scorecard=_table(list(verdicts), scorecard.COLUMNS),
        probes=_table(measurements, scorecard.MEASUREMENT_COLUMNS),
        intervals=pd.DataFrame(intervals(estimates), columns=INTERVAL_COLUMNS),
        evaluation=config,
    )


class _Part(NamedTuple):
    results: list[Row]
    calibration: list[Row]
    costs: list[Row]
    comparisons: list[Line]
    estimates: Estimates


def _reduce_dataset(
    folder: SweepFolder,
    config: EvaluationConfig,
    references: Collection[str],
    blocks: int,
    tested: list[tuple[Trial, EvalProtocol]],
) -> _Part:
    part, truth = _Part([], [], [], [], {}), lru_cache(maxsize=1)(folder.truth)
    runs: list[Run] = []
    with _without_gc():
        for run, protocol in tested:
            found, known = folder.predictions(run.id, protocol), truth(run.cell.dataset.checksum)
            rows = list(results.result_rows(run, protocol, found, config, known))
            part.results.extend(rows)
            if protocol.split == "test":
                runs += runs_of(rows, found, blocks)
                part.costs.append(diagnostics.cost_row(run, protocol))
                bins = diagnostics.calibration_rows(run, protocol, found, config.prevalence)
                part.calibration.extend(bins)
        estimates = estimates_of(runs)
        return part._replace(comparisons=compare_models(estimates, references), estimates=estimates)


def _table(rows: list[Row], columns: list[str]) -> pd.DataFrame:
    table = pd.DataFrame(rows, columns=columns)
    return table.astype({column: "Int64" for column in _NULLABLE_INTEGERS if column in table})
