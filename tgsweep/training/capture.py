"""A pass whose steps are replayed as CUDA graphs, since launching kernels costs more than they do.

A graph repeats the same kernels on the same memory. So steps are padded to a few fixed shapes,
and each finds its rows in a small device tensor that is overwritten before the replay.
"""

import gc
import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from tgsweep.errors import CaptureError, CaptureFailedError, one_line
from tgsweep.evaluation.steps import (
    WAIT,
    Pass,
    Rows,
    Step,
    StepFunction,
    Stepper,
    StepState,
    run_exactly,
)
from tgsweep.graph.events import Span
from tgsweep.training.snapshot import Snapshot

Capture = Callable[[Callable[[], None]], Callable[[], None]]
# Eager runs of each shape, in which libraries, lazy tables and Adam allocate what they keep.
WARM_UP_STEPS = 3
# These read a device value on the host, have a data-dependent shape, or copy from the host.
_WAITING = re.compile(
    "_local_scalar_dense|is_nonzero|equal|nonzero|unique|masked_select|repeat_interleave|bincount"
    "|lift_fresh"
)


class CaptureChecker(TorchDispatchMode):
    """Notes the first operator that no graph can hold, before it can spoil a capture."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.obstacle: str | None = None

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, result = operator.overloadpacket.__name__, operator(*args, **(kwargs or {}))
        if name in ("index", "index_put_") and any(
            index is not None and index.dtype == torch.bool for index in args[1]
        ):
            self.obstacle = self.obstacle or "indexing by a mask"
        elif _WAITING.search(name) or (name == "_to_copy" and result.device != args[0].device):
            self.obstacle = self.obstacle or name
        return result


def cuda_graph(function: Callable[[], None]) -> Callable[[], None]:
    """Records the function without running it."""
    graph = torch.cuda.CUDAGraph()
    # On the trial's own stream, because cuBLAS keeps a workspace per stream: graphs captured
    # on a common one would share it while they run side by side.
    stream = torch.cuda.current_stream()
    gc.disable()  # freeing a failed trial's graph in the middle would spoil the capture
    try:
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            function()
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        raise CaptureFailedError(
            f"its capture raised {one_line(error.__context__ or error)}"
        ) from error
    finally:
        gc.enable()
    return graph.replay


class CapturedPasses:
    """Makes passes whose steps are replayed, and counts the replays. A pass raises `CaptureError`
    if a step cannot be captured, or if its replay differs from the eager step."""

    def __init__(self, capture: Capture = cuda_graph) -> None:
        self._capture, self.replays = capture, 0

    def __call__(self, steps: list[Step], device: torch.device) -> Pass:
        table = torch.tensor(steps, device=device)  # [steps, 2, 2]
        bounds = torch.zeros_like(table[0])
        batch = max(step.score.size for step in steps)

        def padded_size(size: int) -> int:
            # A window outgrows a batch where one timestamp does. Those round up to a power of two.
            return 1 << (size - 1).bit_length() if size > batch else batch * bool(size)

        shapes = [(padded_size(score.size), padded_size(reveal.size)) for score, reveal in steps]
        runs: Counter[tuple[int, int]] = Counter()
        graphs: dict[tuple[int, int], Callable[[], None]] = {}

        def padded_step(function: StepFunction, shape: tuple[int, int]) -> None:
            function(_padded(bounds[0], shape[0]), _padded(bounds[1], shape[1]))

        def run(function: StepFunction, state: StepState) -> Stepper[None]:
            for place, shape in enumerate(shapes):
                bounds.copy_(table[place])
                runs[shape] += 1
                padded = partial(padded_step, function, shape)
                if runs[shape] < WARM_UP_STEPS:
                    padded()
                elif runs[shape] == WARM_UP_STEPS:
                    with CaptureChecker() as watch:
                        padded()
                    if watch.obstacle:
                        raise CaptureError(f"{watch.obstacle} waits for the GPU")
                else:
                    if shape not in graphs:
                        graphs[shape] = self._checked(function, padded, steps[place], bounds, state)
                    graphs[shape]()
                    self.replays += 1
                yield not WAIT

        return run

    def _checked(
        self,
        function: StepFunction,
        padded: Callable[[], None],
        step: Step,
        bounds: Tensor,
        state: StepState,
    ) -> Callable[[], None]:
        """Captures the step, and compares a replay with the eager step. Both run on fewer rows than
        were captured, so that stale inputs and mishandled padding show. Nothing is left changed."""
        shorter = Step(*(Span(span.start + span.size // 4, span.stop) for span in step))
        snapshot = Snapshot(state, bounds.device)
        whole, part = bounds.clone(), bounds.new_tensor(shorter)
        with snapshot.restored():
            run_exactly(function, shorter, bounds.device)
            eager, has_drawn = snapshot.values(), snapshot.has_drawn()
        if has_drawn:  # the draws depend on the shapes, so only the padded step repeats them
            with snapshot.restored():
                bounds.copy_(part)
                padded()
                eager = snapshot.values()
        with snapshot.restored():
            bounds.copy_(whole)
            replay = self._capture(padded)
        with snapshot.restored():
            bounds.copy_(part)
            replay()
            if name := snapshot.first_difference(eager):
                raise CaptureError(f"a replayed step and the eager one differ in {name}")
        bounds.copy_(whole)
        return replay


def _padded(bounds: Tensor, size: int) -> Rows | None:
    if not size:
        return None
    index = bounds[0] + torch.arange(size, device=bounds.device)
    return Rows(index.minimum(bounds[1] - 1), index < bounds[1], fixed_shapes=True)
