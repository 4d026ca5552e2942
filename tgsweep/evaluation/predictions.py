"""The stored result of an evaluation."""

from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Predictions:
    """A row for each query, from which every metric, tie rule, slice and test is computed."""

    src: np.ndarray  # [Q]
    rel: np.ndarray
    dst: np.ndarray
    time: np.ndarray  # ticks, ascending
    recurring_pair: np.ndarray
    new_node: np.ndarray
    above: np.ndarray  # rivals that score higher than the answer
    tied: np.ndarray  # rivals that score the same
    rivals: np.ndarray  # all rivals, after the filter
    score: np.ndarray  # the answer's
    rival_scores: np.ndarray  # [Q, K], NaN in a short row; K is 0 against all nodes
    never_seen: np.ndarray | None = None  # tests before 0.3.0 did not store it

    def __len__(self) -> int:
        return len(self.time)

    def select(self, rows: np.ndarray | slice) -> Self:
        columns = vars(self).items()
        return type(self)(**{name: each[rows] for name, each in columns if each is not None})

    def contested(self) -> Self:
        """The queries that have a rival. Any model would rank the others first."""
        return self if self.rivals.all() else self.select(self.rivals > 0)

    @property
    def sampled(self) -> bool:
        return bool(self.rival_scores.shape[1])

    def labelled_scores(self) -> tuple[np.ndarray, np.ndarray]:
        """The pooled scores of the true pairs and of the negatives."""
        return self.score, self.rival_scores[~np.isnan(self.rival_scores)]
