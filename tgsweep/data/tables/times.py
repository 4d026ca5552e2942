"""Parsing times into int64 ticks. Dates count in seconds, in UTC unless they give an offset."""

import re
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tgsweep.data.tables.columns import NUMBER, Column
from tgsweep.errors import InputError

_MAX_TICK = 2**62  # so that any difference fits
_MICROSECONDS = 10**6


class Times(NamedTuple):
    """A parsed column of times."""

    ticks: np.ndarray
    per_unit: int  # the smallest power of ten that keeps the times apart
    dated: bool


class Clock(NamedTuple):
    """The range and the unit of a dataset's times as they were written, before any transform."""

    first: int  # ticks
    last: int
    ticks_per_unit: int
    dated: bool

    def format(self, ticks: int) -> str:
        if not self.dated:
            return format_time(ticks, self.ticks_per_unit)
        moment = np.datetime64(int(ticks) * (_MICROSECONDS // self.ticks_per_unit), "us")
        return np.datetime_as_string(moment, "auto").replace("T", " ")


def format_time(ticks: int, ticks_per_unit: int) -> str:
    return f"{Decimal(int(ticks)) / ticks_per_unit:f}"


def parse_times(column: Column, time_format: str | None = None) -> Times:
    if time_format:
        return _from_microseconds(_dates(column, time_format))
    if (whole := _cast(column, pa.int64())) is not None:  # exact beyond 2**53
        _require_in_range(column, whole.astype(float))
        return Times(whole, 1, dated=False)
    for zone in (None, "UTC"):  # ISO dates without offsets, and with
        if (dates := _cast(column, pa.timestamp("us", zone))) is not None:
            return _from_microseconds(dates.view(np.int64))

    text = column.with_decimal_points()
    numeric = pc.match_substring_regex(text, NUMBER).to_numpy()
    if numeric.mean() < 0.5:
        if numeric.any():
            raise column.error(numeric.argmax(), "is a number, but the other times are not")
        return _from_microseconds(_dates(column, None))
    if not numeric.all():
        raise column.error(numeric.argmin(), "is not a number, as the other times are")
    numbers = pc.cast(text, pa.float64()).to_numpy()
    largest = _require_in_range(column, numbers)
    for per_unit in (10**digits for digits in range(19) if largest * 10**digits < _MAX_TICK):
        ticks = np.round(numbers * per_unit)
        if (ticks / per_unit == numbers).all():
            break
    return Times(ticks.astype(np.int64), per_unit, dated=False)


def _cast(column: Column, kind: pa.DataType) -> np.ndarray | None:
    with suppress(pa.ArrowInvalid):
        column.values[:1].cast(kind)  # failing on every value takes seconds
        return column.values.cast(kind).to_numpy()
    return None


def _require_in_range(column: Column, numbers: np.ndarray) -> float:
    if (largest := np.abs(numbers).max()) >= _MAX_TICK:
        raise column.error(np.abs(numbers).argmax(), "is too large for a time (2^62 at most)")
    return largest


def _from_microseconds(ticks: np.ndarray) -> Times:
    common = int(np.gcd.reduce(ticks % _MICROSECONDS))
    unit = next(10**digits for digits in range(6, -1, -1) if common % 10**digits == 0)
    return Times(ticks // unit, _MICROSECONDS // unit, dated=True)


def parse_moment(moment: str) -> Times:
    """Parse one time that is given in a config or an option."""
    try:
        return parse_times(Column(pa.chunked_array([[moment]]), np.ones(1, int)))
    except InputError as error:
        raise InputError(f"{moment!r} is neither a number nor an ISO date") from error


def ticks_at(moment: str, ticks_per_unit: int) -> int:
    """The first tick at or after the given time."""
    ticks, per_unit, _ = parse_moment(moment)
    return -(-int(ticks[0]) * ticks_per_unit // per_unit)


def ticks_in(duration: float, ticks_per_unit: int) -> int:
    ticks = Decimal(str(duration)) * ticks_per_unit
    if ticks != int(ticks) or ticks >= _MAX_TICK:
        raise InputError(
            f"{duration:g} is not a duration in this data, "
            f"whose times are multiples of {1 / ticks_per_unit:g}"
        )
    return int(ticks)


def _dates(column: Column, time_format: str | None) -> np.ndarray:
    """Parse dates into microseconds since 1970. Where a space separates the day from the time of
    day, the two are parsed separately, as a large file has few distinct values of either."""
    day = re.match(r"(.*\d) (?=\d{1,2}:\d\d)", column.values[0].as_py())
    words = day[1].count(" ") + 1 if day else 0
    patterns = (time_format or "").split(" ")
    if day and (not time_format or "".join(patterns[words : words + 1]).startswith(("%H", "%I"))):
        with suppress(InputError, pa.ArrowInvalid):  # then it is explained for the whole value
            parts = pc.split_pattern(column.values, " ", max_splits=words)
            clocks = pc.binary_join_element_wise("1970-01-01", pc.list_element(parts, words), " ")
            days = pc.binary_join(pc.list_slice(parts, 0, words), " ")
            del parts
            formats = (" ".join(patterns[:words]), " ".join(["%Y-%m-%d", *patterns[words:]]))
            first, second = (
                _parsed(replace(column, values=text), time_format and pattern)
                for text, pattern in zip((days, clocks), formats, strict=True)
            )
            if np.abs(second).max() < 2 * 86_400 * _MICROSECONDS:  # so no year came after the time
                return first + second
    return _parsed(column, time_format)


def _parsed(column: Column, time_format: str | None) -> np.ndarray:
    import pandas as pd  # slow to import, and most benchmarks have numeric times

    encoded = column.values.combine_chunks().dictionary_encode()
    text, codes = pd.Series(encoded.dictionary.to_pandas()), encoded.indices.to_numpy()
    try:
        dates = pd.to_datetime(text, format=time_format or "ISO8601", utc=True, errors="coerce")
    except ValueError as error:
        raise InputError(f"time_format: {error}") from error
    if not time_format and dates.isna().any():
        leading = text.str.extract(r"(?:^|\s)(\d{1,2})[/.-](\d{1,2})[/.-]\d{2}").astype(float)
        day_first, month_first = ((leading[place] > 12).any() for place in (0, 1))
        unclear = (leading[0].notna() & (leading[0] != leading[1])).to_numpy()
        if day_first == month_first and unclear.any():
            raise column.error(
                unclear[codes].argmax(),
                'could have the day or the month first; set `time_format`, as in "%d/%m/%Y"',
            )
        # The lenient parser would fill a missing date with today's.
        has_day = text.str.contains(r"\d{4}|\d+[/.-]\w+[/.-]\d")
        lenient = text.where(has_day & ~text.str.match(r"\d+[:,][\d:.,]+$") & dates.isna())
        parsed = pd.to_datetime(
            lenient, format="mixed", dayfirst=bool(day_first), utc=True, errors="coerce"
        )
        dates = dates.dt.as_unit("us").fillna(parsed.dt.as_unit("us"))
    failed = (dates.isna() | ~text.str.contains(r"\d")).to_numpy()  # pandas reads "now" as a date
    if failed.any():
        expected = f"a date as in {time_format!r}" if time_format else "a plain number or a date"
        raise column.error(failed[codes].argmax(), f"is not {expected}")
    return dates.dt.as_unit("us").astype("int64").to_numpy()[codes]
