"""Statistics and warnings about a dataset, so that a misread file shows before training."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from tgsweep.data.dataset import SPLITS, Stream
from tgsweep.data.loading import on_disk, prepare, read
from tgsweep.data.sources import FileSource
from tgsweep.data.tables.columns import shown
from tgsweep.data.tables.times import Clock
from tgsweep.errors import InputError
from tgsweep.graph.events import Events

_PERIODS, _SAMPLE = 10, 3
_LIST_MARK = re.compile("[;,|]")
_DATE_PARTS = [("%m", range(1, 13)), ("%d", range(1, 32))]
_DATE_PARTS += [("%H", range(24)), ("%M", range(60)), ("%S", range(60))]


class Period(NamedTuple):
    """Statistics of the events in one tenth of a dataset's time span."""

    start: str
    events: int
    nodes: int
    pairs: int
    density: float  # distinct pairs over all possible ones
    new_pair_share: float  # of its distinct pairs, those in no earlier period


@dataclass(frozen=True)
class Inspection:
    """A dataset's statistics. Rows are counted before reverses are added or times coarsened."""

    name: str
    read_as: list[str]
    earliest: list[dict[str, str]]
    nodes: int  # in some event
    listed_nodes: int  # with those that only a dictionary names
    sources: int
    destinations: int
    relations: int
    events: int
    unique_pairs: int  # ordered
    timestamps: int
    first_time: str
    last_time: str
    span: float  # in the times' unit, or seconds for dates
    dated: bool
    duplicates: int  # rows that repeat an earlier (src, rel, dst, time)
    self_loops: int
    edge_features: int
    node_features: int
    bipartite: bool
    undirected: bool
    observation_ratio: float  # events over possible (src, rel, dst) with src != dst
    splits: dict[str, int]  # queries, as a sweep would count them; empty if it would refuse
    checksum: str | None
    over_time: list[Period]
    cautions: list[str]

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {"over_time": [period._asdict() for period in self.over_time]}


