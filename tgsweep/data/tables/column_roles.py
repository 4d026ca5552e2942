"""Deciding which column of a table has which role, from the settings and the column names."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from tgsweep.data.tables.columns import all_shown, shown
from tgsweep.data.tables.layout import Layout
from tgsweep.data.tables.times import is_day, is_time_of_day
from tgsweep.errors import InputError, nearest

# Compared without case, spaces or punctuation. Names after a bar count only if none before it does.
_USUAL_NAMES = {
    "src": "src source sourceid srcid sourcenode from fromid fromnodeid sender senderid u"
    " | node1 user1 id1 nodea fromnode srcnode fromaddress",
    "dst": "dst destination dest target destinationid targetid dstid targetnode to toid tonodeid"
    " recipient receiver recipientid receiverid i v"
    " | node2 user2 id2 nodeb tonode dstnode toaddress recipients",
    "time": "time timestamp ts t datetime unixtime unixts date"
    " | timestamps unixtimestamp unixreviewtime",
    "negative": "negative candidate",
}
# Users and items often share numbers, so these count only where the two sides are kept apart.
_BIPARTITE_NAMES = {
    "src": "user userid | reviewerid customerid visitorid",
    "dst": "item itemid | movie movieid product productid businessid asin",
}
# In a knowledge graph alone: elsewhere a subject may be a mail's.
_FACT_NAMES = {
    "src": "subject subjectid head headid s h",
    "rel": "relation relationid relationtype rel predicate r p",
    "dst": "object objectid tail tailid o",
}
NODE_NAMES = ("", "id", "node", "nodeid", "name", "label", "user", "userid", "item", "itemid")
_RECBOLE_TYPE = re.compile(r":(token|float)(_seq)?$")
_ZONE = re.compile(r"[AP]M|UTC|GMT|Z|[+-]\d\d:?\d\d")

Place = int | str  # a position from 0, or a header name


class ColumnSpec(NamedTuple):
    """The columns to find in a table. With the one role `node`, all others are features."""

    wanted: Mapping[str, Place | None]  # by role; None for a usual name
    bipartite: bool | None = None
    facts: bool = False
    features: Sequence[Place] | None = None
    usual_features: Sequence[Place] = ()  # those of the format
    skip_incomplete: bool | None = None  # None where no setting could leave a row out
    usual_order: Layout | None = None  # that of an earlier file with no header, among several

    def candidates(self, names: Sequence[str]) -> dict[str, list[int]]:
        """The columns that could have each role, going by the settings and the names."""
        plain = list(map(plain_name, names))
        more = _FACT_NAMES if self.facts else _BIPARTITE_NAMES if self.bipartite else {}
        found = {}
        for role, place in self.wanted.items():
            tiers = (table.get(role, "").partition("|")[::2] for table in (_USUAL_NAMES, more))
            usual = (" ".join(tier).split() for tier in zip(*tiers, strict=True))
            matches = ([at for at, name in enumerate(plain) if name in tier] for tier in usual)
            found[role] = next(filter(None, matches), []) if place is None else _find(place, names)
        if "dst" in found and not found["src"] and {"i", "j"} <= set(plain):  # as in SocioPatterns
            ends = {"src": [plain.index("i")], "dst": [plain.index("j")]}
            found |= {role: at for role, at in ends.items() if self.wanted[role] is None}
        given = [found[role] for role, place in self.wanted.items() if place is not None]
        return {
            role: [at for at in places if self.wanted[role] is not None or [at] not in given]
            for role, places in found.items()
        }

    def options(self, layout: Layout, head: Callable[[int], list[str]]) -> dict[str, list[int]]:
        """The `candidates`, checked against the table. A time of day is no rival of its date."""
        found = self.candidates(layout.names)
        for role, place in self.wanted.items():
            if isinstance(place, str) and not found[role]:
                raise _unknown_column(place, layout.names)
        _require_within(layout, [at for places in found.values() for at in places])
        if times := found.get("time"):
            parts = [at for day in times for at in time_of_day(layout, head, day)]
            found["time"] = [at for at in times if at not in parts]
        return found

    def checked(self, layout: Layout, head: Callable[[int], list[str]]) -> Layout:
        """Complete a layout whose roles are known with its features and any time of day."""
        features = []
        for feature in self.usual_features if self.features is None else self.features:
            if not (places := _find(feature, layout.names)):
                raise _unknown_column(str(feature), layout.names)
            if len(places) > 1:
                raise InputError(f"two columns are called {feature!r}")
            features += places
        layout = layout._replace(features=features)
        _require_within(layout, layout.used)
        if len(set(layout.used)) < len(layout.used):
            raise InputError("`columns` and `features` give one column two roles")
        parts = time_of_day(layout, head, layout.positions["time"]) if "time" in self.wanted else []
        if self.bipartite is None and self._names_users_and_items(layout):
            layout = layout.cautioned(
                "The columns name users and items, but one id is one node on both sides. "
                "To keep them apart, set `bipartite: true`"
            )
        return layout._replace(time_of_day=[at for at in parts if at not in layout.used])

    def _names_users_and_items(self, layout: Layout) -> bool:
        return bool(layout.names) and all(
            role in layout.positions
            and plain_name(layout.names[layout.positions[role]]) in names.split()
            for role, names in _BIPARTITE_NAMES.items()
        )


def time_of_day(layout: Layout, head: Callable[[int], list[str]], day: int) -> list[int]:
    """The columns that complete a column of days: the time of day, and any AM, PM or offset."""

    def holds(place: int, test: Callable[[str], object]) -> bool:
        return place < layout.width and bool(values := head(place)) and all(map(test, values))

    if not holds(day, is_day):
        return []
    nearby = [day + 1] if day + 1 < layout.width else []
    if layout.names:  # a duration is written like a time of day, so the name has to fit
        plain = list(map(plain_name, layout.names))
        own = ("time", "timeofday", "timeutc", "hour", "clock", plain[day].replace("date", "time"))
        named = [at for at, name in enumerate(plain) if name in own]
        nearby = named + [at for at in nearby if not plain[at]]
    parts = [at for at in nearby if holds(at, is_time_of_day)][:1]
    while parts and layout.separator is None and holds(parts[-1] + 1, _ZONE.fullmatch):
        parts.append(parts[-1] + 1)
    return parts


def with_node_roles(layout: Layout) -> Layout:
    """The layout of node features. An unnamed column, such as pandas' index, is no feature."""
    names, plain = layout.names, list(map(plain_name, layout.names))
    called = [place for place, name in enumerate(plain) if name in ("id", "node", "nodeid")]
    node = called[0] if called and plain[0] not in NODE_NAMES[1:] else 0
    features = [at for at in range(layout.width) if at != node and (not names or names[at])]
    if not features:
        raise InputError("expected a node's id in the first column, and its features in the others")
    return layout._replace(positions={"node": node}, features=features)


