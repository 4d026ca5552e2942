"""Deciding which column of a table has which role, from the settings and the column names."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from tgsweep.errors import InputError, unknown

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
NODE_NAMES = ("", "id", "node", "nodeid", "name", "label", "user", "userid", "item", "itemid")
_SHOWN = 5  # columns of a kind

Place = int | str  # a position from 0, or a header name


class Layout(NamedTuple):
    """Where a table's rows start, how they are separated, and which column has which role."""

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
    """The columns to find in a table. With the one role `node`, all others are features."""

    wanted: Mapping[str, Place | None]  # by role; None for a usual name
    bipartite: bool | None = None
    facts: bool = False
    features: Sequence[Place] | None = None
    usual_features: Sequence[Place] = ()  # those of the format

    def among(self, names: Sequence[str]) -> Layout:
        """Find the layout of a table whose columns always have names."""
        if "node" in self.wanted:
            return node_layout(None, 0, names, len(names))
        found = self.candidates(names)
        if not all(found.values()):
            raise self.unclear_error(names, f"among {', '.join(map(repr, names[:20]))}")
        return self.checked(Layout(None, 0, len(names), _unique(found, names), names))

    def candidates(self, names: Sequence[str]) -> dict[str, list[int]]:
        more = _FACT_NAMES if self.facts else _BIPARTITE_NAMES if self.bipartite else {}
        return {
            role: _find(place, names, f"{_USUAL_NAMES.get(role, '')} {more.get(role, '')}".split())
            for role, place in self.wanted.items()
        }

    def unclear_error(self, names: Sequence[str], where: str) -> InputError:
        found = self.candidates(names)
        for role, column in self.wanted.items():
            if isinstance(column, str) and not found[role]:
                return InputError(unknown("column", column, names))
        if len(missing := [role for role in found if not found[role]]) == 1:
            return InputError(
                f"cannot tell which column is the {missing[0]} {where}. Give its name or position, "
                f"as in `columns: {{{missing[0]}: {len(names) - 1}}}`"
            )
        example = ", ".join(f"{role}: {place}" for place, role in enumerate(self.wanted))
        hint = "" if self.facts else ", with `bipartite: true` for users and items"
        return InputError(
            f"cannot tell which columns are {', '.join(self.wanted)} {where}. Give their names or "
            f"positions, as in `columns: {{{example}}}`{hint}"
        )

    def checked(self, layout: Layout) -> Layout:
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


def node_layout(separator: str | None, skip: int, names: Sequence[str], width: int) -> Layout:
    """The layout of node features. An unnamed column, such as pandas' index, is no feature."""
    plain = list(map(plain_name, names))
    called = [place for place, name in enumerate(plain) if name in ("id", "node", "nodeid")]
    node = called[0] if called and plain[0] not in NODE_NAMES[1:] else 0
    features = [place for place in range(width) if place != node and (not names or names[place])]
    if not features:
        raise InputError("expected a node's id in the first column, and its features in the others")
    return Layout(separator, skip, width, {"node": node}, names, features)


def plain_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def _find(column: Place | None, names: Sequence[str], usual: Sequence[str] = ()) -> list[int]:
    if isinstance(column, int):
        return [column]
    if column in names:
        return [place for place, name in enumerate(names) if name == column]
    options = usual if column is None else [plain_name(column)]
    return [place for place, name in enumerate(names) if plain_name(name) in options]


def _unique(found: dict[str, list[int]], names: Sequence[str]) -> dict[str, int]:
    for role, places in found.items():
        if len(places) > 1:
            raise InputError(
                f"both {names[places[0]]!r} and {names[places[1]]!r} could be the {role} column; "
                f"choose one, as in `columns: {{{role}: {places[0]}}}`"
            )
    return {role: places[0] for role, places in found.items()}
