"""Generated inputs of several shapes, each at any size. Nodes grow with the events."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

STREAMS = ("sparse", "snapshots", "bipartite")
FEATURES = 172


def write_stream(kind: str, events: int) -> dict[str, Any]:
    """Writes a file to the working directory, once, and returns its entry for `datasets`.

    sparse: continuous time, no features, ten events a node, and hubs.
    snapshots: 40 timestamps, each of which holds 3% of all pairs.
    bipartite: continuous time, with 172 features an event.
    """
    wide = kind == "bipartite"
    path = Path(f"{kind}-{events}.{'parquet' if wide else 'csv'}").absolute()
    if not path.exists():
        random, dense = np.random.default_rng(7), kind == "snapshots"
        nodes = round((events / 40 / 0.03) ** 0.5) if dense else events // 10
        src, dst = (nodes * random.random((2, events)) ** (1 if dense else 3)).astype(int)
        time = random.integers(40 if dense else 1000 * events, size=events)
        table = pd.DataFrame({"src": src, "dst": dst, "time": time})
        if wide:
            table["x"] = pd.Series(list(random.standard_normal((events, FEATURES), np.float32)))
        (table.to_parquet if wide else table.to_csv)(path, index=False)
    return {"name": kind, "path": str(path)} | (
        {"bipartite": True, "features": "x"} if wide else {}
    )


def knowledge_graph(events: int, generator: str = "homophily") -> dict[str, Any]:
    """40 timestamps. Each fact is two events, one in each direction."""
    entities = max(200, events // 8)
    sizes = {"entities": entities, "timestamps": 40, "facts": events // 80}
    members = {
        "homophily": {"classes": entities // 10},
        "periodicity": {
            f"{label}_entities{when}": entities // share
            for label in ("high", "low")
            for when, share in (("", 8), ("_after", 4))
        },
    }
    return {"generator": generator, "regime": "break", **sizes, **members.get(generator, {})}
