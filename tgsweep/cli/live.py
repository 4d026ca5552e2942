"""The progress of a running sweep: a bar in a terminal, and an occasional line in a log."""

import time
from datetime import timedelta
from typing import Self

from rich import progress as bars

from tgsweep.cli.console import console, escaped, say
from tgsweep.store.folder import SweepFolder
from tgsweep.sweep.progress import Listener, Progress

_SECONDS_BETWEEN_LINES = 15


class LiveDisplay(Listener):
    """Shows a sweep's messages and progress on the console."""

    def __init__(self) -> None:
        self.folder: SweepFolder | None = None
        self._bar = bars.Progress(
            bars.BarColumn(bar_width=20),
            bars.TextColumn("{task.description}", markup=False),
            console=console,
            refresh_per_second=2,
        )
        self._task = self._bar.add_task("")
        self._last_line = (0.0, "")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if console.is_terminal:
            self._bar.stop()

    def opened(self, folder: SweepFolder) -> None:
        self.folder = folder
        say(f"Sweep folder: {folder.shown_path}")

    def notice(self, message: str) -> None:
        say(message)

    def update(self, progress: Progress) -> None:
        total = progress.trials + progress.tests
        ended = total - progress.remaining.total()
        pruned = f"{progress.pruned} pruned, " if progress.pruned else ""
        text = (
            f"{progress.done}/{progress.trials} trials done, {pruned}{progress.failed} failed, "
            f"{progress.tested}/{progress.tests} tested"
        )
        if progress.evaluations:
            model, reached = min(progress.evaluations, key=lambda each: each[1].share)
            text += f" ({model}: {reached.share:.0%} of the {reached.split} split)"
        left = round(progress.seconds_left or 0)
        estimate = f", {timedelta(seconds=left)} left" if left else ""
        if console.is_terminal:
            self._bar.update(
                self._task, description=escaped(text + estimate), completed=ended, total=total
            )
            self._bar.start()
        elif text != self._last_line[1] and (
            ended == total or time.monotonic() - self._last_line[0] > _SECONDS_BETWEEN_LINES
        ):
            self._last_line = (time.monotonic(), text)
            say(text + estimate)
