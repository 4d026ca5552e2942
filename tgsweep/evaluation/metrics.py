"""The metrics, computed from predictions as fractions from 0 to 1."""

from typing import get_args

import numpy as np
from scipy.special import digamma

from tgsweep.data.sampling_config import DYGLIB_BATCH
from tgsweep.evaluation.predictions import Predictions
from tgsweep.evaluation.protocol import Averaging, Metric, RankMetric, Ties

RANK_METRICS: tuple[RankMetric, ...] = get_args(RankMetric)
POOLED_METRICS: tuple[Metric, ...] = ("auroc", "ap")
_TIED_AHEAD = {"optimistic": 0.0, "mean": 0.5, "pessimistic": 1.0}


def per_query(metric: Metric, above: np.ndarray, tied: np.ndarray, ties: Ties) -> np.ndarray:
    """Each query's MRR or Hits@k. The rule `expected` averages over all orders of the ties."""
    cutoff = None if metric == "mrr" else int(metric.removeprefix("hits@"))
    values: np.ndarray
    if not np.count_nonzero(tied):  # then all rules agree
        values = 1 / (above + 1) if cutoff is None else (above < cutoff).astype(float)
    elif ties != "expected":
        rank = 1 + above + _TIED_AHEAD[ties] * tied
        values = 1 / rank if cutoff is None else (rank <= cutoff).astype(float)
    elif cutoff is None:  # a difference of harmonic numbers
        spread = (digamma(above + tied + 2.0) - digamma(above + 1.0)) / (tied + 1)
        values = np.where(tied == 0, 1 / (above + 1), spread)
    else:
        values = ((cutoff - above) / (tied + 1)).clip(0, 1)
    return values


def auroc(positives: np.ndarray, negatives: np.ndarray) -> float:
    """The chance that a positive outscores a negative, a tie counting half."""
    negatives, positives = np.sort(negatives), np.sort(positives)
    beaten = negatives.searchsorted(positives) + negatives.searchsorted(positives, "right")
    return float(beaten.sum() / len(beaten) / (2 * len(negatives)))


def average_precision(positives: np.ndarray, negatives: np.ndarray) -> float:
    """The mean precision at each positive's score, all equal scores being one threshold."""
    negatives, positives = np.sort(negatives), np.sort(positives)
    true = len(positives) - positives.searchsorted(positives)
    false = len(negatives) - negatives.searchsorted(positives)
    return float((true / (true + false)).sum() / len(true))


def measure(
    predictions: Predictions,
    metric: Metric,
    ties: Ties = "expected",
    averaging: Averaging = "event",
) -> float | None:
    """A metric's value, or None without queries or, for AUROC and AP, without negatives."""
    if not len(predictions):
        return None
    if averaging == "batch":
        starts = range(0, len(predictions), DYGLIB_BATCH)
        batches = (predictions.select(slice(start, start + DYGLIB_BATCH)) for start in starts)
        defined = [each for batch in batches if (each := measure(batch, metric, ties)) is not None]
        return float(np.mean(defined)) if defined else None
    if metric in POOLED_METRICS:
        positives, negatives = predictions.labelled_scores()
        pooled = auroc if metric == "auroc" else average_precision
        return pooled(positives, negatives) if len(negatives) else None
    values = per_query(metric, predictions.above, predictions.tied, ties)
    if averaging == "source":
        source = np.unique(predictions.src, return_inverse=True)[1]
        values = np.bincount(source, values) / np.bincount(source)
    return float(values.sum() / len(values))
