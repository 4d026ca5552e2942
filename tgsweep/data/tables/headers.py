"""From a table's first lines, or its columns' names, to which column is what."""

import csv
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

from tgsweep.errors import InputError, unknown

# `#tag,bob,5` is a row: a comment has a space after its mark, or no digit. `sep=;` is Excel's.
_COMMENT = re.compile(r"[#%]+(\s|\D*$)|sep=.$")
# Compared without case, spaces or punctuation.
_USUAL_NAMES = {
    "src": "src source sourceid srcid sourcenode from fromid fromnodeid sender senderid u",
    "dst": "dst destination dest target destinationid targetid dstid targetnode to toid tonodeid"
    " recipient receiver recipientid receiverid i v",
    "time": "time timestamp ts t datetime unixtime unixts date",
    "negative": "negative candidate",
}
# Users and items often share numbers, so these count only where the two sides are kept apart.
_BIPARTITE_NAMES = {"src": "user userid", "dst": "item itemid"}
# In a knowledge graph alone: elsewhere a subject may be a mail's.
_FACT_NAMES = {
    "src": "subject subjectid head headid s h",
    "rel": "relation relationid relationtype rel predicate r p",
    "dst": "object objectid tail tailid o",
}
_NODE_NAMES = ("", "id", "node", "nodeid", "name", "label", "user", "userid", "item", "itemid")
_FACTS = {"src": 0, "rel": 1, "dst": 2, "time": 3}
_KONECT = {"src": 0, "dst": 1, "time": 3}
_JODIE = "useriditemidtimestampstatelabelcommaseparatedlistoffeatures"
_SHOWN = 5  # columns of a kind

Place = int | str  # a position from 0, or a header name


class Layout(NamedTuple):
    separator: str | None  # None stands for runs of white space
    skip: int  # lines above the first row
    width: int
    positions: dict[str, int]  # by role
    names: Sequence[str] = ()  # empty without a header
    features: Sequence[int] = ()
    declared: Literal["bipartite", "undirected"] | None = None  # by the format itself

    def title(self, place: int) -> str:
        return repr(self.names[place]) if self.names else f"column {place}"

    @property
    def description(self) -> str:
        def listed(places: Sequence[int]) -> str:
            more = f" and {len(places) - _SHOWN} more" * (len(places) > _SHOWN)
            return ", ".join(map(self.title, places[:_SHOWN])) + more

        unread = sorted(set(range(self.width)) - {*self.positions.values(), *self.features})
        parts = [", ".join(f"{role} is {self.title(at)}" for role, at in self.positions.items())]
        parts += [f"features are {listed(self.features)}"] * bool(self.features)
        return "; ".join(parts + [f"not read: {listed(unread)}"] * bool(unread))


