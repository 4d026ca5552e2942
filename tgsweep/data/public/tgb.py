"""Dataset folders of the Temporal Graph Benchmark, with its ids, split and negatives.

TGB's negatives name nodes by ids that follow the file's row order, so the row order matters here.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tgsweep.data.dataset import Dataset, Ragged, Stream
from tgsweep.data.public import safe_pickle
from tgsweep.data.sampling_config import Negatives
from tgsweep.errors import InputError, unknown
from tgsweep.graph.events import Events

_MAX_ID = 10**8
_KEYS_PER_BLOCK = 2**16
Features = Callable[[np.ndarray], np.ndarray]


class Layout(NamedTuple):
    """The columns that follow `time, src, dst` in a TGB edge list."""

    relation: bool = False
    features: Features | None = None  # from the remaining columns
    bipartite: bool = False  # then a row starts `src, dst, time, label`, with integer ids


_LAYOUTS = {
    **dict.fromkeys(
        ("tgbl-wiki", "tgbl-subreddit", "tgbl-lastfm", "tgbl-uci", "tgbl-enron"),
        Layout(features=lambda columns: columns, bipartite=True),
    ),
    **dict.fromkeys(
        ("tgbl-review", "tgbl-coin"),
        Layout(features=lambda weight: np.log2(np.where(weight == 0, 1, weight))),
    ),
    "tgbl-comment": Layout(features=lambda words_and_score: words_and_score / [5000, 1]),
    "tgbl-flight": Layout(),
    **dict.fromkeys(
        ("tkgl-smallpedia", "tkgl-wikidata", "tkgl-polecat", "tkgl-icews", "tkgl-yago"),
        Layout(relation=True),
    ),
    **dict.fromkeys(("thgl-software", "thgl-github", "thgl-myket"), Layout(relation=True)),
    "thgl-forum": Layout(relation=True, features=lambda words_and_score: words_and_score / 10_000),
}

TGB_NAMES = tuple(_LAYOUTS)


def edge_lists(folder: Path) -> list[Path]:
    """The folder's TGB edge lists, with the latest version first."""
    files = [*folder.glob("*_edgelist_v2.csv"), *folder.glob("*_edgelist.csv")]
    return [file for file in files if "_static_" not in file.name]


