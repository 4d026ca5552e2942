"""Calibration: how well scores work as probabilities."""

from typing import Literal, NamedTuple

import numpy as np
from scipy.special import expit, logit

from tgsweep.evaluation.predictions import Predictions

BINS = 10


class Bin(NamedTuple):
    """The pairs whose predicted probability lies between two bounds."""

    low: float
    high: float
    pairs: int
    predicted: float  # mean probability
    observed: float  # share of true pairs


class Calibration(NamedTuple):
    """A Brier score and the bins of a reliability diagram."""

    prevalence: float
    brier: float
    bins: list[Bin]  # those that hold anything


def correct_prior(probability: np.ndarray, fitted: float, deployed: float) -> np.ndarray:
    """Multiplies the odds by the ratio of the two prevalences' odds."""
    return expit(logit(probability) + logit(deployed) - logit(fitted))


def calibrate(
    predictions: Predictions,
    scale: Literal["logit", "probability"],
    prior: tuple[float, float] | None = None,
) -> Calibration:
    """Measures calibration. With a `prior` of (fitted, deployed) prevalence, it corrects the
    probabilities and weights the sample as if true pairs had the deployed prevalence."""
    positives, negatives = predictions.labelled_scores()
    scores = np.concatenate([positives, negatives])
    true = np.arange(len(scores)) < len(positives)
    probability = expit(scores) if scale == "logit" else scores
    prevalence = len(positives) / len(scores)
    if prior:
        probability, prevalence = correct_prior(probability, *prior), prior[1]
    weight = np.where(true, prevalence / len(positives), (1 - prevalence) / len(negatives))

    member = (probability * BINS).astype(int).clip(max=BINS - 1)
    pairs, mass, predicted, observed = (
        np.bincount(member, weights, BINS)
        for weights in (None, weight, weight * probability, weight * true)
    )
    bins = [
        Bin(i / BINS, (i + 1) / BINS, int(pairs[i]), predicted[i] / mass[i], observed[i] / mass[i])
        for i in range(BINS)
        if pairs[i]
    ]
    return Calibration(prevalence, float(weight @ (probability - true) ** 2), bins)
