"""Detecting a text file's separator, header and first row from its first lines."""

import csv
import re
from itertools import pairwise

from tgsweep.data.tables.column_roles import NODE_NAMES, ColumnSpec, Layout, node_layout, plain_name
from tgsweep.errors import InputError

# `#tag,bob,5` is a row: a comment has a space after its mark, or no digit. `sep=;` is Excel's.
_COMMENT = re.compile(r"[#%]+(\s|\D*$)|sep=.$")
_FACTS = {"src": 0, "rel": 1, "dst": 2, "time": 3}
_KONECT = {"src": 0, "dst": 1, "time": 3}
_JODIE = "useriditemidtimestampstatelabelcommaseparatedlistoffeatures"

Rows = list[tuple[int, str]]  # the lines that are neither blank nor comments, numbered from 0


def detect_layout(head: list[str], spec: ColumnSpec) -> Layout:
    rows = [row for row in enumerate(head) if row[1].strip(" \t,;|") and not _COMMENT.match(row[1])]
    if not rows:
        raise InputError("there are no rows")
    for (_, header), (number, line) in pairwise(rows[:10]):
        if plain_name(header) == _JODIE:
            return _as_jodie(spec, header, number, line)
    separator = _separator([line for _, line in rows[-20:]])
    if "node" in spec.wanted:
        return _nodes_in_text(rows, separator)
    layout = _by_header(spec, head, rows, separator) or _by_position(spec, head, rows, separator)
    kinds = {"bip": "bipartite", "sym": "undirected"}
    konect = re.match(r"%\s*(bip|sym)\s", head[0])
    return layout._replace(declared=konect and kinds[konect[1]])  # type: ignore[arg-type]


def _as_jodie(spec: ColumnSpec, header: str, number: int, line: str) -> Layout:
    """The layout of JODIE's files, whose header has one name for all the features."""
    separator = _separator([header])
    width = len(_fields(line, separator))
    names = [*_fields(header, separator)[:4], *(f"feature {n}" for n in range(width - 4))]
    spec = spec._replace(bipartite=True, usual_features=range(4, width))
    return spec.among(names)._replace(separator=separator, skip=number, declared="bipartite")


def _by_header(
    spec: ColumnSpec, head: list[str], rows: Rows, separator: str | None
) -> Layout | None:
    if all(isinstance(column, int) for column in spec.wanted.values()):
        return None
    for number, line in enumerate(head):
        names = _fields(line.lstrip("#% ") if _COMMENT.match(line) else line, separator)
        if all(spec.candidates(names).values()):
            skip = next((row for row, _ in rows if row > number), number + 1)
            return spec.among(names)._replace(separator=separator, skip=skip)
    return None


def _by_position(spec: ColumnSpec, head: list[str], rows: Rows, separator: str | None) -> Layout:
    number, line = next((row for row in rows if not _is_title(row[1], separator)), rows[0])
    first = _fields(line, separator)
    positions = {role: place for role, place in spec.wanted.items() if isinstance(place, int)}
    if spec.facts:
        time = first[min(positions.get("time", 3), len(first) - 1)]
        if len(first) >= len(_FACTS) and _has_digit(time):
            positions = _FACTS | positions
    elif not positions:
        konect = head[0].startswith("%")  # whose third column is a weight
        usual = _KONECT if konect else {role: place for place, role in enumerate(spec.wanted)}
        if len(first) == max(usual.values()) + 1 and _has_digit(first[usual["time"]]):
            positions = usual
    named = any(isinstance(place, str) for place in spec.wanted.values())
    if named or positions.keys() != spec.wanted.keys():
        raise spec.unclear_error(first, f"from line {number + 1}, {line[:80]!r}")
    numeric = first[min(positions.get("time", positions.get("id", 0)), len(first) - 1)].strip()
    if numeric and not _has_digit(numeric):
        return spec.checked(Layout(separator, number + 1, len(first), positions, first))
    return spec.checked(Layout(separator, number, len(first), positions))


def _nodes_in_text(rows: Rows, separator: str | None) -> Layout:
    number, line = next((row for row in rows if not _is_title(row[1], separator)), rows[0])
    first = _fields(line, separator)
    words = any(re.match(r"\s*(?!nan|inf)[^\W\d]", field, re.IGNORECASE) for field in first[1:])
    header = words or plain_name(first[0]) in NODE_NAMES
    return node_layout(separator, number + header, first if header else (), len(first))


def _separator(rows: list[str]) -> str | None:
    sniffer = csv.Sniffer()
    sniffer.preferred = ["\t", ";", "|", ","]  # a comma may also be part of a date or a number
    try:
        return sniffer.sniff("\n".join(rows), "".join(sniffer.preferred)).delimiter
    except csv.Error:
        return None


def _fields(line: str, separator: str | None) -> list[str]:
    return next(csv.reader([line], delimiter=separator), []) if separator else line.split()


def _is_title(line: str, separator: str | None) -> bool:
    return sum(map(bool, _fields(line, separator))) == 1 and line.strip(' "')[:1].isalpha()


def _has_digit(field: str) -> bool:
    return any(map(str.isdigit, field))
