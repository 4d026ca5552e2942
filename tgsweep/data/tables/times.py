"""Parsing times into int64 ticks. Dates count in seconds, in UTC unless they give an offset."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tgsweep.data.tables.columns import NUMBER, Column
from tgsweep.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_MAX_TICK = 2**62  # so that any difference fits
_MICROSECONDS = 10**6
_UNIX_SECONDS = (10**8, 4.2 * 10**9)  # from 1973 to 2103
MIDNIGHT = r"[ T]00:00(:00(\.0+)?)?$"  # as Excel and pandas write a day
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]*"
_DAY = re.compile(
    rf"\d{{1,4}}([/.-])(\d\d?|{_MONTH})\1\d{{1,4}}(?![\d.])|\d{{4}}-\d\d$"
    rf"|\d\d? {_MONTH},? \d{{2,4}}|{_MONTH}\.? +\d\d?,? \d{{2,4}}"
)
_TIME_OF_DAY = re.compile(
    r"([01]?\d|2[0-3]):\d\d(:\d\d([.,]\d+)?)?( ?[A-Za-z]{1,4})?( ?[+-][\d:]+)?"
)
_NUMERIC_DAY = r"(?:^|\s)(\d{1,2})[/.-](\d{1,2})[/.-](\d{2,4})"
_SHORT_YEAR = r"(?:^|\s)\d{1,2}[/. -](?:\d{1,2}|[A-Za-z]{3,})[/. -]\d\d(?:[\s,]|$)"
_NOT_A_TIME = "a plain number or a date. For dates in an unusual form, set `time_format`"
_FIRST_YEAR, _CLEAR_YEARS = 1969, 71  # two digits stand for 1969 to 2039 without a setting
# The zones of RFC 2822 and of central Europe. Other abbreviations each name several zones.
_ZONES = {"EDT": -4, "EST": -5, "CDT": -5, "CST": -6, "MDT": -6, "MST": -7, "PDT": -7, "PST": -8}
_ZONES |= {"CET": 1, "CEST": 2}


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


def is_date(text: str) -> bool:
    """Whether text looks like a date, with or without a weekday and a time of day."""
    return bool(_DAY.match(text) or _DAY.match(re.sub(r"^[A-Za-z]{3,9},? +", "", text)))


def is_day(text: str) -> bool:
    text = re.sub(MIDNIGHT, "", text)
    return (is_date(text) and ":" not in text) or bool(re.fullmatch(r"(19|20)\d{6}", text))


def is_time_of_day(text: str) -> bool:
    return bool(_TIME_OF_DAY.fullmatch(text))


def unix_scales(numbers: np.ndarray) -> np.ndarray:
    """For each number, the units in a second that make it a plausible Unix time, or else 0."""
    scales = np.zeros(len(numbers), np.int64)
    for scale in (1, 10**3, 10**6, 10**9):
        scales[(numbers >= _UNIX_SECONDS[0] * scale) & (numbers < _UNIX_SECONDS[1] * scale)] = scale
    return scales


def parse_times(
    column: Column, time_format: str | None = None, first_year: int | None = None
) -> Times:
    """Parse numbers or dates. `first_year` is the earliest that two digits may stand for."""
    if time_format and time_format != "unix":
        return _from_microseconds(_dates(column, time_format, first_year))
    times = _numbers_or_dates(column, first_year)
    if times.dated:
        return times
    if time_format:
        return _from_unix(column, times)
    first, last = (int(end) // times.per_unit for end in (times.ticks.min(), times.ticks.max()))
    if first >= _UNIX_SECONDS[0] and last > 100 * first:
        scales = unix_scales(times.ticks // times.per_unit)
        if scales.all():
            raise column.error(
                int((scales != scales[0]).argmax()),
                "is in another unit than the first time, as when Unix times mix seconds and "
                "milliseconds. To read each by its size, set `time_format: unix`",
            )
    return times


def _from_unix(column: Column, times: Times) -> Times:
    whole, fraction = np.divmod(times.ticks, times.per_unit)
    scales = np.maximum(unix_scales(whole), np.abs(whole) < _UNIX_SECONDS[0])
    if not scales.all():
        raise column.error(int(scales.argmin()), "is not a Unix time between 1967 and 2103")
    seconds, rest = np.divmod(whole, scales)
    micro = np.round((rest + fraction / times.per_unit) / scales * _MICROSECONDS).astype(np.int64)
    return _from_microseconds(seconds * _MICROSECONDS + micro)


def _numbers_or_dates(column: Column, first_year: int | None) -> Times:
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
        return _from_microseconds(_dates(column, None, first_year))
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


def _dates(column: Column, time_format: str | None, first_year: int | None) -> np.ndarray:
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
                _parsed(replace(column, values=text), time_format and pattern, first_year)
                for text, pattern in zip((days, clocks), formats, strict=True)
            )
            if np.abs(second).max() < 2 * 86_400 * _MICROSECONDS:  # so no year came after the time
                return first + second
    return _parsed(column, time_format, first_year)


def _parsed(column: Column, time_format: str | None, first_year: int | None) -> np.ndarray:
    import pandas as pd  # slow to import, and most benchmarks have numeric times

    encoded = column.values.combine_chunks().dictionary_encode()
    text, codes = pd.Series(encoded.dictionary.to_pandas()), encoded.indices.to_numpy()

    def require_none(wrong: "pd.Series[bool]", problem: str) -> None:
        if wrong.any():
            raise column.error(wrong.to_numpy()[codes].argmax(), problem)

    try:
        dates = pd.to_datetime(text, format=time_format or "ISO8601", utc=True, errors="coerce")
    except (ValueError, re.error) as error:
        raise InputError(f"time_format: {error}") from error
    dates = dates.dt.as_unit("us")
    short_year = pd.Series("%y" in (time_format or ""), text.index)
    if not time_format and dates.isna().any():
        day_first = _day_is_first(text, require_none)
        text = _with_plain_offsets(text)
        # The lenient parser would fill a missing date with today's.
        has_day = text.str.contains(r"\d{4}|\d+[/.-]\w+[/.-]\d")
        lenient = text.where(has_day & ~text.str.match(r"\d+[:,][\d:.,]+$") & dates.isna())
        short_year = dates.isna() & text.str.contains(_SHORT_YEAR)
        parsed = pd.to_datetime(
            lenient, format="mixed", dayfirst=day_first, utc=True, errors="coerce"
        )
        dates = dates.fillna(parsed.dt.as_unit("us"))
    expected = f"a date as in {time_format!r}" if time_format else _NOT_A_TIME
    require_none(dates.isna() | ~text.str.contains(r"\d"), f"is not {expected}")  # nor is "now"
    if short_year.any():  # the parsers choose a century each in its own way
        since = (dates.dt.year - (first_year or _FIRST_YEAR)) % 100
        if first_year is None:
            unclear = short_year & (since >= _CLEAR_YEARS)
            earliest = 1900 + (dates.dt.year[unclear] % 100).min()
            require_none(
                unclear,
                "has a year of two digits, and its century is unclear. Give the earliest year that "
                f"the dates may have, as in `first_year: {earliest}`",
            )
        shifts = ((first_year or _FIRST_YEAR) + since - dates.dt.year).where(short_year, 0)
        for years in set(shifts) - {0}:
            dates = dates.where(shifts != years, dates + pd.DateOffset(years=years))
    return dates.dt.as_unit("us").astype("int64").to_numpy()[codes]


def _day_is_first(
    text: "pd.Series[str]", require_none: Callable[["pd.Series[bool]", str], None]
) -> bool:
    """Tell 03/04/2024 from 04/03/2024 by the other dates, and refuse where they do not say."""
    parts = text.str.extract(_NUMERIC_DAY).astype(float)
    first, second, last = (parts[place] for place in range(3))
    if first.isna().all():
        return False
    sample = text[first.first_valid_index()]
    day, month, year = (
        f'`time_format: "{_pattern(sample, each)}"`' for each in ("dmy", "mdy", "ymd")
    )
    # Days vary more than years, unless the dates are spread over decades.
    if second.max() <= 12 and 1 <= last.min() <= last.max() <= 31:
        require_none(
            first.notna() & (first.nunique() <= last.nunique()),
            f"could have the year or the day first; set {year} or {day}"
            + f" or {month}" * bool(first.max() <= 12),
        )
    day_first = bool(first.max() > 12)
    require_none(
        first.notna() & (first != second) & (day_first == (second.max() > 12)),
        f"could have the day or the month first; set {day} or {month}",
    )
    return day_first


def _pattern(date: str, order: str) -> str:
    """The `strptime` pattern of a date with a numeric day, whose parts are in this order."""

    def day(match: re.Match[str]) -> str:
        codes = order.replace("y", "Y") if len(match[2]) == 4 else order
        return match[1].join(f"%{code}" for code in codes)

    pattern = re.sub(r"\d\d?([/.-])\d\d?[/.-](\d+)", day, date[:60], count=1)
    hour = "%I" if re.search(r"(?i)[ap]m\b", date) else "%H"
    for written, code in (
        (r"\d\d?:\d\d", f"{hour}:%M"),
        (r"(?<=%M):\d\d", ":%S"),
        (r"(?<=%S[.,])\d+", "%f"),
        (r"(?i)(?<!%)[ap]m\b", "%p"),
        (r"[+-]\d\d:?\d\d", "%z"),
        (r"^[A-Za-z]{3}\b", "%a"),
        (r"^[A-Za-z]+day", "%A"),
    ):
        pattern = re.sub(written, code, pattern, count=1)
    return pattern


def _with_plain_offsets(text: "pd.Series[str]") -> "pd.Series[str]":
    """Write each zone as an offset. The lenient parser takes GMT+2 for two hours behind GMT."""
    text = text.str.replace(r"([+-]\d\d:?\d\d|Z) ?[(\[].*[)\]]$", r"\1", regex=True)  # its name
    text = text.str.replace(r"\((.*)\)$", r"\1", regex=True)
    text = text.str.replace(r"(/\d{4}):", r"\1 ", regex=True)  # as in a web server's log
    text = text.str.replace(r"\s*(?:GMT|UTC?)\s*([+-]\d)", r" \1", regex=True)
    text = text.str.replace(r"( [+-]\d\d:?\d\d) [A-Z]{3,5}\b", r"\1", regex=True)
    for zone, hours in _ZONES.items():
        text = text.str.replace(rf" {zone}\b", f" {hours:+03}00", regex=True)
    return text
