"""Leaderboards, which both the report and the terminal show."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from tgsweep.evaluation.metrics import POOLED_METRICS
from tgsweep.evaluation.slices import STANDARD_SLICES
from tgsweep.protocols import PROTOCOLS
from tgsweep.reduce.oracle import oracles
from tgsweep.reduce.significance import ALPHA
from tgsweep.reduce.tables import Tables
from tgsweep.store.contents import Contents

_KEY = ["dataset", "negatives", "history", "filter"]


class Score(NamedTuple):
    """A metric's mean and standard deviation over runs."""

    mean: float
    sd: float  # NaN for a single run
    runs: int


@dataclass(frozen=True)
class Leaderboard:
    """The test results of one dataset under one protocol, ranked."""

    dataset: str
    negatives: str
    history: str
    filter: str
    conditions: list[str]  # the rest of the protocol, in words
    metrics: list[str]  # the first ranks the models
    models: list[str]  # the best first
    references: set[str]  # the oracles' labels; they are shown but do not compete
    left_out: list[str]  # for lack of results on some generation seeds
    scores: dict[tuple[str, str, str], Score]  # by metric, slice and model
    runs: dict[str, list[float]]  # each run's value of the first metric, by model
    counts: dict[str, int]  # queries in each standard slice that has any
    shares: dict[str, float]  # of the oracle's value, by model
    tests: dict[tuple[str, str], dict[str, Any]]  # of the first metric, under both orders of a pair
    filled: float  # the share of negatives that are random because their pool ran short

    @property
    def protocol(self) -> str:
        rivals = "all nodes" if self.negatives == "all" else f"{self.negatives} negatives"
        return ", ".join([f"against {rivals}", *self.conditions])

    @property
    def competitors(self) -> list[str]:
        return [model for model in self.models if model not in self.references]

    def score(self, model: str) -> Score:
        return self.scores[self.metrics[0], "all", model]

    def against_leader(self, model: str) -> dict[str, Any] | None:
        return self.tests.get((next(iter(self.competitors), ""), model))

    def differ(self, first: str, second: str) -> bool:
        return (first, second) in self.tests and self.tests[first, second]["p_adjusted"] <= ALPHA


def boards(contents: Contents, tables: Tables, metric: str | None = None) -> Iterator[Leaderboard]:
    """Yields all leaderboards, under the first tie rule and average, by `metric` if present."""
    config, averaging = tables.evaluation, tables.evaluation.averaging[0]
    rules = {entry.name: config.ties_for(entry.official)[0] for entry in contents.manifest.datasets}

    def shown(table: pd.DataFrame) -> pd.DataFrame:
        chosen = (table["ties"] == table["dataset"].map(rules)) & (table["averaging"] == averaging)
        return table[chosen | table["metric"].isin(POOLED_METRICS)]

    results = tables.results
    results = shown(results[(results["split"] == "test") & results["slice"].isin(STANDARD_SLICES)])
    comparisons = shown(tables.comparisons[tables.comparisons["slice"] == "all"])
    columns = [*_KEY, "metric", "model_a", "model_b", "p_adjusted", "too_few", "unit"]
    comparisons = comparisons[columns]
    tested = comparisons.groupby([*_KEY, "metric"], sort=False).indices
    for key, rows in results.groupby(_KEY, sort=False):
        dataset, negatives, history, applied = map(str, key)
        versions = sum(entry.name == dataset for entry in contents.manifest.datasets)
        versions = max(versions, rows["data_seed"].nunique())
        sampled = (rows["metric"] == "auroc").any()
        metrics = ["auroc", "ap"] if sampled else ["mrr", "hits@10"]
        if sampled and rows["rivals"].max() > 1:
            metrics = ["mrr", "auroc"]
        if metric and (rows["metric"] == metric).any():
            metrics = list(dict.fromkeys([metric, *metrics]))
        conditions = [f"{history} history", *([] if sampled else [f"{applied} filter"])]
        if metrics[0] not in POOLED_METRICS:
            conditions += [f"{rules[dataset]} ties", f"{averaging} average"]
        if departure := PROTOCOLS[rows["protocol"].iloc[0]].departure:
            conditions = [departure, "mean over batches"]
        conditions += [f"mean of {versions} generated datasets"] * (versions > 1)

        covered = rows.groupby("model")["data_seed"].transform("nunique").clip(lower=1)
        left_out, rows = rows["model"][covered < versions], rows[covered == versions]
        summary = rows.groupby(["metric", "slice", "model"])["value"].agg(["mean", "std", "size"])
        leading = rows[rows["metric"] == metrics[0]]
        overall = leading[leading["slice"] == "all"].groupby("model", sort=False)
        order = overall["value"].mean().sort_values(ascending=False, kind="stable")
        runs = overall["value"].agg(list)
        counts = leading.groupby("slice")["count"].min()
        yield Leaderboard(
            dataset,
            negatives,
            history,
            applied,
            conditions,
            metrics,
            models=list(order.index),
            references=oracles(contents),
            left_out=list(left_out.unique()),
            scores={cell: Score(*values) for cell, *values in summary.itertuples()},
            runs={model: runs[model] for model in order.index},
            counts={name: int(counts[name]) for name in STANDARD_SLICES if name in counts},
            shares=dict(overall["oracle_share"].mean().dropna()),
            tests={
                pair: {str(column): value for column, value in test.items()}
                for test in comparisons.iloc[tested.get((*key, metrics[0]), [])].to_dict("records")
                for pair in ((test["model_a"], test["model_b"]), (test["model_b"], test["model_a"]))
            },
            filled=float(rows["filled"].max()),
        )
