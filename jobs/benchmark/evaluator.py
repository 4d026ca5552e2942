"""Times ranking given scores beside TGB's evaluator, from the py-tgb package."""

import argparse
from functools import partial
from importlib import import_module
from timeit import repeat

import numpy as np
import torch

from tgsweep.evaluation.metrics import per_query
from tgsweep.evaluation.ranks import count_dense, require_finite
from tgsweep.models.base import SCORES_PER_CALL
from tgsweep.trial.device import keep_freed_memory


def ours(scores: np.ndarray) -> float:
    """Column 0 is the answer. In blocks, as when ranking against all nodes."""
    blocks = torch.from_numpy(scores).split(SCORES_PER_CALL // scores.shape[1])
    counts = [count_dense(require_finite(each)[:, 1:], each[:, 0]) for each in blocks]
    above, tied, _ = torch.cat(counts, 1).numpy()
    return float(per_query("mrr", above, tied, "mean").mean())


def theirs(scores: np.ndarray, rows_per_call: int) -> float:
    evaluator = import_module("tgb.linkproppred.evaluate").Evaluator("tgbl-wiki")
    asked = (
        {"y_pred_pos": part[:, 0], "y_pred_neg": part[:, 1:], "eval_metric": ["mrr"]}
        for part in np.split(scores, len(scores) // rows_per_call)
    )
    return float(np.mean([evaluator.eval(each)["mrr"] for each in asked]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queries", type=int, default=20_000)
    parser.add_argument("--rivals", type=int, nargs="+", default=[20, 1000])
    options = parser.parse_args()
    torch.set_num_threads(1)
    keep_freed_memory()
    for rivals in options.rivals:
        scores = np.random.default_rng(0).random((options.queries, 1 + rivals), np.float32).round(2)
        sides = {
            "tgsweep": partial(ours, scores),
            "TGB, a query a call as in its examples": partial(theirs, scores, 1),
            "TGB, in one call": partial(theirs, scores, len(scores)),
        }
        for side, rank in sides.items():
            seconds = min(repeat(rank, number=1, repeat=3))
            print(f"{rivals} rivals, {side}: {1000 * seconds:,.1f} ms, MRR {rank():.6f}")


if __name__ == "__main__":
    main()
