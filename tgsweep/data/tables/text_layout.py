"""Detecting a text file's separator, header and first row from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from tgsweep.data.tables.column_roles import NODE_NAMES, ColumnSpec, are_placeholders, plain_name
from tgsweep.data.tables.columns import MISSING, is_number
from tgsweep.data.tables.layout import Layout
from tgsweep.data.tables.times import is_date, is_day, is_time_of_day
from tgsweep.errors import InputError

SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas"}  # by preference
# `#tag,bob,5` is a row: a comment has a space after its mark, or no digit. `sep=;` is Excel's.
_COMMENT = re.compile(r"[#%]+(\s|\D*$)|sep=.$")
_SKIPPED = re.compile(rf"[\s,;|]*$|{_COMMENT.pattern}")
_JODIE = re.compile(r"user(id)?item(id)?timestampstatelabelcommaseparatedlistoffeatures$")
_DECLARED = {
    "bipartite": re.compile(r"%\s*bip\s"),
    "undirected": re.compile(r"%\s*sym\s|%+MatrixMarket.* symmetric"),
}

Lines = list[tuple[int, str]]  # those that are neither blank nor comments, numbered from 0
Rows = list[list[str]]


def detect_layout(head: list[str], spec: ColumnSpec, separator: str | None) -> tuple[Layout, Rows]:
    """The layout without roles, and the first rows. Give the `separator` if the format has one."""
    lines = [row for row in enumerate(head) if not _SKIPPED.match(row[1])]
    if head and re.match(r"%+MatrixMarket", head[0]):
        lines = lines[1:]  # the matrix's size
    if not lines:
        raise InputError("there are no rows")
    separator = separator or _separator([line for _, line in lines[-20:]], len(spec.wanted))
    layout = _as_jodie(lines) or _by_header(spec, head, lines, separator)
    layout = layout or _by_first_row(spec, lines, separator)
    rows = _rows(lines, layout.skip, layout.separator)
    if layout.names and rows:
        layout = _aligned(layout, rows)
    for kind, mark in _DECLARED.items():
        if mark.match(head[0]):
            layout = layout._replace(declared=kind)  # type: ignore[arg-type]
    if {"user_id:token", "item_id:token"} <= set(layout.names):  # RecBole
        layout = layout._replace(declared="bipartite")
    layout = layout._replace(weighted=head[0].startswith("%") and not layout.names)  # KONECT
    return layout, [row for row in rows if len(row) == layout.width]


def _separator(lines: list[str], columns: int) -> str | None:
    sniffer = csv.Sniffer()
    sniffer.preferred = list(SEPARATORS)  # a comma may also be part of a date or a number
    words = [line.split() for line in lines]
    try:
        found = sniffer.sniff("\n".join(lines), "".join(SEPARATORS))
    except csv.Error:
        if all(row[0].count("::") >= 2 for row in words[1:] or words):  # an IPv6 address has one
            return "::"
        quoted = any(re.search(r'(^| )"[^"]*"( |$)', line) for line in lines)
        return " " if quoted and not any("\t" in line for line in lines) else None
    if found.delimiter == "\t" and len(set(map(len, words[1:]))) == 1:  # perhaps spaces as well
        fields = min(sum(map(bool, line.split("\t"))) for line in lines[1:])
        numeric = all(is_number(word) for row in words[1:] for word in row)
        if fields < len(words[-1]) and (numeric or fields < columns):
            return None
    return found.delimiter


def _as_jodie(lines: Lines) -> Layout | None:
    """The layout of JODIE's files, whose header has one name for all the features."""
    for (_, header), (number, line) in pairwise(lines[:10]):
        if _JODIE.search(plain_name(header)):
            separator = _separator([header], 1)
            names, width = _fields(header, separator)[:-1], len(_fields(line, separator))
            features = range(len(names), width)
            names += [f"feature {n}" for n in range(len(features))]
            return Layout(width, names, separator, number, features=features, declared="bipartite")
    return None


def _by_header(
    spec: ColumnSpec, head: list[str], lines: Lines, likeliest: str | None
) -> Layout | None:
    """Look for a line that names every role, above the events. It may be a comment."""
    if all(isinstance(column, int) for column in spec.wanted.values()):
        return None
    # Free text, such as a mail's body, can hide the separator from the sniffer.
    for separator in dict.fromkeys([likeliest, *SEPARATORS]):
        for number, names in _possible_headers(head, separator, len(spec.wanted)):
            if all(spec.candidates(names).values()) and len(names) >= len(spec.wanted):
                skip = next((row for row, _ in lines if row > number), number + 1)
                widths = set(map(len, _rows(lines, skip, separator)))
                trusted = separator == likeliest and not _COMMENT.match(head[number])
                if trusted or len(names) in widths or not widths:
                    return Layout(len(names), names, separator, skip)
    return None


def _possible_headers(
    head: list[str], separator: str | None, columns: int
) -> Iterator[tuple[int, list[str]]]:
    events = 0
    for number, line in enumerate(head):
        comment = _COMMENT.match(line)
        fields = _fields(line.lstrip("#% ") if comment else line, separator)
        yield number, fields
        full = not comment and sum(map(bool, fields)) >= columns
        events = events + 1 if full and any(map(_is_value, fields)) else 0
        if events == 3:
            return


