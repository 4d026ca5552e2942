"""Times the sweep itself on trials that do next to nothing, beside Ray Tune with Optuna and MLflow.

Each measurement is a process of its own, on an embedded Ray with two workers. Times run from the
first trial's start to the end of the job in question, so they leave out starting Ray.
"""

import argparse
import os
import tempfile
from pathlib import Path
from time import perf_counter
from typing import Any

import optuna

import tgsweep
from jobs.benchmark.measuring import Figures, measure, peak_gb
from tgsweep.sweep.launchers.cluster import Cluster
from tgsweep.sweep.progress import Listener, Progress


class Clock(Listener):
    def __init__(self) -> None:
        self.began = perf_counter()
        self.queued: float | None = None  # when the driver knew what is left to do
        self.first: float | None = None
        self.last = 0.0

    def update(self, progress: Progress) -> None:
        self.last = perf_counter()
        self.queued = self.queued or self.last
        self.first = self.first or (self.last if progress.done else None)


def sweep(trials: int, mlflow: bool) -> Figures:
    window = {"low": 0.001, "high": 1}
    config = {
        "datasets": [{"generator": "conversations", "nodes": 10, "events": 100}],
        "models": [{"name": "edgebank", "params": {"window": window}}],
        "search": {"sampler": "random", "trials": trials},
        "resources": {"workers": 2, "device": "cpu"},
    }
    tgsweep.launch(config, out="sweep", address="local", mlflow=mlflow, listener=(clock := Clock()))
    assert clock.first
    return {
        "ms a trial": 1000 * (clock.last - clock.first) / trials,
        "ms a trial, to the end of the command": 1000 * (perf_counter() - clock.first) / trials,
        "driver GB": peak_gb(),
    }


def resume() -> Figures:
    started = perf_counter()
    tgsweep.resume("sweep", address="local", mlflow=False)
    whole = perf_counter() - started
    next(Path("sweep/trials").iterdir()).unlink()
    tgsweep.resume("sweep", address="local", mlflow=False, listener=(clock := Clock()))
    assert clock.queued
    return {
        "s to retrace and reduce": whole,
        "s to queue a missing trial": clock.queued - clock.began,
    }


def tune(trials: int) -> Figures:
    os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_MODEL_CATALOG_URI="")
    with Cluster.find("local").connected():
        from ray import tune
        from ray.air.integrations.mlflow import MLflowLoggerCallback
        from ray.tune.search.optuna import OptunaSearch

        finished: list[float] = []

        class Timer(tune.Callback):
            def on_trial_complete(self, *_: Any, **__: Any) -> None:
                finished.append(perf_counter())

        search = OptunaSearch(sampler=optuna.samplers.RandomSampler(seed=0))
        logger = MLflowLoggerCallback(
            f"sqlite:///{Path('mlflow.db').absolute()}", experiment_name="tune"
        )
        results = tune.Tuner(
            lambda config: {"value": config["window"]},
            param_space={"window": tune.uniform(0.001, 1)},
            tune_config=tune.TuneConfig(
                "max",
                "value",
                search,
                num_samples=trials,
                max_concurrent_trials=2,
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(
                storage_path=str(Path.cwd()), callbacks=[logger, Timer()], verbose=0
            ),
        ).fit()
        assert not results.errors
    return {"ms a trial": 1000 * (finished[-1] - finished[0]) / (trials - 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, nargs="+", default=[1000, 10_000])
    parser.add_argument("--tune-trials", type=int, default=200, help="0 leaves Tune out")
    options = parser.parse_args()
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    with tempfile.TemporaryDirectory(dir=".") as name:
        scratch = Path(name).absolute()
        for trials in options.trials:
            measure(f"{trials:,} trials", scratch / str(trials), sweep, trials, False)
        measure(f"resuming {trials:,}", scratch / str(trials), resume)
        fewest = min(options.trials)
        ours = measure(f"{fewest:,} trials with MLflow", scratch / "tracked", sweep, fewest, True)
        if options.tune_trials:
            theirs = measure("Ray Tune", scratch / "tune", tune, options.tune_trials)
            ratio = theirs["ms a trial"] / ours["ms a trial, to the end of the command"]
            print(f"{ratio:.1f}x Ray Tune, with our MLflow copy complete")


if __name__ == "__main__":
    main()
