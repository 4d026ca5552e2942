"""Small tensor helpers that several packages need."""

import dataclasses
import warnings
from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor


def as_tensor(array: np.ndarray) -> Tensor:
    """Views an array as a tensor. Read-only shared memory is allowed, as nothing writes to it."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return torch.from_numpy(array)


def _convert(bundle: Any, kind: type, convert: Callable[[Any], Any]) -> Any:
    if isinstance(bundle, kind):
        return convert(bundle)
    if dataclasses.is_dataclass(bundle) and not isinstance(bundle, type):
        names = [field.name for field in dataclasses.fields(bundle) if field.init]
        parts = {name: _convert(getattr(bundle, name), kind, convert) for name in names}
        return dataclasses.replace(bundle, **parts)
    return bundle


def to_arrays[Bundle](bundle: Bundle) -> Bundle:
    """Turns a dataclass's tensors into contiguous arrays, which Ray shares without a copy."""
    return _convert(bundle, Tensor, lambda tensor: tensor.contiguous().numpy())


def to_device[Bundle](bundle: Bundle, device: torch.device) -> Bundle:
    """Undoes `to_arrays`. On the CPU the tensors are views of the arrays."""
    return _convert(bundle, np.ndarray, lambda array: as_tensor(array).to(device))


def take(table: Tensor, rows: Tensor) -> Tensor:  # [*rows.shape, *table.shape[1:]]
    """Computes `table[rows]`, but faster, and with a gradient summed in a fixed order on a CPU."""
    if rows.dim() == 1:  # no view, whose change in place would cost copies in the backward pass
        return table.index_select(0, rows)
    return table.index_select(0, rows.reshape(-1)).view(*rows.shape, *table.shape[1:])


def concatenate(blocks: Iterable[Tensor], size: int, dim: int = 0) -> Tensor:
    """Joins blocks into `size` rows. Without gradients each is copied as it is computed: small
    results that are kept between large temporaries split the heap, which grows by gigabytes."""
    blocks = iter(blocks)
    first = next(blocks)
    if first.shape[dim] == size:
        return first
    if torch.is_grad_enabled():
        return torch.cat([first, *blocks], dim)
    whole, start = first.new_empty(*first.shape[:dim], size, *first.shape[dim + 1 :]), 0
    for block in chain([first], blocks):
        whole.narrow(dim, start, block.shape[dim]).copy_(block)
        start += block.shape[dim]
    return whole


def find(keys: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """Returns each wanted key's position among the ascending `keys`, and whether it is there."""
    place = torch.searchsorted(keys, wanted.contiguous()).clamp_(max=len(keys) - 1)
    return place, take(keys, place) == wanted


def count_leading(holds: Callable[[Tensor], Tensor], size: int, like: Tensor) -> Tensor:
    """Bisects for how many of the positions from 0 to `size` a condition holds, for each element
    of `like`. It must hold for all positions below one where it does."""
    count = torch.zeros_like(like)
    for bit in reversed(range(size.bit_length())):
        more = (count + 2**bit).clamp_(max=size)
        count = more.where(holds(more - 1), count)
    return count


def run_starts(*columns: Tensor) -> Tensor:  # [Q]
    """Marks the first of each run of consecutive rows that agree in every column."""
    return torch.stack([column.diff(prepend=column[:1] - 1) != 0 for column in columns]).any(0)


def run_numbers(*columns: Tensor) -> Tensor:  # [Q]
    """Numbers the runs of `run_starts` from 0."""
    return run_starts(*columns).cumsum(0) - 1


def expand_ranges(start: Tensor, stop: Tensor) -> tuple[Tensor, Tensor]:
    """Lists every position in the ranges `start[i]:stop[i]`, as (i, position)."""
    sizes = stop - start
    owner = torch.repeat_interleave(sizes)
    shift = take(stop - sizes.cumsum(0), owner)
    return owner, shift.add_(torch.arange(len(owner), device=owner.device))


def keys_between(keys: Tensor, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
    """Lists the ascending `keys` from `low[i]` to below `high[i]`, as (i, position)."""
    return expand_ranges(*torch.searchsorted(keys, torch.stack([low, high])))
