"""Columns of a user's table, which keep the file and line of each value for error messages."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tgsweep.errors import InputError

NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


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
        file = next((f"{name}: " for name, stop in self.files if row < stop), "")
        value = self.values[row].as_py()
        return InputError(f"{file}{self.unit} {self.places[row]}: {value!r} {problem}")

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
        if isinstance(values.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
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
        ids = pc.index_in(self.values, pa.array(labels, pa.string()))
        if ids.null_count:
            raise self.error(ids.is_null().to_numpy().argmax(), problem)
        return ids.to_numpy().astype(np.int64)


def as_labels(values: pa.ChunkedArray) -> pa.ChunkedArray:
    trimmed = pc.utf8_trim_whitespace(values)
    plain = pc.all(pc.string_is_ascii(trimmed)).as_py()
    return trimmed if plain else pc.utf8_normalize(trimmed, "NFC")


def number(*columns: Column) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the distinct labels, sorted so that row order has no effect, and the columns' ids."""
    with ThreadPoolExecutor() as threads:  # Arrow hashes without the GIL
        jobs = threads.map(lambda each: each.values.dictionary_encode().combine_chunks(), columns)
        encoded = list(jobs)
    labels = pc.unique(pa.chunked_array([each.dictionary for each in encoded])).sort()
    ids = [
        pc.index_in(each.dictionary, labels).to_numpy().astype(np.int64)[each.indices.to_numpy()]
        for each in encoded
    ]
    return labels.to_numpy(zero_copy_only=False), ids
