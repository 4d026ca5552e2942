"""Small tensor helpers that several packages need."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor


def as_tensor(array: np.ndarray) -> Tensor:
    """A view, also of read-only shared memory, which nothing here writes to."""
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
    """A dataclass with its tensors as contiguous arrays, which Ray shares without a copy."""
    return _convert(bundle, Tensor, lambda tensor: tensor.contiguous().numpy())


def to_device[Bundle](bundle: Bundle, device: torch.device) -> Bundle:
    """Undoes `to_arrays`. On the CPU the tensors are views of the arrays."""
    return _convert(bundle, np.ndarray, lambda array: as_tensor(array).to(device))


def take(table: Tensor, rows: Tensor) -> Tensor:  # [*rows.shape, *table.shape[1:]]
    """`table[rows]`, but faster, and its gradient is summed in a fixed order on the CPU."""
    if rows.dim() == 1:  # no view, whose change in place would cost copies in the backward pass
        return table.index_select(0, rows)
    return table.index_select(0, rows.reshape(-1)).view(*rows.shape, *table.shape[1:])


def find(keys: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """Among ascending keys, each wanted one's place, and whether it is really there."""
    place = torch.searchsorted(keys, wanted.contiguous()).clamp_(max=len(keys) - 1)
    return place, take(keys, place) == wanted


def run_starts(*columns: Tensor) -> Tensor:  # [Q]
    """Marks the first of each run of consecutive rows that agree in every column."""
    return torch.stack([column.diff(prepend=column[:1] - 1) != 0 for column in columns]).any(0)


def run_numbers(*columns: Tensor) -> Tensor:  # [Q]
    """Numbers those runs from 0."""
    return run_starts(*columns).cumsum(0) - 1


def expand_ranges(start: Tensor, stop: Tensor) -> tuple[Tensor, Tensor]:
    """Every position in the ranges `start[i]:stop[i]`, as (i, position)."""
    sizes = stop - start
    owner = torch.repeat_interleave(sizes)
    shift = take(stop - sizes.cumsum(0), owner)
    return owner, shift.add_(torch.arange(len(owner), device=owner.device))
