"""Columns of a user's table, which keep the file and line of each value for error messages."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tgsweep.errors import InputError, listed

NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
MISSING = ("", *r"NA N/A n/a #N/A <NA> NaN nan NaT null NULL None \N".split())
LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
LIST_SEPARATOR = "\x1f"  # between the destinations of one row
_WHOLE = r"^(-?\d+(\.0*)?|\d(\.\d+)?[eE]\+\d\d?)$"  # as pandas, R and NumPy write 5
_SHOWN_CHARACTERS, _SHOWN_ITEMS = 60, 12


@dataclass(frozen=True)
class Column:
    """One column of a table, with the place that each value came from."""

    values: pa.ChunkedArray  # strings, trimmed and never empty; a feature's may be numbers
    places: np.ndarray  # of each value in its file, from 1
    unit: str = "line"
    files: tuple[tuple[str, int], ...] = ()  # for joined files: each one's name and end row

    @classmethod
    def joined(cls, parts: Sequence[Self], names: Sequence[str]) -> Self:
        values = pa.chunked_array([chunk for part in parts for chunk in part.values.chunks])
        places = np.concatenate([part.places for part in parts])
        stops = np.cumsum([len(part.places) for part in parts]).tolist()
        return cls(values, places, parts[0].unit, tuple(zip(names, stops, strict=True)))

    def error(self, row: int, problem: str) -> InputError:
        return InputError(f"{self.where(row)}: {shown(self.values[row].as_py())} {problem}")

    def where(self, row: int) -> str:
        file = next((f"{name}: " for name, stop in self.files if row < stop), "")
        return f"{file}{self.unit} {self.places[row]}"

    def holds(self, characters: str) -> bool:
        """Whether any value may hold one of these. Searching the text's memory is many times
        faster than searching each value."""
        texts = map(bytes, _memory_of(self.values))
        return any(each in text for text in texts for each in characters.encode())

    def repeated(self, counts: np.ndarray) -> Self:
        """Repeat each value as often as `counts` says."""
        rows, stops = np.repeat(np.arange(len(counts)), counts), np.cumsum(counts)
        files = tuple((name, int(stops[stop - 1])) for name, stop in self.files)
        return replace(self, values=self.values.take(rows), places=self.places[rows], files=files)

    def with_decimal_points(self) -> pa.ChunkedArray:
        """Rewrite 1,5 as 1.5, unless every comma could be a thousands mark, as in 1,234."""
        values = self.values
        if pc.all(pc.match_substring_regex(values, r"^[+-]?\d+(,\d+)?([eE][+-]?\d+)?$")).as_py():
            decimal = r",(\d\d?|\d{4,})\b|^[+-]?(0|\d{4,}),"
            if pc.any(pc.match_substring_regex(values, decimal)).as_py():
                return pc.replace_substring(values, ",", ".")
        return values

    def numbers(self, name: str) -> np.ndarray:  # [rows, width] float32
        """Parse a feature. A column of lists, such as embeddings, gives several numbers a row."""
        values, width = self.values, 1
        if isinstance(values.type, LISTS):
            widths = pc.list_value_length(values).fill_null(-1).to_numpy()
            if (uneven := widths != (width := max(0, int(widths[0])))).any():
                raise self.error(uneven.argmax(), f"in {name} is not a list of {width} numbers")
            values = pc.list_flatten(values)
        try:  # without doubling a large table of embeddings
            values = values if values.type == pa.float32() else values.cast(pa.float64(), False)
        except pa.ArrowNotImplementedError as error:
            raise InputError(f"{name} holds {values.type}, and a feature is a number") from error
        except pa.ArrowInvalid:  # text that is no number becomes NaN, to be reported below
            text = self.with_decimal_points() if values is self.values else values
            is_number = pc.match_substring_regex(text, NUMBER)
            values = pc.if_else(is_number, text, None).cast(pa.float64())
        with np.errstate(over="ignore"):
            numbers = np.add(values.to_numpy(), 0, dtype=np.float32)  # -0 is 0
        if not (finite := np.isfinite(numbers)).all():
            raise self.error(finite.argmin() // width, f"in {name} is not a plain, finite number")
        return numbers.reshape(len(self.places), width)

    def first_repeat(self) -> int | None:
        repeated = pc.index_in(self.values, self.values).to_numpy() < np.arange(len(self.places))
        return int(repeated.argmax()) if repeated.any() else None

    def ids_among(self, labels: Sequence[str] | np.ndarray, problem: str) -> np.ndarray:
        ids = find_labels(self.values, pa.array(labels, pa.string()))
        if ids.null_count:
            raise self.error(ids.is_null().to_numpy().argmax(), problem)
        return ids.to_numpy().astype(np.int64)


def shown(value: object) -> str:
    """A value as a message quotes it, which is short whatever the file holds."""
    text = repr(value)
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}..."


def all_shown(values: Sequence[str]) -> str:
    cut = (value if len(value) <= 30 else f"{value[:27]}..." for value in values)
    return listed(list(map(shown, cut)), _SHOWN_ITEMS)


def is_number(text: str) -> bool:
    return bool(re.match(NUMBER, text))


def as_text(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """A column as a CSV would have it."""
    if pa.types.is_timestamp(values.type):
        values = values.cast(pa.timestamp("us"), safe=False)
    return values.cast(pa.string()).fill_null("")


def as_labels(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Trim and normalise text. Most needs neither, which its bytes show at little cost."""
    codes = [np.frombuffer(text, np.uint8) for text in _memory_of(values)]
    if any(each.max() > 127 for each in codes):
        return pc.utf8_normalize(pc.utf8_trim_whitespace(values), "NFC")
    spaced = any(each.min() <= ord(" ") for each in codes)
    return pc.utf8_trim_whitespace(values) if spaced else values


