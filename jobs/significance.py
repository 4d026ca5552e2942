"""Simulates the reducer's permutation test: its false positives, coverage and power.

Two models of equal merit score the same queries, and differ only by noise. Their predictions go
through the same functions as a sweep's. Then the first gets a lead of four standard errors.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tgsweep.evaluation.metrics import measure
from tgsweep.evaluation.predictions import Predictions
from tgsweep.evaluation.protocol import Averaging, Metric
from tgsweep.reduce.comparisons import MODEL_COLUMNS, compare_models
from tgsweep.reduce.estimates import ComparisonKey, Run, estimates_of, runs_of
from tgsweep.reduce.significance import ALPHA, blocks_for

_NODES, _RIVALS, _SKILL = 200, 4, 1.0


@dataclass(frozen=True)
class Scenario:
    """Sources of noise, each as the s.d. that it adds to a model's score of the true answer."""

    seed: float = 0.0  # one value for a whole run
    block: float = 0.0  # one for each stretch of time, shared by the model's runs
    burst: float = 0.0  # one for each burst of events from one source
    pair: float = 0.0  # one for each pair of nodes
    dataset: float = 0.0  # one for each generated dataset
    stretches: int = 12
    correlation: float = 0.0  # of neighbouring stretches
    seeds: tuple[int, int] = (5, 5)  # 0 for a heuristic
    datasets: int = 1
    queries: int = 1200
    per_timestamp: int = 1  # queries
    metric: Metric = "mrr"
    averaging: Averaging = "event"


_BOTH: dict[str, Any] = {"seed": 0.2, "block": 0.3}
SCENARIOS = {
    "seeds": Scenario(seed=0.3),
    "seeds, against a heuristic": Scenario(seed=0.3, seeds=(5, 0)),
    "two seeds": Scenario(seed=0.3, seeds=(2, 2)),
    "blocks": Scenario(block=0.5),
    "blocks, two heuristics": Scenario(block=0.5, seeds=(0, 0)),
    "8 stretches": Scenario(block=0.5, stretches=8, seeds=(0, 0)),
    "30 stretches": Scenario(block=0.5, stretches=30, seeds=(0, 0)),
    "neighbours correlated at 0.3": Scenario(block=0.5, correlation=0.3, seeds=(0, 0)),
    "neighbours correlated at 0.5": Scenario(block=0.5, correlation=0.5, seeds=(0, 0)),
    "6 timestamps": Scenario(block=0.5, stretches=6, per_timestamp=200, seeds=(0, 0)),
    "both": Scenario(**_BOTH),
    "both, against a heuristic": Scenario(**_BOTH, seeds=(5, 0)),
    "both, AUROC": Scenario(**_BOTH, seeds=(5, 0), metric="auroc"),
    "both, AP": Scenario(**_BOTH, seeds=(5, 0), metric="ap"),
    "both, AP over batches": Scenario(**_BOTH, seeds=(5, 0), metric="ap", averaging="batch"),
    "bursts": Scenario(burst=1.0, seeds=(0, 0)),
    "bursts and seeds": Scenario(burst=1.0, seed=0.2, seeds=(5, 0)),
    "bursts, source average": Scenario(burst=1.0, seeds=(0, 0), averaging="source"),
    "pairs": Scenario(pair=1.0, seed=0.01),
    "3 generated datasets": Scenario(**_BOTH, dataset=0.3, datasets=3, seeds=(3, 0)),
}


class Queries(NamedTuple):
    """A test split."""

    src: np.ndarray
    dst: np.ndarray
    time: np.ndarray
    burst: np.ndarray  # the number of each query's burst


class Rates(NamedTuple):
    """Shares of the simulated comparisons."""

    false_positives: float
    coverage: float  # of the true difference, with the lead
    power: float


