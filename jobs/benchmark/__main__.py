"""Runs the benchmarks in turn, but for `tgb`, beside the peers whose checkouts are given.

Each part is also a script of its own, with more options: `python -m jobs.benchmark.step --help`.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from jobs.benchmark.forecasters import PEERS as REFERENCES

PARTS = {  # and the options that each is handed
    "features": (),
    "step": ("events", "dyglib", "tgm"),
    "trials": ("events", "dyglib"),
    "forecasters": ("facts", *REFERENCES),
    "evaluator": (),
    "ranking": (),
    "peer_ranking": ("events", "dyglib"),
    "all_pairs": (),
    "memory": (),
    "worker_memory": ("events",),
    "loading": (),
    "sweep": (),
    "sharing": (),
    "report": (),
}
_NEEDS_ALL = ("peer_ranking", "worker_memory")  # of their options, and are left out otherwise
_ITS_NAME = {"events": "data", "facts": "data"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--events", type=Path, help="a stream to time the peers on, such as UCI")
    parser.add_argument("--facts", type=Path, help="a knowledge-graph folder, likewise")
    for peer in ("dyglib", "tgm", *REFERENCES):
        parser.add_argument(f"--{peer}", type=Path, help="a checkout")
    options, failed = vars(parser.parse_args()), []
    for part in options["parts"]:
        given = [
            f"--{_ITS_NAME.get(key, key)}={options[key]}" for key in PARTS[part] if options[key]
        ]
        if part in _NEEDS_ALL and len(given) < len(PARTS[part]):
            continue
        print(f"\n== {part}", flush=True)
        if subprocess.call([sys.executable, "-m", f"jobs.benchmark.{part}", *given]):
            failed.append(part)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
