"""Times reading a large CSV, with e-mail addresses for ids, written dates and unsorted rows.

Each size is loaded in a process of its own, up to its split and checksum.
"""

import argparse
import tempfile
from pathlib import Path
from time import perf_counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jobs.benchmark.measuring import Figures, measure, peak_gb
from tgsweep.data.loading import load
from tgsweep.data.sources import FileSource


def write(rows: int, pattern: str) -> Figures:
    random = np.random.default_rng(0)
    names = pa.array([f"person{number}@example.org" for number in range(rows // 10)])
    src, dst = random.integers(len(names), size=(2, rows))
    times = pa.array(random.integers(16 * 10**8, 17 * 10**8, rows), pa.timestamp("s"))
    table = {"from": names.take(src), "to": names.take(dst), "date": pc.strftime(times, pattern)}
    pyarrow.csv.write_csv(pa.table(table), "events.csv")
    return {"GB written": Path("events.csv").stat().st_size / 1e9}


def read() -> Figures:
    started = perf_counter()
    assert load(FileSource.model_validate("events.csv")).checksum
    return {"s": perf_counter() - started, "GB at the peak": peak_gb()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[10**6, 10**7])
    parser.add_argument("--dates", default="%Y-%m-%d %H:%M:%S", help="a strftime pattern")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        for rows in options.rows:
            measure(f"{rows:,} rows", Path(name), write, rows, options.dates)
            measure("  loading", Path(name), read)


if __name__ == "__main__":
    main()
