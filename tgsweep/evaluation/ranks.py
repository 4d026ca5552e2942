"""Ranks by counting: how many rivals score above the answer, and how many the same."""

import torch
from torch import Tensor

from tgsweep.graph.tensors import take


class NonFiniteScoreError(ArithmeticError):
    """A score is NaN or infinite. NaN loses no comparison, so it would rank first."""

    def __init__(self) -> None:
        super().__init__("a score is NaN or infinite; check whether training diverged")


def require_finite(scores: Tensor) -> Tensor:
    if scores.numel() and not torch.stack(scores.aminmax()).isfinite().all():  # these keep a NaN
        raise NonFiniteScoreError
    return scores


def count_dense(scores: Tensor, own: Tensor, rival: Tensor | None = None) -> Tensor:
    """Counts the [Q, C] scores above each of the [Q] own ones, tied with it, and in all: [3, Q]."""
    if rival is not None:
        scores = scores.where(rival, torch.nan)
    # Marks of the scores' own type add up ten times faster than booleans, and exactly up to 2**24.
    marks = torch.empty_like(scores, dtype=torch.float64 if scores.shape[1] > 2**24 else None)
    above, tied = (
        test(scores, own[:, None], out=marks).sum(1).long() for test in (torch.gt, torch.eq)
    )
    total = torch.full_like(above, scores.shape[1]) if rival is None else rival.sum(1)
    return torch.stack([above, tied, total])


def count_listed(
    row: Tensor, score: Tensor, weight: Tensor, own_row: Tensor, own: Tensor
) -> Tensor:
    """[M] weighted entries, each against the [Q] own scores of its row, as `count_dense` gives.

    Each entry is placed among its row's own scores, so the cost is not the product of the two.
    """
    levels, level = own.unique(return_inverse=True)
    stride = 2 * len(levels) + 1  # a slot for each own score, and one on either side
    keys, query = (own_row * stride + 2 * level + 1).unique(return_inverse=True)
    nearest = torch.searchsorted(levels, score)
    equal = take(levels, nearest.clamp(max=len(levels) - 1)) == score
    entry = row * stride + 2 * nearest + equal
    # Marks, in order: each row's start, and the slot of each of its own scores and the next one.
    starts = keys - keys % stride
    marks, at = torch.stack([starts, keys, keys + 1, starts + stride]).unique(return_inverse=True)
    below = weight.new_zeros(len(marks) + 1)
    below = below.index_add_(0, torch.searchsorted(marks, entry, right=True), weight).cumsum(0)
    first, tied, higher, last = below[at[:, query]]
    return torch.stack([last - higher, higher - tied, last - first])