def _by_first_row(spec: ColumnSpec, lines: Lines, separator: str | None) -> Layout:
    """The first row is a header if it has words where the next rows have numbers or dates."""
    below = ((at, _fields(line, separator)) for at, line in lines)
    number, first = next(
        (row for row in below if not _is_title(row[1])),
        (lines[0][0], _fields(lines[0][1], separator)),
    )
    rows = _rows(lines, number + 1, separator)
    if len(first) < 3 <= min(map(len, rows), default=0) and all(map(str.isdigit, first)):
        layout = _by_first_row(spec, [line for line in lines if line[0] > number], separator)
        return layout.cautioned(f"Line {number + 1} is taken for the graph's size, and left out")
    rows = [row for row in rows if len(row) >= len(first)]
    layout = Layout(len(first), (), separator, number)
    numeric = spec.wanted.get("time", spec.wanted.get("id"))
    if "node" in spec.wanted:
        words = any(re.match(r"\s*(?!nan|inf)[^\W\d]", each, re.IGNORECASE) for each in first[1:])
        header = words or plain_name(first[0]) in NODE_NAMES
    elif are_placeholders(first) and (first[0] == "0" or not _is_value(first[0])):
        header = first[0] != "0" or not _could_be_an_event(rows, len(first))
        if not header:
            caution = f"Line {number + 1} is read as an event. If it is pandas' header, delete it"
            layout = layout.cautioned(caution)
    elif isinstance(numeric, int) and numeric < len(first):
        value = first[numeric].strip()
        header = value not in MISSING and not any(map(str.isdigit, value))
        header = header or _words_over_values([value], [[row[numeric]] for row in rows])
    else:
        usual = spec._replace(wanted=dict.fromkeys(spec.wanted))
        named = sum(map(bool, usual.candidates(first).values())) > 1
        header = (named and not any(map(_is_value, first))) or _words_over_values(first, rows)
    return layout._replace(names=first, skip=number + 1) if header else layout


def _words_over_values(first: list[str], rows: Rows) -> bool:
    if any(_is_value(field) or field in MISSING[1:] for field in first):
        return False
    return any(_is_value(field) for row in rows[:5] for field in row)


def _could_be_an_event(rows: Rows, width: int) -> bool:
    """Whether 0, 1, 2 and so on are like the values below them, and break no column's order."""
    for place in range(width if len(rows) > 1 else 0):
        numbers = np.array([float(row[place]) for row in rows if is_number(row[place])])
        if len(numbers) < 2:
            return False
        gap = max(1, np.diff(np.sort(numbers)).max())
        rising = place > 1 and len(numbers) > 9 and (np.diff(numbers) >= 0).all()
        if place < numbers.min() - 3 * gap or (rising and place > numbers[0]):
            return False
    return True


def _aligned(layout: Layout, rows: Rows) -> Layout:
    """Line a header up with rows that have more fields than it has names, or fewer."""
    names, width = list(layout.names), Counter(map(len, rows)).most_common(1)[0][0]
    columns = list(zip(*(row for row in rows if len(row) == width), strict=True))
    while len(names) > width and not names[-1]:
        names.pop()
    clocks = [
        place
        for place in range(1, width if layout.separator in (None, " ") else 0)
        if all(map(is_day, columns[place - 1])) and all(map(is_time_of_day, columns[place]))
    ]
    trailing = not any(columns[-1])
    if width - len(names) - len(clocks) - trailing == 1 and _are_row_names(columns[0], layout):
        names.insert(0, "")
    for place in clocks:
        if len(names) < width - trailing:
            names.insert(place, "")
    if trailing and len(names) == width - 1:
        names.append("")
    return layout._replace(names=names, width=len(names))


def _are_row_names(values: tuple[str, ...], layout: Layout) -> bool:
    """Whether a column is R's row numbers, for which `write.table` writes no heading."""
    if len(set(values)) < max(2, len(values)) or not all(map(str.isdecimal, values)):
        return False
    quoted = layout.separator == " "  # its default, in which sorted rows keep their old numbers
    return quoted or all(int(left) < int(right) for left, right in pairwise(values))


def _rows(lines: Lines, skip: int, separator: str | None) -> Rows:
    below = [line for number, line in lines if number >= skip]
    return [[field.strip() for field in _fields(line, separator)] for line in below]


def _fields(line: str, separator: str | None) -> list[str]:
    if separator is None or len(separator) > 1 or '"' not in line:
        return line.split(separator)
    return next(csv.reader([line], delimiter=separator), [])


def _is_title(fields: list[str]) -> bool:
    """Whether a line is a lone cell, such as a heading or the number of rows."""
    filled = list(filter(None, fields))
    if len(filled) != 1:
        return False
    return not all(map(_is_value, filled[0].split())) or (len(fields) == 1 and fields[0].isdigit())


def _is_value(field: str) -> bool:
    return is_number(field.strip().replace(",", ".")) or is_date(field.strip())