class ColumnSpec(NamedTuple):
    """What to find in a table. With the one role `node`, all other columns are features."""

    wanted: Mapping[str, Place | None]  # by role; None for a usual name
    bipartite: bool | None = None
    facts: bool = False
    features: Sequence[Place] | None = None
    usual_features: Sequence[Place] = ()  # those of the format

    def among(self, names: Sequence[str]) -> Layout:
        """For a format whose columns always have names."""
        if "node" in self.wanted:
            return _of_nodes(None, 0, names, len(names))
        found = self._found(names)
        if not all(found.values()):
            raise self._unclear(names, f"among {', '.join(map(repr, names[:20]))}")
        return self._checked(Layout(None, 0, len(names), _unique(found, names), names))

    def in_text(self, head: list[str]) -> Layout:
        rows = [
            (number, line)
            for number, line in enumerate(head)
            if line.strip(" \t,;|") and not _COMMENT.match(line)
        ]
        if not rows:
            raise InputError("there are no rows")
        for (_, header), (number, line) in pairwise(rows[:10]):
            if _plain(header) == _JODIE:
                return self._as_jodie(header, number, line)
        separator = _separator([line for _, line in rows[-20:]])
        if "node" in self.wanted:
            return _nodes_in_text(rows, separator)
        layout = self._by_header(head, rows, separator) or self._by_position(head, rows, separator)
        kinds = {"bip": "bipartite", "sym": "undirected"}
        konect = re.match(r"%\s*(bip|sym)\s", head[0])
        return layout._replace(declared=konect and kinds[konect[1]])  # type: ignore[arg-type]

    def _as_jodie(self, header: str, number: int, line: str) -> Layout:
        """Its header has one name for all the features."""
        separator = _separator([header])
        width = len(_fields(line, separator))
        names = [*_fields(header, separator)[:4], *(f"feature {n}" for n in range(width - 4))]
        request = self._replace(bipartite=True, usual_features=range(4, width))
        return request.among(names)._replace(separator=separator, skip=number, declared="bipartite")

    def _by_header(
        self, head: list[str], rows: list[tuple[int, str]], separator: str | None
    ) -> Layout | None:
        if all(isinstance(column, int) for column in self.wanted.values()):
            return None
        for number, line in enumerate(head):
            names = _fields(line.lstrip("#% ") if _COMMENT.match(line) else line, separator)
            if all((found := self._found(names)).values()):
                skip = next((row for row, _ in rows if row > number), number + 1)
                return self._checked(
                    Layout(separator, skip, len(names), _unique(found, names), names)
                )
        return None

    def _by_position(
        self, head: list[str], rows: list[tuple[int, str]], separator: str | None
    ) -> Layout:
        number, line = next((row for row in rows if not _is_title(row[1], separator)), rows[0])
        first = _fields(line, separator)
        positions = {role: place for role, place in self.wanted.items() if isinstance(place, int)}
        if self.facts:
            time = first[min(positions.get("time", 3), len(first) - 1)]
            if len(first) >= len(_FACTS) and _has_digit(time):
                positions = _FACTS | positions
        elif not positions:
            konect = head[0].startswith("%")  # whose third column is a weight
            usual = _KONECT if konect else {role: place for place, role in enumerate(self.wanted)}
            if len(first) == max(usual.values()) + 1 and _has_digit(first[usual["time"]]):
                positions = usual
        named = any(isinstance(place, str) for place in self.wanted.values())
        if named or positions.keys() != self.wanted.keys():
            raise self._unclear(first, f"from line {number + 1}, {line[:80]!r}")
        numeric = first[min(positions.get("time", positions.get("id", 0)), len(first) - 1)].strip()
        if numeric and not _has_digit(numeric):
            return self._checked(Layout(separator, number + 1, len(first), positions, first))
        return self._checked(Layout(separator, number, len(first), positions))

    def _found(self, names: Sequence[str]) -> dict[str, list[int]]:
        more = _FACT_NAMES if self.facts else _BIPARTITE_NAMES if self.bipartite else {}
        return {
            role: _find(place, names, f"{_USUAL_NAMES.get(role, '')} {more.get(role, '')}".split())
            for role, place in self.wanted.items()
        }

    def _unclear(self, names: Sequence[str], where: str) -> InputError:
        found = self._found(names)
        for role, column in self.wanted.items():
            if isinstance(column, str) and not found[role]:
                return InputError(unknown("column", column, names))
        if len(missing := [role for role in found if not found[role]]) == 1:
            return InputError(
                f"cannot tell which column is the {missing[0]} {where}. Give its name or position, "
                f"as in `columns: {{{missing[0]}: {len(names) - 1}}}`"
            )
        example = ", ".join(f"{role}: {place}" for place, role in enumerate(self.wanted))
        return InputError(
            f"cannot tell which columns are {', '.join(self.wanted)} {where}. Give their names or "
            f"positions, as in `columns: {{{example}}}`"
            + ", with `bipartite: true` for users and items"
            * (not self.facts)
        )

    def _checked(self, layout: Layout) -> Layout:
        features = []
        for feature in self.usual_features if self.features is None else self.features:
            if len(places := _find(feature, layout.names)) != 1:
                problem = f"two columns are called {feature!r}"
                raise InputError(problem if places else unknown("column", feature, layout.names))
            features += places
        used = [*layout.positions.values(), *features]
        if max(used) >= layout.width:
            raise InputError(
                f"there are only {layout.width} columns in its first row; positions count from 0"
            )
        if len(set(used)) < len(used):
            raise InputError("`columns` and `features` give one column two roles")
        return layout._replace(features=features)


def _nodes_in_text(rows: list[tuple[int, str]], separator: str | None) -> Layout:
    number, line = next((row for row in rows if not _is_title(row[1], separator)), rows[0])
    first = _fields(line, separator)
    words = any(re.match(r"\s*(?!nan|inf)[^\W\d]", field, re.IGNORECASE) for field in first[1:])
    header = words or _plain(first[0]) in _NODE_NAMES
    return _of_nodes(separator, number + header, first if header else (), len(first))


def _of_nodes(separator: str | None, skip: int, names: Sequence[str], width: int) -> Layout:
    """A column without a name, such as pandas' index, is no feature."""
    plain = list(map(_plain, names))
    called = [place for place, name in enumerate(plain) if name in ("id", "node", "nodeid")]
    node = called[0] if called and plain[0] not in _NODE_NAMES[1:] else 0
    features = [place for place in range(width) if place != node and (not names or names[place])]
    if not features:
        raise InputError("expected a node's id in the first column, and its features in the others")
    return Layout(separator, skip, width, {"node": node}, names, features)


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


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def _has_digit(field: str) -> bool:
    return any(map(str.isdigit, field))


def _find(column: Place | None, names: Sequence[str], usual: Sequence[str] = ()) -> list[int]:
    if isinstance(column, int):
        return [column]
    if column in names:
        return [place for place, name in enumerate(names) if name == column]
    options = usual if column is None else [_plain(column)]
    return [place for place, name in enumerate(names) if _plain(name) in options]


def _unique(found: dict[str, list[int]], names: Sequence[str]) -> dict[str, int]:
    for role, places in found.items():
        if len(places) > 1:
            raise InputError(
                f"both {names[places[0]]!r} and {names[places[1]]!r} could be the {role} column; "
                f"choose one, as in `columns: {{{role}: {places[0]}}}`"
            )
    return {role: places[0] for role, places in found.items()}
