"""From a config's entry to a dataset."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from tgsweep.data.dataset import Dataset
from tgsweep.data.readers import read_negatives, read_stream
from tgsweep.data.sources import Conversations, FileSource
from tgsweep.data.splits import split_and_transform
from tgsweep.data.synthetic import conversations
from tgsweep.data.tgb import TGBFolder
from tgsweep.errors import InputError


def load(source: FileSource | Conversations, data_seed: int | None = None) -> Dataset:
    if isinstance(source, Conversations):
        with _about(source.name):
            return split_and_transform(conversations.generate(source, data_seed or 0), source)
    with _about(source.path):
        if source.path.is_dir():
            folder = TGBFolder(source.path)
            dataset = split_and_transform(folder.stream(), source)
            if source.negatives is None and source.split is None and not source.transformed:
                return folder.with_negatives(dataset)
        else:
            dataset = split_and_transform(read_stream(source), source)
    if source.negatives is None:
        return dataset
    with _about(source.negatives):
        return replace(dataset, given_negatives=read_negatives(source, source.negatives, dataset))


@contextmanager
def _about(subject: object) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from error
