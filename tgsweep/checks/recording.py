"""A stand-in for a CUDA graph, so that capture can be checked on a CPU."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from tgsweep.errors import CaptureError
from tgsweep.training.capture import CaptureChecker


class Recording(CaptureChecker):
    """Records the operators that run inside this context, to replay them without Python.

    A replay uses the recorded scalars and memory. Unlike CUDA capture, recording also executes.
    """

    def __init__(self) -> None:
        super().__init__()
        self.operators: list[tuple[Any, ...]] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = super().__torch_dispatch__(op, types, args, kwargs)
        if self.obstacle:
            raise CaptureError(f"{self.obstacle} waits for the GPU")
        if op.namespace == "aten":
            self.operators.append((op, args, kwargs or {}, tree_leaves(result)))
        return result

    @torch.no_grad()
    def replay(self) -> None:
        for operator, args, kwargs, results in self.operators:
            for old, new in zip(results, tree_leaves(operator(*args, **kwargs)), strict=True):
                if torch.is_tensor(old) and old.data_ptr() != new.data_ptr():
                    old.data.copy_(new)


def record(function: Callable[[], None]) -> Callable[[], None]:
    """Records a function and returns its replay. This is a `Capture` for the CPU."""
    with Recording() as recording:
        function()
    return recording.replay
