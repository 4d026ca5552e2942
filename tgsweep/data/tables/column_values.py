"""Telling columns apart by their values, where neither the settings nor the names do.

Only a table without a header is read on this evidence, and only if no column is left to choose
from. Otherwise the evidence becomes the example in a refusal.
"""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from tgsweep.data.tables.column_roles import ColumnSpec, are_placeholders, plain_name, time_of_day
from tgsweep.data.tables.columns import MISSING, all_shown, as_labels, as_text
from tgsweep.data.tables.layout import Layout
from tgsweep.data.tables.times import is_date, unix_scales
from tgsweep.errors import InputError

_SAMPLE = 50_000  # rows, spread over the table
_FACTS = {"src": 0, "rel": 1, "dst": 2, "time": 3}
_TIME_FIRST = {"src": 1, "dst": 2, "time": 0}
_HINTS = {
    "src": re.compile(r"^(src|source|from|send|caller)"),
    "dst": re.compile(r"^(dst|dest|target|to(?!tal|pic|ken)|rec[ei][ip]|callee)"),
    "rel": re.compile(r"^(rel(ation.*)?|predicate)$"),
    "time": re.compile(r"time|date|created|sent$|when|year|epoch|step|snapshot"),
    "amount": re.compile(r"weight|rating|score|amount|value|price|count$|duration|stars|label"),
}

Positions = dict[str, int]


