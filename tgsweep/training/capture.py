"""A pass whose steps are replayed as CUDA graphs, since launching kernels costs more than they do.

A graph repeats the same kernels on the same memory. So steps are padded to a few fixed shapes,
and each finds its rows in a small device tensor that is overwritten before the replay.
"""

import gc
from collections import Counter
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from tgsweep.evaluation.steps import WAIT, Pass, Rows, Step, StepFunction, Work

Capture = Callable[[Callable[[], None]], Callable[[], None]]
# Eager runs of each shape, in which libraries, lazy tables and Adam allocate what they keep.
_WARM_UP_STEPS = 3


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
    finally:
        gc.enable()
    return graph.replay


def captured_pass(steps: list[Step], device: torch.device, capture: Capture = cuda_graph) -> Pass:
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

    def run(function: StepFunction) -> Work[None]:
        for row, shape in zip(table, shapes, strict=True):
            bounds.copy_(row)
            runs[shape] += 1
            if runs[shape] <= _WARM_UP_STEPS:
                padded_step(function, shape)
            else:
                if shape not in graphs:
                    graphs[shape] = capture(partial(padded_step, function, shape))
                graphs[shape]()
            yield not WAIT

    return run


def _padded(bounds: Tensor, size: int) -> Rows | None:
    if not size:
        return None
    index = bounds[0] + torch.arange(size, device=bounds.device)
    return Rows(index.minimum(bounds[1] - 1), index < bounds[1], fixed_shapes=True)
