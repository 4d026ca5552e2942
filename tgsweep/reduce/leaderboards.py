"""Leaderboards, which both the report and the terminal show."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from tgsweep.evaluation.metrics import POOLED_METRICS
from tgsweep.evaluation.protocol import EvalProtocol
from tgsweep.evaluation.slices import STANDARD_SLICES
from tgsweep.protocols import PROTOCOLS
from tgsweep.reduce.blocks import FEWEST_TIMESTAMPS
from tgsweep.reduce.oracle import oracles
from tgsweep.reduce.significance import ALPHA
from tgsweep.reduce.tables import Tables
from tgsweep.store.contents import Contents

_KEY = ["dataset", "negatives", "history", "filter"]
_TEST = "model_a model_b difference ci_low ci_high p_adjusted too_few unit".split()


class Score(NamedTuple):
    """A metric's mean and standard deviation over runs."""

    mean: float
    sd: float  # NaN for a single run
    runs: int


class Interval(NamedTuple):
    """A 95% confidence interval."""

    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.low:.3f} to {self.high:.3f}" if math.isfinite(self.low) else "unknown"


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
    intervals: dict[str, Interval]  # of the first metric, by model
    units: dict[str, str]  # the noise that each interval counts
    counts: dict[str, int]  # queries in each standard slice that has any
    shares: dict[str, float]  # of the oracle's value, by model
    tests: dict[tuple[str, str], dict[str, Any]]  # of the first metric, under both orders of a pair
    filled: float  # the share of negatives that are random because their pool ran short
    without_rival: int  # queries, which are left out

    @property
    def protocol(self) -> str:
        sampler, _, options = self.negatives.partition("-")
        rivals = f"{self.negatives} negatives"
        if sampler == "all":
            rivals = "all nodes" + f" ({options})" * bool(options)
        return ", ".join([f"against {rivals}", *self.conditions])

    @property
    def competitors(self) -> list[str]:
        return [model for model in self.models if model not in self.references]

    def score(self, model: str) -> Score:
        return self.scores[self.metrics[0], "all", model]

    def against_leader(self, model: str) -> dict[str, Any] | None:
        return self.tests.get((next(iter(self.competitors), ""), model))

    def gap(self, model: str) -> Interval | None:
        """The interval of the leader's lead over a model."""
        if not (test := self.against_leader(model)):
            return None
        low, high = test["ci_low"], test["ci_high"]
        return Interval(low, high) if test["model_b"] == model else Interval(0 - high, 0 - low)

    def limits(self) -> Iterator[str]:
        """Yields a sentence for each limit on what the scores, tests and intervals show."""
        if self.without_rival:
            yield f"Queries without any rival are left out: {self.without_rival:,}."
        if any("run" in unit and self.score(model).runs == 1 for model, unit in self.units.items()):
            yield (
                "Too few runs: one seed cannot show the noise of training, so a seeded model's "
                "gaps are not tested, and its interval holds for that run only. Add seeds."
            )
        elif any(test["too_few"] for test in self.tests.values()):
            yield (
                f"Too few runs or queries, or too many models, for some p to reach {ALPHA}, "
                "whatever the difference."
            )
        if any("source block" in unit for unit in self.units.values()):
            yield (
                f"The test split has fewer than {FEWEST_TIMESTAMPS} timestamps, so tests and "
                "intervals are over groups of sources, and hold for those timestamps only."
            )

    def differ(self, first: str, second: str) -> bool:
        return (first, second) in self.tests and self.tests[first, second]["p_adjusted"] <= ALPHA


def boards(contents: Contents, tables: Tables, metric: str | None = None) -> Iterator[Leaderboard]:
    """Yields all leaderboards, under the first tie rule and average, by `metric` if present.

    A dataset's leaderboards are in the order of its protocols.
    """
    config, averaging = tables.evaluation, tables.evaluation.averaging[0]
    rules = {entry.name: config.ties_for(entry.official)[0] for entry in contents.manifest.datasets}

    def shown(table: pd.DataFrame) -> pd.DataFrame:
        chosen = (table["ties"] == table["dataset"].map(rules)) & (table["averaging"] == averaging)
        return table[chosen | table["metric"].isin(POOLED_METRICS)]

    results = tables.results
    results = shown(results[(results["split"] == "test") & results["slice"].isin(STANDARD_SLICES)])
    comparisons = shown(tables.comparisons[tables.comparisons["slice"] == "all"])
    comparisons = comparisons[[*_KEY, "metric", *_TEST]]
    tested = comparisons.groupby([*_KEY, "metric"], sort=False).indices
    bounds = shown(tables.intervals)[[*_KEY, "metric", "model", "ci_low", "ci_high", "unit"]]
    intervals = {row[:-3]: row[-3:] for row in bounds.itertuples(False, None)}
    groups = dict(list(results.groupby(_KEY, sort=False)))
    for key, protocol in _protocols(contents).items():
        if (rows := groups.get(key)) is None:
            continue
        dataset, negatives, history, applied = key
        versions = sum(entry.name == dataset for entry in contents.manifest.datasets)
        versions = max(versions, rows["data_seed"].nunique())
        sampled = (rows["metric"] == "auroc").any()
        metrics = ["mrr", "auroc" if sampled else "hits@10"]
        if sampled and protocol.headline == "auroc":
            metrics = ["auroc", "ap"]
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
        own = {model: intervals[*key, metrics[0], model] for model in order.index}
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
            intervals={model: Interval(low, high) for model, (low, high, _) in own.items()},
            units={model: unit for model, (*_, unit) in own.items()},
            counts={name: int(counts[name]) for name in STANDARD_SLICES if name in counts},
            shares=dict(overall["oracle_share"].mean().dropna()),
            tests={
                pair: {str(column): value for column, value in test.items()}
                for test in comparisons.iloc[tested.get((*key, metrics[0]), [])].to_dict("records")
                for pair in ((test["model_a"], test["model_b"]), (test["model_b"], test["model_a"]))
            },
            filled=float(rows["filled"].max()),
            without_rival=int(max(rows["without_rival"], default=0)),
        )


def unranked(contents: Contents, tables: Tables) -> Iterator[str]:
    """Yields a sentence for each dataset that was tested, but has no query to rank."""
    ranked = set(tables.results["dataset"][tables.results["split"] == "test"])
    tested = (runs[0].cell.dataset.name for each, runs in contents.tested() if each.split == "test")
    for name in dict.fromkeys(name for name in tested if name not in ranked):
        yield (
            f"{name} has no test results, since no test query has a rival: every candidate is true "
            "at its time."
        )


def _protocols(contents: Contents) -> dict[tuple[str, ...], EvalProtocol]:
    """Each dataset's protocols, in the config's order. A model may skip some of them."""
    keys: dict[str, dict[tuple[str, ...], EvalProtocol]] = {}
    for cell in sorted(contents.cells, key=lambda cell: -len(cell.protocols)):
        for each in cell.protocols:
            if isinstance(each, EvalProtocol):
                key = (cell.dataset.name, each.negatives.label, each.history, each.filter)
                keys.setdefault(cell.dataset.name, {})[key] = each
    datasets = dict.fromkeys(cell.dataset.name for cell in contents.cells)
    return {key: each for name in datasets for key, each in keys.get(name, {}).items()}
