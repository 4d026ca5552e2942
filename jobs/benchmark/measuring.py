"""Taking a measurement in a process of its own, so that its peak memory is its own too."""

import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

Figures = dict[str, float]


def peak_gb() -> float:
    import resource  # not on Windows

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def measure(
    title: str, folder: Path, function: Callable[..., Figures], *arguments: object
) -> Figures:
    folder.mkdir(exist_ok=True)
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), os.chdir, (folder,)
    ) as process:
        figures = process.submit(function, *arguments).result()
    print(
        f"{title}: " + ", ".join(f"{value:.2f} {name}" for name, value in figures.items()),
        flush=True,
    )
    return figures