def plain_name(name: str) -> str:
    return re.sub(r"[\W_]", "", _RECBOLE_TYPE.sub("", name)).casefold()


def are_placeholders(names: Sequence[str]) -> bool:
    """Whether a header only counts the columns, as pandas' 0, 1, 2 and R's V1, V2, V3 do."""
    plain = list(map(plain_name, names))
    plain = plain[plain[:1] == [""] :]  # an index has no name
    first = re.fullmatch(r"(v|x|c|f|col|column|field|var|)([01])", plain[0]) if plain else None
    if not first or first[0] == "1":  # 1, 2, 3 is an event
        return False
    return plain == [f"{first[1]}{int(first[2]) + at}" for at in range(len(plain))]


def _find(column: Place, names: Sequence[str]) -> list[int]:
    if isinstance(column, int):
        return [column]
    if column in names:
        return [place for place, name in enumerate(names) if name == column]
    return [place for place, name in enumerate(names) if plain_name(name) == plain_name(column)]


def _unknown_column(name: str, names: Sequence[str]) -> InputError:
    if not names:
        return InputError(f"unknown column {shown(name)}: there is no header, so give positions")
    guess = nearest(name, names[:1000])
    hint = f"; did you mean {shown(guess)}?" if guess else "."
    return InputError(f"unknown column {shown(name)}{hint} Valid: {all_shown(names)}")


def _require_within(layout: Layout, places: Sequence[int]) -> None:
    if max(places, default=0) >= layout.width:
        raise InputError(
            f"there are only {layout.width} columns in its first row; positions count from 0"
        )
