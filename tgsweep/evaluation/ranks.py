"""Ranks by counting: how many rivals score above the answer, and how many the same."""

import torch
from torch import Tensor


class NonFiniteScoreError(ArithmeticError):
    """NaN loses no comparison, so it would rank first."""

    def __init__(self) -> None:
        super().__init__("a score is NaN or infinite; check whether training diverged")


def require_finite(scores: Tensor) -> Tensor:
    if not scores.isfinite().all():
        raise NonFiniteScoreError
    return scores


def count_dense(scores: Tensor, own: Tensor, rival: Tensor | None = None) -> Tensor:
    """[Q, C] scores against [Q] own ones, as [3, Q]: above, tied, all."""
    counted = torch.ones_like(scores, dtype=torch.bool) if rival is None else rival
    above, tied = scores > own[:, None], scores == own[:, None]
    return torch.stack([(above & counted).sum(1), (tied & counted).sum(1), counted.sum(1)])


def count_listed(
    row: Tensor, score: Tensor, weight: Tensor, own_row: Tensor, own: Tensor
) -> Tensor:
    """[M] weighted entries, each against the [Q] own scores of its row, as `count_dense` gives.

    Sorts, so the cost is not the product of a row's entries and its queries.
    """
    levels, level = torch.cat([score, own]).unique(return_inverse=True)
    keys, order = (row * len(levels) + level[: len(score)]).sort()
    before = torch.nn.functional.pad(weight[order].cumsum(0), (1, 0))
    base = own_row * len(levels)
    at = base + level[len(score) :]
    first, equal, higher, last = before[
        torch.searchsorted(keys, torch.stack([base, at, at + 1, base + len(levels)]))
    ]
    return torch.stack([last - higher, higher - equal, last - first])
