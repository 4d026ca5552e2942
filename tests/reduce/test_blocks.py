"""Blocks of time, and their influence on each metric."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

import tgsweep
from jobs.significance import Queries, predictions_of
from tgsweep.evaluation.metrics import measure
from tgsweep.reduce.blocks import Blocks
from tgsweep.reduce.estimates import ComparisonKey
from tgsweep.reduce.tables import reduce


def predictions(time):
    """Scores with many ties, and some short rows."""
    random = np.random.default_rng(0)
    src, rivals = random.zipf(1.5, len(time)) % 50, random.normal(size=(len(time), 3)).round(1)
    rivals[::7, 2] = np.nan
    score = random.normal(1, 1, len(time)).round(1)
    return predictions_of(Queries(src, src, np.asarray(time), src), score, rivals)


def weighted(found, weights, metric, averaging):
    """A metric in which each query has a weight."""
    if metric == "mrr":
        sizes = np.bincount(found.src)[found.src] if averaging == "source" else 1
        return np.average(1 / (1 + found.above), weights=weights / sizes)
    if averaging == "batch":
        batches = [slice(start, start + 200) for start in range(0, len(found), 200)]
        values = [weighted(found.select(rows), weights[rows], metric, "event") for rows in batches]
        return np.average(values, weights=[weights[rows].mean() for rows in batches])
    scores = np.column_stack([found.score, found.rival_scores])
    query, column = np.nonzero(~np.isnan(scores))
    pooled = roc_auc_score if metric == "auroc" else average_precision_score
    return pooled(column == 0, scores[query, column], sample_weight=weights[query])


@pytest.mark.parametrize(
    ("metric", "averaging"),
    [("mrr", "event"), ("mrr", "source"), ("auroc", "event"), ("ap", "event"), ("ap", "batch")],
)
def test_a_deviation_is_the_metric_s_derivative_by_the_block_s_weight(metric, averaging):
    found = predictions(np.arange(450) // 2)
    blocks = Blocks(found, 12)

    weights, deviations = blocks.influence(metric, "optimistic", averaging)

    value = measure(found, metric, "optimistic", averaging)
    nudged = [weighted(found, 1 + 1e-6 * (blocks.block == b), metric, averaging) for b in range(12)]
    assert deviations == pytest.approx((np.array(nudged) - value) / 1e-6, abs=1e-7)
    assert (weights.sum(), deviations.sum()) == pytest.approx((1, 0))


@pytest.mark.parametrize("sizes", [[1] * 120, [500] + [1] * 11, [1] * 20 + [500], [3, 90] * 9])
def test_there_are_always_enough_blocks_and_they_keep_timestamps_whole(sizes):
    time = np.repeat(np.arange(len(sizes)), sizes)

    block = Blocks(predictions(time), 12).block

    assert np.unique(block).tolist() == list(range(12))
    assert (np.diff(block) >= 0).all()
    assert not np.diff(block)[np.diff(time) == 0].any()


def test_a_few_timestamps_are_divided_between_sources():
    found = predictions(np.arange(600) // 300)

    blocks = Blocks(found, 12)

    groups = set(zip(found.time, found.src, strict=True))
    assert len(set(zip(found.time, found.src, blocks.block, strict=True))) == len(groups)
    assert (len(set(blocks.block)), blocks.over_time) == (12, False)


@pytest.mark.parametrize("name", ["2-dyglib", "3"])
def test_the_difference_tested_is_the_one_in_the_results(name):
    folder = shutil.copytree(Path(__file__).parents[1] / "formats" / name, "sweep")

    tables = reduce(tgsweep.status(folder))

    key = ["dataset", *ComparisonKey._fields]
    means = tables.results.query("split == 'test'").groupby([*key, "model"])["value"].mean()
    rows = tables.comparisons[[*key, "model_a", "model_b", "difference"]].to_numpy()
    assert {"auroc", "ap"} < set(tables.comparisons["metric"])
    for *same, a, b, difference in rows:
        assert difference == pytest.approx(means[*same, a] - means[*same, b], abs=1e-12)