def _memory_of(values: pa.ChunkedArray) -> list[pa.Buffer]:
    """The bytes of a column of text, and perhaps of other values that it was sliced from."""
    return [text for chunk in values.chunks if (text := chunk.buffers()[2])]


def number(*columns: Column) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the distinct labels, sorted so that row order has no effect, and the columns' ids."""
    with ThreadPoolExecutor() as threads:  # Arrow hashes without the GIL
        jobs = threads.map(lambda each: each.values.dictionary_encode().combine_chunks(), columns)
        encoded = list(jobs)
    distinct = pa.concat_arrays([each.dictionary for each in encoded])
    merged, plain = distinct.dictionary_encode(), _as_integers(distinct)
    if plain is not distinct and len(pc.unique(plain)) < len(merged.dictionary):  # 5 and 5.0
        merged = plain.dictionary_encode()
    order = pc.sort_indices(merged.dictionary).to_numpy()
    places = order.argsort()[merged.indices.to_numpy()]
    parts = np.split(places, np.cumsum([len(each.dictionary) for each in encoded[:-1]], dtype=int))
    ids = [part[each.indices.to_numpy()] for part, each in zip(parts, encoded, strict=True)]
    return merged.dictionary.take(order).to_numpy(zero_copy_only=False), ids


def find_labels(values: pa.Array | pa.ChunkedArray, labels: pa.Array) -> pa.Array | pa.ChunkedArray:
    """Each value's place among the labels, or null. Among whole numbers, 5.0 finds 5."""
    places = pc.index_in(values, labels)
    if not places.null_count:
        return places
    return pc.coalesce(places, pc.index_in(_as_integers(values), _as_integers(labels)))


def _as_integers(labels: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Spell 5.0 as 5 and 1e+05 as 100000, if every label is a whole number."""
    if not pc.all(pc.match_substring_regex(labels[:100], _WHOLE)).as_py():
        return labels
    if pc.all(pc.ascii_is_decimal(labels)).as_py():
        return labels
    if not pc.all(pc.match_substring_regex(labels, _WHOLE)).as_py():
        return labels
    distinct = pc.unique(labels)
    written = [f"{Decimal(each):f}" if "+" in each else each for each in distinct.to_pylist()]
    plain = pc.replace_substring_regex(pa.array(written), r"\.0*$", "")
    return plain.take(pc.index_in(labels, distinct))
