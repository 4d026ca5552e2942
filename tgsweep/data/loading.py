"""Loading the dataset that an entry of a config describes."""

from dataclasses import replace

from tgsweep.data.catalog import Source
from tgsweep.data.dataset import Dataset, Stream
from tgsweep.data.public.downloads import fetch
from tgsweep.data.public.tgb import TGBFolder
from tgsweep.data.readers.events import read_negatives, read_stream
from tgsweep.data.readers.features import dyglib_arrays, read_node_features
from tgsweep.data.readers.knowledge_graphs import read_knowledge_graph
from tgsweep.data.sources import Conversations, FileSource
from tgsweep.data.split_files import has_split_files
from tgsweep.data.splits import hold_out_nodes, split_and_transform
from tgsweep.data.synthetic import conversations, shifts
from tgsweep.errors import InputError, about
from tgsweep.protocols import STRICT, ProtocolRules


def load(source: Source, data_seed: int | None = None, rules: ProtocolRules = STRICT) -> Dataset:
    if isinstance(source, FileSource):
        source = on_disk(source)
        dataset = prepare(source, read(source, rules.keeps_row_order), rules.keeps_row_order)
    else:
        with about(source.name):
            if isinstance(source, Conversations):
                stream = conversations.generate(source, data_seed or 0)
            else:
                stream = shifts.generate(source, data_seed or 0)
            dataset = split_and_transform(stream, source)
    if not rules.holds_out_nodes:
        return dataset
    with about(source.name):
        if dataset.stream.graph.relations > 1 or dataset.stream.split_times:
            raise InputError(
                "`protocol: dyglib` is for plain graphs, without relations or a split of their own"
            )
        return hold_out_nodes(dataset)


def on_disk(source: FileSource) -> FileSource:
    return source.model_copy(update={"path": fetch(source.known)}) if source.known else source


def read(source: FileSource, keep_order: bool = False) -> Stream:
    """Read the events as the source lists them, with any node features."""
    with about(source.path):
        if source.holds_facts:
            stream = read_knowledge_graph(source)
        elif _is_tgb(source):
            stream = TGBFolder(source.path).stream()
        else:
            stream = read_stream(source, keep_order)
    return with_node_features(source, stream)


def _is_tgb(source: FileSource) -> bool:
    return source.path.is_dir() and not has_split_files(source.path)


def with_node_features(source: FileSource, stream: Stream) -> Stream:
    array = dyglib_arrays(source.path)[1] if source.features is None else None
    if not (origins := source.node_features or ([array] if array else [])):
        return stream
    features, notes = read_node_features(origins, stream)
    return replace(stream, node_features=features, notes=(*stream.notes, *notes))


def prepare(source: FileSource, stream: Stream, keep_order: bool = False) -> Dataset:
    """Add the reverses that the source asks for, split the stream, and read given negatives."""
    with about(source.path):
        if source.inverse and stream.first_destination:
            raise InputError("its format is bipartite; for inverses, set `bipartite: false`")
        if source.inverse:
            stream = stream.with_inverses()
        elif stream.undirected or source.undirected:
            stream = replace(stream, undirected=True).in_both_directions()
        dataset = split_and_transform(stream, source, keep_order)
        as_shipped = source.negatives is None and source.split is None and not source.transformed
        if as_shipped and _is_tgb(source):
            return TGBFolder(source.path).with_negatives(dataset)
    if source.negatives is None:
        return dataset
    with about(source.negatives):
        return replace(dataset, given_negatives=read_negatives(source, source.negatives, dataset))
