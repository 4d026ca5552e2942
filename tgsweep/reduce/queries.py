"""A run's predictions, query by query, in the user's own ids and times."""

import numpy as np
import pandas as pd

from tgsweep.data.tables.times import Clock
from tgsweep.errors import InputError
from tgsweep.evaluation.protocol import EvalProtocol
from tgsweep.store.contents import Contents, Trial


def labelled_queries(
    contents: Contents, run: Trial, split: str, clock: Clock | None
) -> pd.DataFrame:
    entry, parts = run.cell.dataset, []
    dated = contents.manifest.dated(entry.name, clock)
    labels = contents.folder.dataset(entry.checksum).stream.labels
    for protocol in run.cell.protocols:
        taken = run.record and run.record.is_evaluated(protocol)
        if not (taken and isinstance(protocol, EvalProtocol) and protocol.split == split):
            continue
        found = contents.folder.predictions(run.id, protocol)
        time = found.time if entry.ticks_per_unit == 1 else found.time / entry.ticks_per_unit
        columns = vars(found) | {
            "src": labels[found.src],
            "rel": np.array(entry.relations)[found.rel],
            "dst": labels[found.dst],
            "time": pd.to_datetime(time, unit="s") if dated else time,
            "history": protocol.history,
            "negatives": protocol.negatives.label,
            "filter": protocol.filter,
        }
        del columns["rival_scores"]
        stored = {name: column for name, column in columns.items() if column is not None}
        parts.append(pd.DataFrame(stored))
    if not parts:
        raise InputError(f"{run.cell.model} has no predictions for a split called {split!r}")
    return pd.concat(parts, ignore_index=True).drop(columns=["rel"] * (len(entry.relations) == 1))
