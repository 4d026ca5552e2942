"""Saving and restoring a step's state, to check a capture."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from tgsweep.errors import CaptureError
from tgsweep.evaluation.steps import StepState
from tgsweep.training.random_state import random_state, set_random_state

# Of the norm of a step's change. Padding changes the order of sums, and Adam magnifies the
# rounding of a gradient that is near zero.
_TOLERANCE = 0.01
_RESOLUTION = 1e-5  # of the norm of the values, for a change that is no larger than rounding

Values = dict[str, list[Tensor]]


class Snapshot:
    """A copy of every tensor that a step may change, and of the random generators."""

    def __init__(self, state: StepState, device: torch.device) -> None:
        self._state, self._device, self._tensors = state, device, state()
        self._before, self._random = self.values(), random_state(device)

    def values(self) -> Values:
        """Copies of the tensors as they are now."""
        return {
            name: [each.detach().clone() for each in tensors]
            for name, tensors in self._tensors.items()
        }

    def has_drawn(self) -> bool:
        """Whether random numbers have been drawn since the snapshot."""
        return not all(map(torch.equal, self._random, random_state(self._device)))

    @contextmanager
    def restored(self) -> Iterator[None]:
        """Undoes what happens inside."""
        yield
        set_random_state(self._random)
        for name, tensors in self._state().items():
            if _addresses(tensors) != _addresses(self._tensors.get(name, [])):
                raise CaptureError(f"a step replaces {name} instead of changing it in place")
            for tensor, before in zip(tensors, self._before[name], strict=True):
                tensor.detach().copy_(before)

    def first_difference(self, expected: Values) -> str | None:
        """The name of a part that has not changed as it did in `expected`, beyond rounding."""
        parts = (self._before, expected, self._tensors)
        return next((name for name in expected if not _agree(*(of[name] for of in parts))), None)


def _addresses(tensors: list[Tensor]) -> list[int]:
    return [each.data_ptr() for each in tensors]


@torch.no_grad()
def _agree(before: list[Tensor], expected: list[Tensor], actual: list[Tensor]) -> bool:
    if not any(each.is_floating_point() for each in before):
        return all(map(torch.equal, expected, actual))
    flat = [torch.cat([each.flatten() for each in side]) for side in (before, expected, actual)]
    changed = ((flat[1] != flat[0]) | (flat[2] != flat[0])).nonzero()[:, 0]
    old, right, new = (each[changed].double() for each in flat)
    if not torch.equal(right.isfinite(), new.isfinite()):
        return False
    error, change, size = (
        each.nan_to_num(0, 0, 0).norm() for each in (right - new, right - old, right)
    )
    return bool(error <= _TOLERANCE * change + _RESOLUTION * size)
