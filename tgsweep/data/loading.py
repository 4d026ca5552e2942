"""From a config's entry to a dataset."""

from collections.abc import Iterator
from contextlib import contextmanager

from tgsweep.data.dataset import Dataset
from tgsweep.data.readers import read_stream
from tgsweep.data.sources import Conversations, FileSource
from tgsweep.data.splits import split_and_transform
from tgsweep.data.synthetic import conversations
from tgsweep.errors import InputError


def load(source: FileSource | Conversations, data_seed: int | None = None) -> Dataset:
    if isinstance(source, Conversations):
        with _about(source.name):
            return split_and_transform(conversations.generate(source, data_seed or 0), source)
    with _about(source.path):
        return split_and_transform(read_stream(source), source)


@contextmanager
def _about(subject: object) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from error
