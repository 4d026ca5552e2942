"""Reductions over the rows that share a slot, as in message passing."""

from typing import Literal

import torch
from torch import Tensor


def segment_sum(values: Tensor, slot: Tensor, size: int) -> Tensor:  # [M, ...] -> [size, ...]
    return values.new_zeros(size, *values.shape[1:]).index_add_(0, slot, values)


def run_sums(values: Tensor, starts: Tensor, order: Tensor | None = None) -> Tensor:
    """Sums runs of rows, consecutive or in the given `order`: [M, D] to [len(starts), D]. On narrow
    rows this is ten times as fast as `segment_sum`."""
    order = torch.arange(len(values), device=values.device) if order is None else order
    return torch.nn.functional.embedding_bag(order, values, starts, mode="sum")


def segment_extreme(
    values: Tensor, slot: Tensor, size: int, kind: Literal["amax", "amin"]
) -> Tensor:
    index = slot.view(-1, *[1] * (values.dim() - 1)).expand_as(values)
    blank = values.new_zeros(size, *values.shape[1:])
    return blank.scatter_reduce_(0, index, values, kind, include_self=False)
