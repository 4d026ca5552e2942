"""A column of a user's table, which can say where each of its values came from."""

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
    values: pa.ChunkedArray  # strings, trimmed and never empty; a feature's may be numbers
    places: np.ndarray  # of each value in its file, from 1
    unit: str = "line"
    files: tuple[tuple[str, int], ...] = ()  # where several are joined: each name, and its end

    @classmethod
    def joined(cls, parts: Sequence[Self], names: Sequence[str]) -> Self:
        stops = np.cumsum([len(part.places) for part in parts]).tolist()
        return cls(
            pa.chunked_array([chunk for part in parts for chunk in part.values.chunks]),
            np.concatenate([part.places for part in parts]),
            parts[0].unit,
            tuple(zip(names, stops, strict=True)),
        )

    def error(self, row: int, problem: str) -> InputError:
        file = next((f"{name}: " for name, stop in self.files if row < stop), "")
        return InputError(
            f"{file}{self.unit} {self.places[row]}: {self.values[row].as_py()!r} {problem}"
        )

    def with_decimal_points(self) -> pa.ChunkedArray:
        """1,5 as 1.5. Where every comma could be a thousands mark, as in 1,234, none is changed."""
        values = self.values
        if pc.all(pc.match_substring_regex(values, r"^[+-]?\d+(,\d+)?([eE][+-]?\d+)?$")).as_py():
            decimal = r",(\d\d?|\d{4,})\b|^[+-]?(0|\d{4,}),"
            if pc.any(pc.match_substring_regex(values, decimal)).as_py():
                return pc.replace_substring(values, ",", ".")
        return values

    def numbers(self, name: str) -> np.ndarray:  # [rows, width] float32
        """A column of lists, such as embeddings, gives several numbers a row."""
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
            values = pc.if_else(pc.match_substring_regex(text, NUMBER), text, None).cast(
                pa.float64()
            )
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
    """The distinct labels, sorted so that row order plays no part, and each column as ids."""
    with ThreadPoolExecutor() as threads:  # Arrow hashes without the GIL
        encoded = list(
            threads.map(lambda each: each.values.dictionary_encode().combine_chunks(), columns)
        )
    labels = pc.unique(pa.chunked_array([each.dictionary for each in encoded])).sort()
    ids = [
        pc.index_in(each.dictionary, labels).to_numpy().astype(np.int64)[each.indices.to_numpy()]
        for each in encoded
    ]
    return labels.to_numpy(zero_copy_only=False), ids
