"""Datasets and predictions as Parquet, and a generator's weights as NumPy arrays."""

import io
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tgsweep.data.dataset import Dataset, Ragged, Stream
from tgsweep.data.sampling_config import ProbeTraining
from tgsweep.graph.events import Events
from tgsweep.graph.truth import Truth


def encode(arrays: dict[str, np.ndarray]) -> bytes:
    """Encodes arrays as Parquet columns. A matrix becomes fixed-size lists, or nulls at width 0."""

    def column(array: np.ndarray) -> pa.Array:
        if array.ndim == 1:
            return pa.array(array)
        if not array.shape[1]:
            return pa.nulls(len(array))
        return pa.FixedSizeListArray.from_arrays(array.reshape(-1), array.shape[1])

    table = pa.table({name: column(array) for name, array in arrays.items()})
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd")
    return bytes(sink.getvalue())


def decode(path: Path) -> dict[str, np.ndarray]:
    def array(column: pa.ChunkedArray) -> np.ndarray:
        if pa.types.is_null(column.type):
            return np.zeros((len(column), 0), np.float32)
        if pa.types.is_fixed_size_list(column.type):
            return np.asarray(column.combine_chunks().flatten()).reshape(len(column), -1)
        return column.to_numpy()

    with pq.ParquetFile(path, pre_buffer=False) as file:
        table = file.read(use_threads=file.metadata.num_rows > 100_000)
    return dict(zip(table.column_names, map(array, table.columns), strict=True))


def encode_dataset(dataset: Dataset) -> dict[str, bytes]:
    """Encodes a dataset as files, by name. The last file marks the dataset as complete."""
    stream, files = dataset.stream, {}
    if given := dataset.given_negatives:
        files["negative_offsets.parquet"] = encode({"offset": given.offsets})
        files["negatives.parquet"] = encode({"node": given.values})
    if stream.truth:
        np.savez_compressed(archive := io.BytesIO(), **stream.truth._asdict())
        files["truth.npz"] = archive.getvalue()
    masked = {} if dataset.held_out is None else {"held_out": dataset.held_out}
    nodes = {"label": stream.labels, "features": stream.node_feature_table, **masked}
    files["nodes.parquet"] = encode(nodes)
    files["events.parquet"] = encode(vars(stream.events))
    about = {
        "relations": stream.relation_labels,
        "first_destination": stream.first_destination,
        "ticks_per_unit": stream.ticks_per_unit,
        "val_time": dataset.val_time,
        "test_time": dataset.test_time,
        "undirected": stream.undirected,
        "lesson": dataset.probe_training.model_dump(),
    }
    return {**files, "dataset.json": json.dumps(about, indent=1).encode()}


def decode_dataset(folder: Path) -> Dataset:
    about = json.loads((folder / "dataset.json").read_bytes())
    nodes, given = decode(folder / "nodes.parquet"), None
    if (folder / "negatives.parquet").exists():
        offsets = decode(folder / "negative_offsets.parquet")["offset"]
        given = Ragged(offsets, decode(folder / "negatives.parquet")["node"])
    stream = Stream(
        Events(**decode(folder / "events.parquet")),
        nodes["label"],
        tuple(about["relations"]),
        about["first_destination"],
        about["ticks_per_unit"],
        nodes["features"],
        truth=decode_truth(folder),
        undirected=about.get("undirected", False),
    )
    times, held_out = (about["val_time"], about["test_time"]), nodes.get("held_out")
    probe_training = ProbeTraining(**about.get("lesson", {}))
    return Dataset(stream, *times, given, held_out=held_out, probe_training=probe_training)


def decode_truth(folder: Path) -> Truth | None:
    if not (folder / "truth.npz").exists():
        return None
    with np.load(folder / "truth.npz") as archive:
        return Truth(**archive)
