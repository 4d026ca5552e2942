"""Running a sweep and reading its results. Slow imports wait until the input is checked."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from tgsweep.errors import InputError, unknown
from tgsweep.evaluation.protocol import Metric, Ties
from tgsweep.store.contents import Contents
from tgsweep.store.folder import SweepFolder
from tgsweep.store.schema import REPORT
from tgsweep.sweep.config.loading import ConfigSource, Data, load_config
from tgsweep.sweep.launchers.base import Launcher
from tgsweep.sweep.launchers.choosing import choose_launcher
from tgsweep.sweep.planning.cells import describe, load_datasets, save_plan
from tgsweep.sweep.planning.repairing import prepare_rebuilding, repair, set_damaged_aside
from tgsweep.sweep.progress import Listener

if TYPE_CHECKING:
    import pandas as pd

    from tgsweep.reduce.tables import Tables


@dataclass(frozen=True)
class Sweep:
    """A sweep's results.

    Attributes:
        contents: The folder's cells and trials, as `status` returns them.
        tables: A DataFrame for each of its CSV files, such as `results` and `trials`.
        tracked: Whether this call has brought MLflow's copy up to date.
    """

    contents: Contents
    tables: Tables
    tracked: bool = False

    @property
    def path(self) -> Path:
        return self.contents.folder.path

    @property
    def failed(self) -> int:
        return sum(trial.state == "failed" for trial in self.contents.trials)

    def predictions(
        self,
        model: str | None = None,
        *,
        dataset: str | None = None,
        seed: int | None = None,
        split: str = "test",
    ) -> pd.DataFrame:
        """Returns one run's rank and score for each query and protocol, in the data's own ids.

        Args:
            model: The model's label. By default it is the best on validation.
            dataset: The dataset's name, which is needed if there are several.
            seed: The run's seed. By default it is the best on validation.
            split: "val" or "test".
        """
        from tgsweep.reduce.queries import labelled_queries
        from tgsweep.serving.clocks import stored_clock
        from tgsweep.serving.predicting import choose_run

        run = choose_run(self.contents, dataset, model, seed)
        clock = stored_clock(self.contents.folder, run.cell.dataset)
        return labelled_queries(self.contents, run, split, clock)


def launch(
    config: ConfigSource,
    *,
    out: str | Path | None = None,
    data: Data = (),
    overrides: Sequence[str] = (),
    address: str | None = None,
    mlflow: bool = True,
    listener: Listener | None = None,
) -> Sweep:
    """Runs a sweep. Trials that its folder already holds are not run again.

    Args:
        config: The path of a YAML file, the name of a bundled config, or a mapping.
        out: The sweep folder. By default it is `sweeps/<the config's name>`.
        data: Paths, known names or tables that replace the config's datasets.
        overrides: Changes to the config, each as `KEY=VALUE`.
        address: A Ray head as host:port, its job server's URL, a file for `ray up`, "slurm" or
            "local".
        mlflow: Whether to copy the runs to MLflow.
        listener: Receives messages and progress.

    Raises:
        InputError: The config or the data is bad. This is raised before Ray starts.
        ClusterError: Ray cannot go on. Finished trials are kept.
    """
    name, settings = load_config(config, data, overrides)
    datasets, launcher = list(load_datasets(settings)), choose_launcher(address)
    folder = SweepFolder(Path("sweeps", name) if out is None else Path(out))
    _require_here(folder)
    listener = listener or Listener()
    with folder.writing(listener.notice):
        notices = [describe(*loaded) for loaded in datasets] + set_damaged_aside(folder)
        notices += save_plan(name, settings, datasets, folder)
        notices += prepare_rebuilding(Contents(folder))
        del datasets  # the shard actors read them from the folder
        return _run(folder, launcher, mlflow, listener, notices)


def resume(
    path: str | Path,
    *,
    address: str | None = None,
    mlflow: bool = True,
    listener: Listener | None = None,
) -> Sweep:
    """Finishes a sweep on the data that it began with, and tries its failed trials again.

    It also rebuilds the files that are damaged or missing. In an unfinished sweep of an older
    version, trials whose code has changed since run again.

    Args:
        path: The sweep folder.
        address: A Ray head as host:port, its job server's URL, a file for `ray up`, "slurm" or
            "local".
        mlflow: Whether to copy the runs to MLflow.
        listener: Receives messages and progress.
    """
    folder, launcher = SweepFolder.open(Path(path)), choose_launcher(address)
    if not launcher.may_hold(folder):
        _require_here(folder)
    listener = listener or Listener()
    with folder.writing(listener.notice):
        notices, runs = ([], True) if folder.remote_job() else repair(folder)
        return _run(folder, launcher, mlflow, listener, notices, runs)


def status(path: str | Path) -> Contents:
    """Reads a sweep's cells and trials, also while it runs.

    Args:
        path: The sweep folder.
    """
    return Contents(SweepFolder.open(Path(path)))


def report(
    path: str | Path, *, ties: Ties | None = None, metric: Metric | None = None, pdf: bool = False
) -> Sweep:
    """Rebuilds the report and every table from the folder alone, for an unfinished sweep too.

    Args:
        path: The sweep folder. While the sweep runs, only the page is written.
        ties: The tie rule that the leaderboards use, in place of the config's.
        metric: The metric that the leaderboards rank by.
        pdf: Whether to write the figures as PDF too.
    """
    for name, given, valid in (
        ("tie rule", ties, get_args(Ties)),
        ("metric", metric, get_args(Metric)),
    ):
        if given not in (None, *valid):
            raise InputError(unknown(name, given, valid))
    folder = SweepFolder.open(Path(path))
    from tgsweep.reduce.tables import reduce
    from tgsweep.reporting.page import build

    running = folder.is_locked() or folder.remote_job() is not None
    with nullcontext() if running else folder.writing():
        contents = Contents(folder)
        if not running:
            contents.require_records()
        tables = reduce(contents, ties)
        if metric and len(tables.results) and not (tables.results["metric"] == metric).any():
            raise InputError(f"{metric} needs sampled negatives, and this sweep has none")
        files = build(contents, tables, metric, pdf)
        if running:
            folder.write(REPORT, files[REPORT], beside_driver=True)
        else:
            folder.write_all(tables.files() | files)
    return Sweep(contents, tables)


def _require_here(folder: SweepFolder) -> None:
    if folder.remote_job():
        raise InputError(
            f"{folder.shown_path} is on a cluster; bring it back with `{folder.resume_command}`. "
            "If that cluster is gone, delete the folder's away.json"
        )


def _run(
    folder: SweepFolder,
    launcher: Launcher,
    mlflow: bool,
    listener: Listener,
    notices: Sequence[str],
    runs_jobs: bool = True,
) -> Sweep:
    for notice in (f"Ray: {launcher.description}", *launcher.hints()):
        listener.notice(notice)
    listener.opened(folder)
    for notice in notices:
        listener.notice(notice)
    from tgsweep.reduce.tables import reduce
    from tgsweep.sweep.tracking.runs import finished_runs, summary_run
    from tgsweep.sweep.tracking.tracker import Tracker

    tracker = Tracker(folder.path.name) if mlflow else None
    try:
        if runs_jobs:
            launcher.run(folder, listener, tracker.log if tracker else lambda *_: None)
        tables = reduce(contents := Contents(folder))
        folder.write_all(tables.files())
        if tracker:
            tracker.send(finished_runs(contents, tables.results, tables.probes))
        from tgsweep.reporting.page import build

        folder.write_all(build(contents, tables))
        if tracker:
            tracker.send([summary_run(contents, tables.results)])
    finally:
        if tracker:
            tracker.stop()
    if tracker and (error := tracker.wait()):
        cause = " ".join(str(error).split())[:300]
        listener.notice(f"MLflow is incomplete; `tgsweep resume` will catch it up. ({cause})")
    return Sweep(contents, tables, tracked=tracker is not None and not error)
