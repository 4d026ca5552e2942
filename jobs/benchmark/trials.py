"""Times a whole sweep of the stream models beside DyGLib's own script, from start to exit.

Imports, loading, capture, validation, tests and logging all count. Both sides get the same
processes or trials at once, the same sizes and the same number of epochs.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from time import perf_counter

import pandas as pd
import torch

from jobs.benchmark.inputs import write_stream
from jobs.peers import dyglib
from tgsweep.data.loading import load
from tgsweep.data.sources import FileSource
from tgsweep.models.catalog import MODELS

_QUICK_ON_A_CPU = ["jodie", "dyrep", "tgn"]


def run(line: list[str], folder: Path) -> None:
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "TQDM_DISABLE": "1"}
    done = subprocess.run(line, cwd=folder, env=one_thread, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(line)} failed:\n{done.stdout[-1000:]}{done.stderr[-2000:]}")


def ours(options: argparse.Namespace, folder: Path) -> None:
    config = {
        "datasets": [str(options.data)],
        "models": [{"name": name, "params": {"epochs": options.epochs}} for name in options.models],
        "seeds": options.seeds,
        "protocol": "dyglib",
    }
    (folder / "study.yaml").write_text(json.dumps(config))
    command = [sys.executable, "-m", "tgsweep", "launch", "study.yaml", "--address", "local"]
    if not find_spec("mlflow"):  # as on a stock GPU image
        print("  MLflow is not installed, so nothing is logged to it")
        command.append("--no-mlflow")
    run(command, folder)
    trials = pd.read_csv(folder / "sweeps" / "study" / "trials.csv")
    for name, own in trials.groupby("model", sort=False):
        whole, steps = own[["seconds", "train_seconds"]].mean()
        print(f"  {name}: {whole:.1f} s to train and validate, {steps / whole:.0%} of it in steps")


def theirs(options: argparse.Namespace, folder: Path) -> None:
    """A process for each run, in a folder of its own, since each would be its seed 0."""
    lines, homes = [], list[Path]()
    for name in options.models * options.seeds:
        config = MODELS[name].config.model_validate({"epochs": options.epochs})
        lines.append(dyglib.command(options.dyglib.absolute(), name, config.model_dump()))
        homes.append(folder / f"run-{len(homes)}")
        homes[-1].mkdir()
        (homes[-1] / "processed_data").symlink_to(folder / "processed_data")
    with ThreadPoolExecutor(options.processes) as pool:
        list(pool.map(run, lines, homes))


def main() -> None:
    gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dyglib", type=Path, help="a DyGLib checkout")
    parser.add_argument("--data", type=Path, help="an event file; by default a generated stream")
    models = list(dyglib.MODELS) if gpu else _QUICK_ON_A_CPU
    parser.add_argument("--models", nargs="+", choices=dyglib.MODELS, default=models)
    parser.add_argument("--epochs", type=int, default=10 if gpu else 2)
    parser.add_argument("--seeds", type=int, default=5 if gpu else 2)
    parser.add_argument(
        "--processes", type=int, default=8 if gpu else os.cpu_count(), help="theirs"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        options.data = options.data and options.data.absolute()
        os.chdir(folder := Path(name))
        options.data = options.data or write_stream("sparse", 20_000)["path"]
        sides = {"tgsweep": partial(ours, options, folder)}
        if options.dyglib:
            dyglib.write_data(load(FileSource.model_validate(options.data)), folder)
            sides["DyGLib"] = partial(theirs, options, folder)
        seconds = []
        for side, sweep in sides.items():
            started = perf_counter()
            sweep()
            seconds.append(perf_counter() - started)
            print(f"{side}: {seconds[-1]:,.1f} s, {seconds[-1] / seconds[0]:.1f}x ours", flush=True)


if __name__ == "__main__":
    main()