def inspect(source: FileSource) -> Inspection:
    source = on_disk(source)
    stream = read(source)
    events, graph, warnings = stream.events, stream.graph, list(cautions(stream))
    relations = graph.relations // (1 + stream.has_inverses)
    if stream.has_inverses:
        events = events.select(events.rel < relations)
    splits: dict[str, int] = {}
    checksum = None
    try:
        dataset = prepare(source, stream)
        dataset.require_enough_to_evaluate()
        splits, checksum = {each: dataset.span(each).size for each in SPLITS}, dataset.checksum
        del dataset
    except InputError as error:
        warnings.append(f"A sweep would refuse it: {error}")

    clock = Clock(int(events.time[0]), int(events.time[-1]), stream.ticks_per_unit, stream.dated)
    sources = np.bincount(events.src, minlength=graph.nodes) > 0
    destinations = np.bincount(events.dst, minlength=graph.nodes) > 0
    possible = graph.destinations * (graph.first_destination or graph.nodes - 1)
    possible = max(1, possible // (1 + stream.undirected))
    pairs = events.src * graph.nodes + events.dst
    moment = np.cumsum(np.r_[0, np.diff(events.time) != 0])
    pair = np.unique(pairs, return_inverse=True)[1]
    return Inspection(
        name=source.name,
        read_as=list(stream.notes),
        earliest=[_row(stream, events, row, clock) for row in range(min(_SAMPLE, len(events)))],
        nodes=int((sources | destinations).sum()),
        listed_nodes=graph.nodes,
        sources=int(sources.sum()),
        destinations=int(destinations.sum()),
        relations=relations,
        events=len(events),
        unique_pairs=int(pair.max()) + 1,
        timestamps=int(moment[-1]) + 1,
        first_time=clock.format(clock.first),
        last_time=clock.format(clock.last),
        span=(clock.last - clock.first) / clock.ticks_per_unit,
        dated=stream.dated,
        duplicates=len(events) - _distinct((moment * len(events) + pair) * relations + events.rel),
        self_loops=int((events.src == events.dst).sum()),
        edge_features=graph.edge_features,
        node_features=graph.node_features,
        bipartite=bool(graph.first_destination),
        undirected=stream.undirected,
        observation_ratio=len(events) / (possible * relations),
        splits=splits,
        checksum=checksum,
        over_time=list(_periods(stream, events, clock, possible)),
        cautions=warnings,
    )


def cautions(stream: Stream) -> Iterator[str]:
    events = stream.events
    yield from stream.cautions
    if not (stream.first_destination or stream.undirected or np.isin(events.src, events.dst).any()):
        yield "No source is ever a destination: set `bipartite: true`, or negatives are too easy"
    yield from islice((each for side in stream.sides for each in _cautions_on_ids(side)), 1)
    if not stream.dated:
        yield from _cautions_on_numbers(events.time // stream.ticks_per_unit)


def _cautions_on_ids(labels: np.ndarray) -> Iterator[str]:
    """Point out two ids that are probably one node, and one id that is probably several."""
    first: dict[str, str] = {}
    for label in labels:
        address = (
            label[label.rfind("<") + 1 : -1] if label.endswith(">") and "@" in label else label
        )
        if (other := first.setdefault(address.casefold(), label)) != label:
            what = "case" if other.casefold() == label.casefold() else "the name before an address"
            pair = f"{shown(other)} and {shown(label)}"
            yield f"Ids that differ in {what} alone are two nodes, as {pair}"
    for label in filter(_LIST_MARK.search, labels):
        if all(part.strip(" []'").casefold() in first for part in _LIST_MARK.split(label)):
            yield f"{shown(label)} is one node, though it looks like a list. Give each id a row"


def _cautions_on_numbers(time: np.ndarray) -> Iterator[str]:
    """Point out sorted times that look like dates written without marks, or like unknown ones."""
    for count in range(1, len(_DATE_PARTS) + 1):  # of the parts after the year
        parts = list(enumerate(reversed(_DATE_PARTS[:count])))
        if not 1800 <= time[0] // 100**count <= time[-1] // 100**count <= 2200:
            continue
        if all(np.isin(time // 100**at % 100, valid).all() for at, (_, valid) in parts):
            pattern = "%Y" + "".join(code for code, _ in _DATE_PARTS[:count])
            advice = f'If they are dates, set `time_format: "{pattern}"`'
            yield f"The times are read as numbers. {advice}"
    unknown = int(time.searchsorted(0, "right"))
    if (
        0 < unknown < len(time)
        and time[0] >= -1
        and time[unknown] > 6 * 10**8 > np.ptp(time[unknown:])
    ):
        yield f"{unknown:,} events have the time {time[0]}, which among Unix times may mean unknown"


def _distinct(keys: np.ndarray) -> int:
    return int(np.count_nonzero(np.diff(np.sort(keys)))) + bool(len(keys))


def _row(stream: Stream, events: Events, row: int, clock: Clock) -> dict[str, str]:
    relation = stream.relation_labels[events.rel[row]]
    return {
        "src": stream.labels[events.src[row]],
        **({"rel": relation} if relation else {}),
        "dst": stream.labels[events.dst[row]],
        "time": clock.format(events.time[row]),
    }


def _periods(stream: Stream, events: Events, clock: Clock, possible: int) -> Iterator[Period]:
    """Divide the time span into periods of equal length, and leave out the empty ones."""
    span, nodes = clock.last - clock.first, stream.graph.nodes
    edges = [clock.first + span * part // _PERIODS for part in range(_PERIODS)]
    starts = np.unique(events.time.searchsorted(edges))
    ends = (events.src, events.dst)
    src, dst = np.sort(ends, 0) if stream.undirected else ends
    pairs = src * nodes + dst
    first_rows = np.unique(pairs, return_index=True)[1]
    new = np.bincount(starts.searchsorted(first_rows, "right") - 1, minlength=len(starts))
    for start, stop, fresh in zip(starts, [*starts[1:], len(events)], new.tolist(), strict=True):
        rows = slice(start, stop)
        distinct, active = _distinct(pairs[rows]), _distinct(np.r_[src[rows], dst[rows]])
        time, size = clock.format(events.time[start]), int(stop - start)
        yield Period(time, size, active, distinct, distinct / possible, fresh / distinct)
