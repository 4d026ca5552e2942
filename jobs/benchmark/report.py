"""Times `tgsweep report` on a real sweep of over 5,000 tiny trials: 20 models on 6 datasets.

The sweep takes some minutes to run, and is kept in --out for the next time.
"""

import argparse
import subprocess
import sys
from pathlib import Path
from time import perf_counter
from typing import Any

import tgsweep


def config() -> dict[str, Any]:
    tiny = {
        "epochs": 3,
        "width": 4,
        "batch_size": 400,
        "lr": {"low": 1e-3, "high": 0.1, "log": True},
    }
    return {
        "datasets": [
            {"name": f"town-{size}", "generator": "conversations", "nodes": size, "events": 1000}
            for size in range(30, 90, 10)
        ],
        "models": [
            "random",
            "edgebank",
            {"name": "edgebank", "label": "edgebank-window", "params": "search"},
            {"name": "recurrency", "params": {"select": False}},
            *(
                {
                    "name": "static",
                    "label": f"static-{count}",
                    "params": tiny | {"neighbors": count},
                }
                for count in range(1, 9)
            ),
            *(
                {
                    "name": "jodie",
                    "label": f"jodie-{width}",
                    "params": tiny | {"time_width": width, "dropout": [0, 0.3]},
                }
                for width in range(1, 9)
            ),
        ],
        "seeds": 5,
        "search": {"sampler": "random", "trials": 11},
        "evaluation": {"negatives": ["random", "historical"], "history": ["online", "frozen"]},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("sweeps/benchmark-report"))
    out = parser.parse_args().out
    sweep = tgsweep.launch(config(), out=out, address="local", mlflow=False)
    started = perf_counter()
    subprocess.run([sys.executable, "-m", "tgsweep", "report", out], check=True)
    print(
        f"{len(sweep.tables.trials):,} trials: {perf_counter() - started:.1f} s, "
        f"{(out / 'report.html').stat().st_size / 1e6:.1f} MB"
    )


if __name__ == "__main__":
    main()
