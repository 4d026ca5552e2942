"""Datasets and predictions as Parquet, and a generator's weights as NumPy arrays."""

import io
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tgsweep.data.dataset import Dataset, Ragged, Stream
from tgsweep.data.sampling_config import ProbeTraining
from tgsweep.graph.events import Events
from tgsweep.graph.truth import Truth
from tgsweep.store import checksums

ABOUT, TRUTH = "dataset.json", "truth.npz"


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
    with pq.ParquetWriter(sink, table.schema, compression="zstd") as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({checksums.KEY: checksums.BLANK})
    return checksums.filled(bytes(sink.getvalue()))


def decode(content: bytes) -> dict[str, np.ndarray]:
    def array(column: pa.ChunkedArray) -> np.ndarray:
        if pa.types.is_null(column.type):
            return np.zeros((len(column), 0), np.float32)
        if pa.types.is_fixed_size_list(column.type):
            return np.asarray(column.combine_chunks().flatten()).reshape(len(column), -1)
        return column.to_numpy()

    with pq.ParquetFile(pa.BufferReader(content), pre_buffer=False) as file:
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
        files[TRUTH] = checksums.in_zip(archive.getvalue())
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
        "files": list(files),
    }
    return {**files, ABOUT: checksums.in_json(json.dumps(about, indent=1).encode())}


def decode_dataset(files: Mapping[str, Any]) -> Dataset:
    """Puts a dataset together from its decoded files, by name."""
    about, nodes, given = files[ABOUT], files["nodes.parquet"], None
    if "negatives.parquet" in files:
        offsets = files["negative_offsets.parquet"]["offset"]
        given = Ragged(offsets, files["negatives.parquet"]["node"])
    stream = Stream(
        Events(**files["events.parquet"]),
        nodes["label"],
        tuple(about["relations"]),
        about["first_destination"],
        about["ticks_per_unit"],
        nodes["features"],
        truth=files.get(TRUTH),
        undirected=about.get("undirected", False),
    )
    times, held_out = (about["val_time"], about["test_time"]), nodes.get("held_out")
    probe_training = ProbeTraining(**about.get("lesson", {}))
    return Dataset(stream, *times, given, held_out=held_out, probe_training=probe_training)


def decode_truth(content: bytes) -> Truth:
    with np.load(io.BytesIO(content)) as archive:
        return Truth(**archive)
