"""Features that come in files of their own: a table of nodes, or NumPy arrays."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tgsweep.data.dataset import Stream
from tgsweep.data.tables.column_roles import ColumnSpec
from tgsweep.data.tables.columns import find_labels, shown
from tgsweep.data.tables.in_memory import InMemory
from tgsweep.data.tables.reading import read_table
from tgsweep.errors import InputError, about


def dyglib_arrays(path: Path) -> tuple[Path | None, Path | None]:
    """The files of edge and node features that DyGLib keeps beside an `ml_<name>.csv`."""
    if not (match := re.fullmatch(r"(ml_.+)\.csv(\.gz)?", path.name)):
        return None, None
    edges, nodes = (path.with_name(f"{match[1]}{end}.npy") for end in ("", "_node"))
    return edges if edges.is_file() else None, nodes if nodes.is_file() else None


def rows_of_array(path: Path, rows: pa.ChunkedArray | pa.Array) -> np.ndarray:
    """Read rows of a .npy file. DyGLib writes zeros for no features, so these give no columns."""
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
        if array.ndim not in (1, 2) or array.dtype.kind not in "biuf":
            raise ValueError(f"it has the shape {array.shape} and the type {array.dtype}")
    except (OSError, ValueError, EOFError, AttributeError) as error:
        raise InputError(f"this is not a matrix of numbers: {error}") from error
    if not array.any():
        return np.empty((len(rows), 0), np.float32)
    whole = pc.match_substring_regex(rows, r"^\d{1,18}(\.0*)?$")
    places = np.asarray(pc.if_else(whole, rows, "-1").cast(pa.float64())).astype(np.int64)
    if (outside := (places < 0) | (places >= len(array))).any():
        row = rows[outside.argmax()].as_py()
        raise InputError(f"it has {len(array):,} rows, and none for {shown(row)}")
    with np.errstate(over="ignore"):
        numbers = array[places].astype(np.float32).reshape(len(places), -1) + 0  # -0 is 0
    if (bad := ~np.isfinite(numbers).all(1)).any():
        raise InputError(f"row {places[bad.argmax()]} holds what is not a finite number")
    return numbers


def read_node_features(
    origins: Sequence[Path | InMemory], stream: Stream
) -> tuple[np.ndarray, list[str]]:
    """Return the node features [N, F] and a note on how each file was read. Of two files, one
    is for sources and one for destinations, and each gets its own columns."""
    sides = stream.sides
    if len(origins) > len(sides):
        raise InputError("`node_features` takes one file, or two for a bipartite graph")
    if len(origins) < len(sides):
        for shared in sorted(set(sides[0]) & set(sides[1]))[:1]:
            raise InputError(
                f"{shown(shared)} is both a source and a destination, so give a file for each "
                "side, as in `node_features: [users.csv, items.csv]`"
            )
        sides = [stream.labels]
    blocks, notes = [], []
    for origin, side in zip(origins, sides, strict=True):
        name = (origin.path if isinstance(origin, InMemory) else origin).name
        with about(name):
            block, note = _features_of(origin, pa.array(side, pa.string()))
        blocks.append(block)
        notes.append(f"node features from {name}: {note}")
    if len(blocks) == 1:
        return blocks[0], notes
    first, second = blocks
    below, above = ((0, 0), (0, second.shape[1])), ((0, 0), (first.shape[1], 0))
    return np.concatenate([np.pad(first, below), np.pad(second, above)]), notes


def _features_of(origin: Path | InMemory, labels: pa.Array) -> tuple[np.ndarray, str]:
    if isinstance(origin, Path) and origin.suffix == ".npy":
        return rows_of_array(origin, labels), "a node's id is its row"
    table = read_table(origin, ColumnSpec({"node": 0}))
    listed = table.columns["node"]
    if (repeat := listed.first_repeat()) is not None:
        raise listed.error(repeat, "is listed twice")
    rows = find_labels(labels, listed.values.combine_chunks())
    if rows.null_count:
        first = labels.filter(rows.is_null())[0].as_py()
        raise InputError(f"{rows.null_count:,} nodes have no row, the first of them {shown(first)}")
    unused = len(listed.places) - len(labels)
    note = f"; {unused:,} rows are for nodes in no event" * bool(unused)
    return table.features[rows.to_numpy()], table.description + note