class Profile(NamedTuple):
    """What a sample of a column's values is like."""

    name: str
    rows: int
    distinct: frozenset[str]
    numbers: np.ndarray | None  # if all are numbers
    dated: bool

    @classmethod
    def of(cls, name: str, column: pa.ChunkedArray) -> Self:
        values: list[str] = []
        with suppress(pa.ArrowException):  # a column of lists has no text
            sample = column.take(np.arange(0, len(column), 1 + len(column) // _SAMPLE))
            texts = (text.removesuffix(".0") for text in as_labels(as_text(sample)).to_pylist())
            values = [text for text in texts if text not in MISSING]
        numbers = None
        with suppress(pa.ArrowInvalid):
            points = pa.array([value.replace(",", ".") for value in values], pa.string())
            numbers = points.cast(pa.float64()).to_numpy() if values else None
        dated = bool(values) and numbers is None and all(map(is_date, values[:100]))
        return cls(plain_name(name), len(values), frozenset(values), numbers, dated)

    @property
    def unix(self) -> bool:
        """Whether nearly all values are Unix times. An unknown time is often 0."""
        return self.numbers is not None and bool(np.mean(unix_scales(self.numbers) > 0) > 0.95)

    @property
    def in_order(self) -> bool:
        """Whether the values rise or fall, perhaps in a few runs, as joined files do."""
        steps = np.diff(self.numbers) if self.numbers is not None else np.zeros(0)
        fewer, more = sorted([(steps < 0).sum(), (steps > 0).sum()])
        return bool(more and fewer <= min(3, more // 20))

    @property
    def years(self) -> bool:
        return self.numbers is not None and bool((np.abs(self.numbers - 1950) <= 150).all())

    @property
    def rating(self) -> bool:
        """Whether the values are unordered, and stars up to 5 or signed votes up to 10."""
        if self.numbers is None or self.in_order:
            return False
        low, high = self.numbers.min(), self.numbers.max()
        return bool(0 < low <= high <= 5 or -10 <= low < 0 < high <= 10)

    @property
    def row_number(self) -> bool:
        return self.in_order and len(self.distinct) == self.rows and not self.unix

    @property
    def amount(self) -> bool:
        fractions = self.numbers is not None and bool((self.numbers % 1).any())
        return fractions or self.hints("amount")

    def hints(self, role: str) -> bool:
        return role in _HINTS and bool(_HINTS[role].search(self.name))

    def shared(self, other: Self) -> float:
        """The share of the two columns' distinct values that both have."""
        return len(self.distinct & other.distinct) / max(1, len(self.distinct | other.distinct))


def by_values(
    spec: ColumnSpec,
    layout: Layout,
    options: Mapping[str, list[int]],
    head: Callable[[int], list[str]],
    columns: Mapping[int, pa.ChunkedArray],
) -> Layout:
    """Give each role a column, or refuse with the likeliest `columns` setting."""
    known = {role: places[0] for role, places in options.items() if len(places) == 1}
    names = layout.names or [""] * layout.width
    no_header = not layout.names or are_placeholders(names)
    parts = {part for at in columns for part in time_of_day(layout, head, at)}
    aside = {*parts, *(spec.features or ()), *[0] * (bool(layout.names) and not names[0])}
    found = {at: Profile.of(names[at], each) for at, each in columns.items() if at not in aside}
    empty = [at for at, column in found.items() if not (column.rows or at in known.values())]
    found = {at: column for at, column in found.items() if at not in empty}
    # An empty column at the end is a stray separator. Elsewhere it may have been meant for a role.
    gap = min(empty, default=layout.width) < max(found, default=0)
    if (
        no_header
        and (spec.facts or not gap)
        and (usual := _usual_order(spec, layout, known, found))
    ):
        return usual._replace(positions={role: usual.positions[role] for role in spec.wanted})
    raise _unclear(spec, layout, options, found, head)


def _usual_order(
    spec: ColumnSpec, layout: Layout, known: Positions, found: Mapping[int, Profile]
) -> Layout | None:
    free = [at for at in found if at not in known.values()]
    missing = [role for role in spec.wanted if role not in known]
    if spec.usual_order and spec.usual_order.width == layout.width:
        return layout._replace(positions=spec.usual_order.positions)
    if spec.facts:
        if layout.width < len(_FACTS):
            return None
        rel, dst = (found.get(_FACTS[role]) for role in ("rel", "dst"))
        few = dst and dst.numbers is not None and 3 * len(dst.distinct) <= dst.rows
        if few and rel and dst and not known and len(rel.distinct) > len(dst.distinct):
            raise InputError(
                "the third column looks like a rating or a weight, not an object. For events, set "
                "`columns: {src: 0, dst: 1, time: 3}`, with `bipartite: true` for users and items. "
                "For facts, set `columns: {src: 0, rel: 1, dst: 2, time: 3}`"
            )
        return layout._replace(positions=_FACTS | known)
    if layout.weighted and not known and "dst" in missing and len(free) >= 3:
        time = found[free[-1]]
        if len(free) == 4 or (len(free) == 3 and (time.unix or time.dated)):
            return layout._replace(positions={"src": 0, "dst": 1, "time": free[-1]})
        return None
    if missing == ["src", "dst", "time"] and len(free) >= 3:
        first, second, third, *others = (found[at] for at in free)
        # SocioPatterns adds each person's class, as in `t i j Ci Cj`.
        classes = third.numbers is not None and all(
            each.numbers is None and not each.dated for each in others
        )
        if others and not classes:
            return None
        if _time_is_first(first, second, third, bool(spec.bipartite), not others):
            return layout._replace(positions=known | {r: free[at] for r, at in _TIME_FIRST.items()})
        if second.dated or (second.unix and not (first.unix or third.unix or third.in_order)):
            return None
    if len(free) != len(missing):
        return None
    positions = known | dict(zip(missing, free, strict=True))
    if "time" in missing and "dst" in positions:
        layout = _doubted(layout, positions["time"], found[free[0]], found[positions["time"]])
    return layout._replace(positions=positions)


def _time_is_first(
    first: Profile, second: Profile, third: Profile, bipartite: bool, may_be_last: bool
) -> bool:
    """Choose between `t i j` and `i j t`, and refuse where both fit."""
    if first.dated or third.dated or first.numbers is None:
        return first.dated and not third.dated
    if third.numbers is None:
        return second.numbers is None and (first.unix or first.years or second.shared(third) > 0)
    unix = first.unix and not (second.unix or third.unix)
    if unix and first.in_order:
        return True
    if third.in_order or (third.unix and not second.unix):
        return False
    # The two ends of an edge draw on the same ids, and the times do not.
    ends = second.shared(third) > max(0.3, 2 * first.shared(second))
    apart = len(first.distinct & (second.distinct | third.distinct)) < len(first.distinct) / 2
    if ends and apart and not bipartite and (first.in_order or unix):
        return True
    if may_be_last and (unix or (ends and (first.in_order or (apart and not bipartite)))):
        raise InputError(
            "cannot tell whether the time is the first column or the last. Set "
            "`columns: {time: 0, src: 1, dst: 2}` or `columns: {src: 0, dst: 1, time: 2}`"
        )
    return False


def _doubted(layout: Layout, place: int, first: Profile, time: Profile) -> Layout:
    """Caution against a column that is the time by its place alone, or refuse it as a rating."""
    advice = f"If it is the time, set `columns: {{time: {place}}}`"
    if time.rating and 1 < len(time.distinct) <= time.rows / 3:
        raise InputError(f"column {place} looks like a rating, so there is no time. {advice}")
    if time.in_order or time.unix or time.numbers is None:
        return layout
    if first.in_order:
        doubt = "only the first is in order. If that is the time, set `columns: {time: 0}`"
    elif np.abs(time.numbers).max() < 1000:
        doubt = f"its values are small and in no order, as weights are. {advice}"
    else:
        return layout
    return layout.cautioned(f"Column {place} is read as the time, but {doubt}")


def _unclear(
    spec: ColumnSpec,
    layout: Layout,
    options: Mapping[str, list[int]],
    found: Mapping[int, Profile],
    head: Callable[[int], list[str]],
) -> InputError:
    missing = [role for role, places in options.items() if len(places) != 1]
    first = layout.names or ["".join(head(at)[:1]) for at in range(min(layout.width, 20))]
    where = f"among {all_shown(first)}"
    if not layout.names:
        where = f"from line {layout.skip + 1}, which has {all_shown(first)}"
    which = "column is the" if len(missing) == 1 else "columns are"
    problem = f"cannot tell which {which} {', '.join(missing)} {where}"
    for role in [role for role in missing if options[role]][:1]:
        one, other = map(layout.title, options[role][:2])
        problem = f"both {one} and {other} could be the {role} column"

    sided = spec._replace(bipartite=True).candidates(layout.names)
    users = "dst" in options and not spec.facts and not options["src"] and bool(sided["src"])
    if users and all(len(places) == 1 for places in sided.values()):
        return InputError(f"{problem}. Set `bipartite: true` for users and items")
    guess = _likeliest(spec, layout, sided if users else options, found)
    if lacking := [role for role in spec.wanted if role not in guess]:
        if len(found) < len(spec.wanted) or (layout.weighted and "time" in lacking):
            return InputError(f"{problem}: it seems to have no {lacking[-1]} column")
        return InputError(
            f"{problem}, and none looks like the {lacking[-1]}. If there is one, give each "
            "column's name or its position from 0 in `columns`"
        )

    def spelled(place: int) -> str:
        name = layout.names[place] if layout.names else ""
        plain = re.fullmatch(r"(?!(?i:null|true|false)$)[A-Za-z][\w.]{0,39}", name, re.ASCII)
        return name if plain and layout.names.count(name) == 1 else str(place)

    roles = [role for role in ("src", "rel", "dst", "time", "negative") if role in guess]
    example = ", ".join(f"{role}: {spelled(guess[role])}" for role in roles)
    hint = ""
    if "dst" in guess and "rel" not in guess and not spec.bipartite and "src" in missing:
        src, dst = (found.get(guess[role]) for role in ("src", "dst"))
        if users or (src and dst and _may_be_two_sides(src, dst)):
            hint = ", with `bipartite: true` if they are users and items"
    return InputError(f"{problem}. Going by the values, set `columns: {{{example}}}`{hint}")


def _may_be_two_sides(src: Profile, dst: Profile) -> bool:
    """Users and items share no names, but they are often numbered alike."""
    return not src.hints("src") and src.shared(dst) < (0.1 if src.numbers is None else 0.7)


def _likeliest(
    spec: ColumnSpec, layout: Layout, options: Mapping[str, list[int]], found: Mapping[int, Profile]
) -> Positions:
    """A column for each role that has a plausible one. Weights and ratings get no role."""
    guess = {role: places[0] for role, places in options.items() if len(places) == 1}

    def free(role: str) -> list[int]:
        fixed = [guess[role]] if role in guess else []
        return fixed or [
            at for at in found if at in (options.get(role) or found) and at not in guess.values()
        ]

    def choose(role: str, score: Callable[[Profile], float]) -> None:
        scores = {} if role in guess else {at: score(found[at]) for at in free(role)}
        if max(scores.values(), default=0) > 0:
            guess[role] = max(scores, key=scores.__getitem__)

    def as_time(column: Profile) -> float:
        named = column.hints("time") and column.numbers is not None
        evidence = max(4 * (column.dated or column.unix), named)
        fineness = len(column.distinct) / max(1, column.rows)
        return evidence and evidence + fineness + (column.hints("time") + column.in_order) / 2

    def as_steps(column: Profile) -> float:
        return (
            0 if column.hints("amount") else column.years + column.in_order - column.row_number / 2
        )

    def as_ends(pair: tuple[int, int]) -> tuple[float, ...]:
        src, dst = found[pair[0]], found[pair[1]]
        unlikely = sum(
            end.amount or end.dated or end.row_number or end.hints("rel") for end in (src, dst)
        )
        shared = len(src.distinct & dst.distinct) * (src.shared(dst) > 0.1)
        dull = sum(end.rating or len(end.distinct) in (1, end.rows) for end in (src, dst))
        return -unlikely, src.hints("src") + dst.hints("dst"), -dull, shared

    choose("time", as_time)
    other = "dst" if "dst" in spec.wanted else "negative"
    pairs = [*combinations(found, 2), *combinations(reversed(list(found)), 2)]
    ends = {
        role: [at for at in free(role) if role in guess or not found[at].hints("amount")]
        for role in ("src", other)
    }
    if pairs := [(src, dst) for src, dst in pairs if src in ends["src"] and dst in ends[other]]:
        guess["src"], guess[other] = max(pairs, key=as_ends)
    if not layout.weighted:
        choose("time", as_steps)
    if "rel" in spec.wanted:
        choose("rel", lambda column: (not column.amount) / max(1, len(column.distinct)))
    elif {"src", "dst"} <= guess.keys():
        choose("rel", lambda column: column.hints("rel"))
        between = guess["src"] + 1  # as in subject, relation, object
        unnamed = not layout.names and guess["dst"] == between + 1 and between in free("rel")
        if unnamed and not (found[between].rating or found[between].amount):
            guess["rel"] = between
    return guess
