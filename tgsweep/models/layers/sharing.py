"""Helpers that skip repeated and padded work. With fixed shapes they skip less, or nothing."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from tgsweep.graph.tensors import concatenate, expand_ranges, take

GROUP_FLOATS = 200_000  # in a group's tokens, which is 3 MB in a feed-forward layer
Encoder = Callable[[Tensor, "Tokens"], Tensor]


def distinct(keys: Tensor, bound: int, fixed_shapes: bool) -> tuple[Tensor, Tensor]:
    """Returns the values to compute, and each key's position among them; keys are below `bound`.
    With fixed shapes the values are all keys or all of `range(bound)`, whichever is shorter."""
    if not fixed_shapes:
        return keys.unique(return_inverse=True)
    if bound <= keys.numel():
        return torch.arange(bound, device=keys.device), keys
    return keys.reshape(-1), torch.arange(keys.numel(), device=keys.device).view(keys.shape)


def representatives(keys: Tensor, fixed_shapes: bool) -> tuple[Tensor, Tensor]:
    """Returns flat positions that cover every distinct key, and each key's place among them."""
    everything = torch.arange(keys.numel(), device=keys.device)
    if fixed_shapes:
        return everything, everything.view(keys.shape)
    values, place = keys.unique(return_inverse=True)
    return values.scatter_reduce_(0, place.flatten(), everything, "amin", include_self=False), place


class Tokens:
    """The layout of [B, L] padded sequences, in which a cell stands for `weight` identical tokens.
    Cells of weight 0 are left out of packed [T, ...] tensors, and get no attention."""

    def __init__(self, weight: Tensor, fixed_shapes: bool) -> None:
        self.weight, self._fixed_shapes = weight.float(), fixed_shapes
        self._cells = None if fixed_shapes or weight.all() else weight.flatten().nonzero()[:, 0]

    def pack(self, padded: Tensor) -> Tensor:
        flat = padded.flatten(0, 1)
        return flat if self._cells is None else flat.index_select(0, self._cells)

    def unpack(self, packed: Tensor) -> Tensor:
        if self._cells is not None:
            blank = packed.new_zeros(self.weight.numel(), *packed.shape[1:])
            packed = blank.index_copy_(0, self._cells, packed)
        return packed.unflatten(0, self.weight.shape)

    def joined(self, count: int) -> "Tokens":
        """Joins each `count` sequences into one, with the same packed order and the least
        padding."""
        weight = self.weight.view(len(self.weight) // count, -1)
        if not self._fixed_shapes:
            sizes = (weight > 0).sum(1, keepdim=True)
            real = torch.arange(int(sizes.max()), device=sizes.device) < sizes
            weight = weight.new_zeros(real.shape).masked_scatter_(real, self.pack(self.weight))
        return Tokens(weight, self._fixed_shapes)

    def in_groups(
        self, function: Encoder, packed: Tensor, together: int = 1, pooled: bool = True
    ) -> Tensor:
        """Applies `function`, which gives a row per sequence or, unless `pooled`, per token. On a
        CPU it takes sequences of like length in groups that need little padding and fit the cache.
        Each `together` sequences stay side by side."""
        if self._fixed_shapes or packed.device.type != "cpu" or packed.numel() < 2 * GROUP_FLOATS:
            return function(packed, self)
        sizes = (self.weight > 0).sum(1)
        totals = sizes.view(-1, together).sum(1).repeat_interleave(together)
        totals, order = totals.sort(stable=True)
        group = totals[::together].cumsum(0) * packed.shape[1] // GROUP_FLOATS
        counts = (together * group.unique_consecutive(return_counts=True)[1]).tolist()
        groups = [Tokens(self.weight[own], False).joined(1) for own in order.split(counts)]
        ends = sizes.cumsum(0)
        rows = expand_ranges((ends - sizes)[order], ends[order])[1]
        parts = take(packed, rows).split([int(own.sum()) for own in sizes[order].split(counts)])
        results = concatenate(map(function, parts, groups), len(order if pooled else rows))
        return take(results, (order if pooled else rows).argsort())

    def mean(self, packed: Tensor) -> Tensor:  # [T, D] -> [B, D]
        share = self.weight / self.weight.sum(1, keepdim=True)
        if self._cells is None:
            return (share[:, None] @ self.unpack(packed))[:, 0]
        rows, sizes = torch.arange(len(packed), device=packed.device), (self.weight > 0).sum(1)
        starts, share = sizes.cumsum(0) - sizes, self.pack(share)
        return embedding_bag(rows, packed.float(), starts, mode="sum", per_sample_weights=share)


def count_in(listed: Tensor, values: Tensor) -> Tensor:  # [B, L], [B, M] -> [B, M]
    """Counts how often each value occurs in its own row of `listed`."""
    ordered, values = listed.sort(1).values, values.contiguous()
    return torch.searchsorted(ordered, values, right=True) - torch.searchsorted(ordered, values)