def bursty_queries(scenario: Scenario, random: np.random.Generator) -> Queries:
    """Bursts have heavy-tailed sizes, of up to a tenth of the split."""
    count = scenario.queries
    sizes = random.zipf(2.0, count).clip(max=count // 10)
    burst = np.repeat(np.arange(count), sizes)[:count]
    src, dst = random.integers(_NODES, size=(2, count))
    return Queries(src[burst], dst, np.arange(count) // scenario.per_timestamp, burst)


def real_queries(path: Path) -> Queries:
    """The last 15% of a file of `src dst seconds`. An hour's silence ends a source's burst."""
    events = pd.read_csv(path, sep=" ", names=["src", "dst", "time"]).sort_values("time")
    events = events.iloc[int(0.85 * len(events)) :]
    opens = ~(events.groupby("src")["time"].diff() <= 3600)
    burst = pd.Series(np.arange(len(events)), events.index).where(opens).groupby(events["src"])
    src, dst, time = events.to_numpy().T
    return Queries(src, dst, time, burst.ffill().to_numpy(int))


def _noise(scenario: Scenario, queries: Queries, random: np.random.Generator) -> np.ndarray:
    """What all the runs of one model add to each answer's score."""
    count, kept = len(queries.time), scenario.correlation
    level = random.normal(size=scenario.stretches)
    for place in range(1, len(level)):
        level[place] = kept * level[place - 1] + (1 - kept**2) ** 0.5 * level[place]
    noise = scenario.block * level[np.arange(count) * len(level) // count]
    noise += scenario.burst * random.normal(size=count)[queries.burst]
    if scenario.pair:
        pair = np.unique(queries.src << 32 | queries.dst, return_inverse=True)[1]
        noise += scenario.pair * random.normal(size=count)[pair]
    total: np.ndarray = noise + scenario.dataset * random.normal() + random.normal(size=count)
    return total


def predictions_of(queries: Queries, score: np.ndarray, rivals: np.ndarray) -> Predictions:
    """Predictions in which every pair is recurring."""
    zeros = np.zeros(len(score), int)
    return Predictions(
        src=queries.src,
        rel=zeros,
        dst=queries.dst,
        time=queries.time,
        recurring_pair=zeros == 0,
        new_node=zeros != 0,
        above=(rivals > score[:, None]).sum(1),
        tied=(rivals == score[:, None]).sum(1),
        rivals=(~np.isnan(rivals)).sum(1),
        score=score,
        rival_scores=rivals,
    )


def simulated_runs(
    scenario: Scenario,
    leads: dict[str, float],
    random: np.random.Generator,
    given: Queries | None = None,
) -> Iterator[Run]:
    """Yields the runs of some models. The first has the first number of seeds."""
    metric, averaging = scenario.metric, scenario.averaging
    key = ComparisonKey("strict", "online", "random", "raw", "expected", averaging, "all", metric)
    about = {**key._asdict(), "dataset": "simulated", "negatives_checksum": ""}
    for data_seed in range(scenario.datasets):
        queries = given or bursty_queries(scenario, random)
        rivals = random.normal(size=(len(queries.time), _RIVALS))
        about |= {"data_seed": data_seed, "data_checksum": str(data_seed)}
        for place, (model, lead) in enumerate(leads.items()):
            score = _SKILL + lead + _noise(scenario, queries, random)
            seeds: list[int | None] = [*range(scenario.seeds[min(place, 1)])]
            for seed in seeds or [None]:
                luck = scenario.seed * random.normal() * bool(seeds)
                found = predictions_of(queries, score + luck, rivals)
                value = measure(found, metric, "expected", averaging)
                row = about | {"model": model, "seed": seed, "value": value}
                yield from runs_of([row], found, blocks_for(len(leads)))


def comparisons(
    scenario: Scenario, lead: float, repeats: int, given: Queries | None = None
) -> pd.DataFrame:
    """The rows of comparisons.csv for many independent studies of two models."""
    random, lines = np.random.default_rng(int(lead > 0)), []
    for _ in range(repeats):
        runs = simulated_runs(scenario, {"a": lead, "b": 0.0}, random, given)
        lines += compare_models(estimates_of(runs))
    return pd.DataFrame(lines, columns=MODEL_COLUMNS)


def rates(scenario: Scenario, repeats: int, given: Queries | None = None) -> Rates:
    equal = comparisons(scenario, 0.0, repeats, given)
    # Scores are not the metric's scale, so the lead is set by the slope between the two.
    pilot = comparisons(scenario, 0.5, max(20, repeats // 10), given)["difference"].mean()
    lead = 0.5 * 4 * equal["difference"].std() / pilot
    apart = comparisons(scenario, lead, repeats, given)
    truth = apart["difference"].mean()
    covered = (apart["ci_low"] <= truth) & (truth <= apart["ci_high"])
    found = (apart["p"] <= ALPHA) & (apart["difference"] > 0)
    return Rates(float((equal["p"] <= ALPHA).mean()), float(covered.mean()), float(found.mean()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=2000)
    parser.add_argument("--uci", type=Path, help="CollegeMsg.txt, to use its queries and bursts")
    options = parser.parse_args()
    given = options.uci and real_queries(options.uci)
    print(f"{'noise':32}false positives  coverage  power")
    for name, scenario in SCENARIOS.items():
        if not given or scenario.burst or scenario.pair:
            wrong, coverage, power = rates(scenario, options.repeats, given)
            print(f"{name:32}{wrong:15.1%}{coverage:10.1%}{power:7.0%}", flush=True)


if __name__ == "__main__":
    main()