class TGBFolder:
    """A reader for one TGB dataset's edge list and negatives."""

    def __init__(self, folder: Path) -> None:
        if not (files := edge_lists(folder)):
            raise InputError(
                "a folder must be a knowledge graph or a stream, with train and test files, "
                "or a TGB dataset, with a <name>_edgelist.csv. For other files in a folder, give "
                "a glob, as in 'parts/*.csv'"
            )
        self._edges = files[0]
        self.name = self._edges.name.partition("_")[0]
        if self.name not in _LAYOUTS:
            raise InputError(unknown("TGB dataset", self.name, _LAYOUTS))
        self._layout = _LAYOUTS[self.name]

    def stream(self) -> Stream:
        try:
            stream = self._read()
        except (pa.ArrowException, OSError, ValueError, IndexError) as error:
            raise InputError(f"{self._edges.name} is not as TGB ships it: {error}") from error
        pa.default_memory_pool().release_unused()  # before the negatives need the room
        share, time = 0.1 if self.name == "tkgl-yago" else 0.15, stream.events.time
        val, test = np.floor(np.quantile(time, [1 - share - share, 1 - share])).astype(int) + 1
        notes = (f"TGB's {self.name}, from {self._edges.name}, with its ids and split",)
        return replace(stream, split_times=(int(val), int(test)), notes=notes)

    def with_negatives(self, dataset: Dataset) -> Dataset:
        if self.name.startswith("tkgl") and self.name != "tkgl-wikidata":
            # These pickles only list the true answers that the time-aware filter removes.
            return replace(dataset, official=Negatives(sampler="all"))
        events = dataset.events
        columns = (events.src, events.dst, events.time)
        if self._layout.relation:
            columns = (events.time, events.src, events.rel)
        blocks: list[tuple[np.ndarray, np.ndarray]] = []
        for split in ("val", "test"):
            stem = self._edges.stem.replace("edgelist", f"{split}_ns")
            keys = [column[dataset.span(split).rows] for column in columns]
            blocks += _listed(self._edges.with_name(f"{stem}.pkl"), keys)
        sizes, values = map(np.concatenate, zip(*blocks, strict=True))
        given = Ragged(np.r_[0, sizes.cumsum()], values)
        if ((given.values < 0) | (given.values >= len(dataset.stream.labels))).any():
            raise InputError("the negatives name nodes that the edge list does not have")
        return replace(dataset, given_negatives=given, official=Negatives(sampler="given"))

    def _read(self) -> Stream:
        layout = self._layout
        named = [] if layout.bipartite else ["f1", "f2", *["f3"] * layout.relation]
        reading = pyarrow.csv.ReadOptions(skip_rows=1, autogenerate_column_names=True)
        types = dict.fromkeys(named, pa.string())
        converting = pyarrow.csv.ConvertOptions(column_types=types, null_values=[])
        columns = pyarrow.csv.read_csv(self._edges, reading, convert_options=converting).columns
        rel, relations, first_destination = None, [""], 0
        if layout.bipartite:
            src, dst = (pc.cast(column, pa.int64()).to_numpy() for column in columns[:2])
            if min(src.min(), dst.min()) < 0 or max(src.max(), dst.max()) > _MAX_ID:
                raise ValueError(f"ids must be from 0 to {_MAX_ID:,}")
            first_destination, time, rest = int(src.max()) + 1, columns[2], columns[4:]
            labels = np.r_[:first_destination, : dst.max() + 1].astype(str).astype(object)
            dst = dst + first_destination
        else:
            time, rest = columns[0], columns[3 + layout.relation :]
            labels, (src, dst) = _first_seen(*columns[1:3])
        if self.name in ("tkgl-smallpedia", "tkgl-wikidata"):
            names, (rel,) = _first_seen(columns[3])
            relations = list(names)
        elif layout.relation:
            rel = pc.cast(columns[3], pa.uint16()).to_numpy().astype(np.int64)
            relations = [str(relation) for relation in range(rel.max() + 1)]
        features = None
        if layout.features and rest:
            features = layout.features(np.column_stack(rest).astype(float))
            if not np.isfinite(features).all():
                raise ValueError("a feature is not a finite number")
        if pa.types.is_date(time.type):
            time = time.cast(pa.timestamp("s")).cast(pa.int64())
        ticks = time.to_numpy().astype(np.int64)  # TGB drops fractions
        del columns, time, rest
        events = Events.from_rows(src, dst, ticks, rel, features)
        stream = Stream(events, labels, tuple(relations), first_destination)
        return stream.with_inverses() if self.name.startswith("tkgl") else stream


def _listed(path: Path, keys: list[np.ndarray]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the number of negatives of each key, and the negatives, in blocks of keys."""
    table = safe_pickle.load(path)
    for start in range(0, len(keys[0]), _KEYS_PER_BLOCK):
        block = (column[start : start + _KEYS_PER_BLOCK].tolist() for column in keys)
        try:
            rows = [np.asarray(table[key]).reshape(-1) for key in zip(*block, strict=True)]
            yield np.array([len(row) for row in rows]), np.concatenate(rows).astype(np.int32)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise InputError(
                f"{path.name} has no negatives for the event {error}; "
                "it is probably from another version of the dataset"
            ) from error


def _first_seen(*columns: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """Number the columns' labels in the order in which they first occur, row by row."""
    chunks = [chunk for column in columns for chunk in column.chunks]
    encoded = pa.chunked_array(chunks).dictionary_encode().combine_chunks()
    ids = encoded.indices.to_numpy().reshape(len(columns), -1)
    order = pc.unique(pa.array(ids.T.reshape(-1))).to_numpy()
    return encoded.dictionary.take(order).to_numpy(zero_copy_only=False), order.argsort()[ids]
