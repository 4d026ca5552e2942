"""From written times to int64 ticks. Dates count in seconds, in UTC unless they give an offset."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tgsweep.data.tables import TextColumn
from tgsweep.errors import InputError

_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_MAX_TICK = 2**62  # so that any difference fits


def parse_times(column: TextColumn, time_format: str | None = None) -> tuple[np.ndarray, int]:
    """Ticks, and the smallest power of ten of them to a unit that keeps the times apart."""
    numeric = pc.match_substring_regex(column.values, _NUMBER).to_numpy()
    if time_format or numeric.mean() < 0.5:
        if not time_format and numeric.any():
            raise column.error(numeric.argmax(), "is a number, but the other times are not")
        ticks, per_unit = _dates(column, time_format), 10**6
        while per_unit > 1 and not (ticks % 10).any():
            ticks, per_unit = ticks // 10, per_unit // 10
        return ticks, per_unit
    if not numeric.all():
        raise column.error(numeric.argmin(), "is not a number, as the other times are")

    numbers = pc.cast(column.values, pa.float64()).to_numpy()
    largest = np.abs(numbers).max()
    if largest >= _MAX_TICK:
        raise column.error(np.abs(numbers).argmax(), "is too large for a time (2^62 at most)")
    if pc.all(pc.match_substring_regex(column.values, r"^-?\d+$")).as_py():
        return pc.cast(column.values, pa.int64()).to_numpy(), 1  # exact beyond 2**53
    for per_unit in (10**digits for digits in range(19) if largest * 10**digits < _MAX_TICK):
        ticks = np.round(numbers * per_unit)
        if (ticks / per_unit == numbers).all():
            break
    return ticks.astype(np.int64), per_unit


def ticks_at(moment: str, ticks_per_unit: int) -> int:
    """The first tick at or after a time that a config spells."""
    try:
        ticks, per_unit = parse_times(TextColumn(pa.chunked_array([[moment]]), np.ones(1, int)))
    except InputError as error:
        raise InputError(f"{moment!r} is neither a number nor an ISO date") from error
    return -(-int(ticks[0]) * ticks_per_unit // per_unit)


def ticks_in(duration: float, ticks_per_unit: int) -> int:
    ticks = Decimal(str(duration)) * ticks_per_unit
    if ticks != int(ticks) or ticks >= _MAX_TICK:
        raise InputError(
            f"{duration:g} is not a duration in this data, "
            f"whose times are multiples of {1 / ticks_per_unit:g}"
        )
    return int(ticks)


def _dates(column: TextColumn, time_format: str | None) -> np.ndarray:
    """Microseconds since 1970."""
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
        spelt = text.str.contains(r"\d{4}|\d+[/.-]\w+[/.-]\d") & ~text.str.match(
            r"\d+[:,][\d:.,]+$"
        )
        lenient = text.where(spelt & dates.isna())
        parsed = pd.to_datetime(
            lenient, format="mixed", dayfirst=bool(day_first), utc=True, errors="coerce"
        )
        dates = dates.dt.as_unit("us").fillna(parsed.dt.as_unit("us"))
    failed = (dates.isna() | ~text.str.contains(r"\d")).to_numpy()  # pandas reads "now" as a date
    if failed.any():
        expected = f"a date as in {time_format!r}" if time_format else "a plain number or a date"
        raise column.error(failed[codes].argmax(), f"is not {expected}")
    return dates.dt.as_unit("us").astype("int64").to_numpy()[codes]
