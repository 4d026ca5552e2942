"""TLogic applies its rules, most confident first, until a query's top candidates can be told apart.

Departures from the reference: ids and times are not cut to 16 bits; the product over rules is in
float64, so weak evidence does not round to none; rules with one body share its samples; and
time-weighted walks never underflow into uniform ones.
"""

import math
from bisect import insort
from collections import defaultdict
from operator import ne
from typing import NamedTuple

import torch
from torch import Tensor

from tgsweep.graph.events import GraphInfo
from tgsweep.graph.fact_history import FactHistory
from tgsweep.graph.facts import FactTable
from tgsweep.graph.hashing import checksum
from tgsweep.graph.history import History
from tgsweep.graph.queries import Revealed
from tgsweep.graph.tensors import expand_ranges, run_starts, take
from tgsweep.models.tkg.base import Forecaster
from tgsweep.models.tkg.configs import TLogicConfig
from tgsweep.models.tkg.tlogic.grounding import ground
from tgsweep.models.tkg.tlogic.rules import LONGEST, Rules, learn

_FIRST_WAVE = 4  # rules; each later wave doubles those applied so far
_BODIES_PER_BLOCK = 2**14
_ROWS_PER_DIRECTION = 48
_KEPT_FIRINGS = 2**23  # 270 MB, for the next configuration with the same rules
_STORED = (torch.int32, torch.int32, torch.int8, torch.float64)  # a search keeps many checkpoints


class Firings(NamedTuple):
    """The candidates that rules put forward for queries, in order of query and then rule."""

    row: Tensor
    rule: Tensor
    node: Tensor
    began: Tensor  # a snapshot

    def at(self, rows: Tensor) -> "Firings":
        return Firings(*(take(each, rows) for each in self))


class _Evidence:
    """One query's candidates, each with its rules' scores from the highest down."""

    def __init__(self) -> None:
        # Negated and closed by infinity, so that the smallest list is the leading candidate's.
        self._lists: dict[int, list[float]] = {}
        self._ranked: list[list[float]] = []

    def settles(self, nodes: list[int], negated: list[float], top: int) -> bool:
        lists, ranked = self._lists, self._ranked
        for node, score in zip(nodes, negated, strict=True):
            if node in lists:
                insort(lists[node], score)
            else:
                lists[node] = fresh = [score, math.inf]
                ranked.append(fresh)
        if len(ranked) < top:
            return False
        ranked.sort()
        return all(map(ne, ranked, ranked[1:top]))


class TLogic(Forecaster):
    """A forecaster that grounds rules in doubling waves, only for the queries that are still
    open."""

    config: TLogicConfig
    key: Tensor  # [], from the seed
    trained_until: Tensor  # [], the first tick after training

    def __init__(self, config: TLogicConfig, graph: GraphInfo) -> None:
        super().__init__(config, graph)
        self.register_buffer("key", torch.randint(2**62, ()))
        self.register_buffer("trained_until", torch.zeros((), dtype=torch.int64))
        shapes = ((0,), (0, LONGEST), (0, LONGEST + 1), (0,))
        self.set_extra_state([torch.zeros(shape) for shape in shapes])

    def get_extra_state(self) -> list[Tensor]:
        return [each.to(kind) for each, kind in zip(self.rules, _STORED, strict=True)]

    def set_extra_state(self, state: list[Tensor]) -> None:
        *numbers, confidence = (each.to(self.key.device) for each in state)
        self.rules = Rules(*(each.long() for each in numbers), confidence.double())  # type: ignore[call-arg]
        self._rules_checksum = checksum(each.cpu().numpy() for each in self.rules)

    def fit(self, training: Revealed) -> None:
        def build() -> Rules:
            table = FactTable(self.graph, training.src, training.rel, training.dst, training.time)
            random = torch.Generator(self.key.device).manual_seed(int(self.key))
            return learn(table, self.config, random)

        self.trained_until.copy_(training.time[-1] + 1)
        identity = (int(self.key), len(training.time), self.config.shared_work)
        self.set_extra_state(list(training.past.shared("rules", identity, build)))

    def rows_per_call(self) -> int:
        """The fewer relations there are, the more facts each atom matches, and a row lists."""
        return min(super().rows_per_call(), _ROWS_PER_DIRECTION * self.graph.directions)

    def score_all(self, past: History, src: Tensor, rel: Tensor, time: Tensor) -> Tensor:
        config, facts, size = self.config, past.facts(), self.graph.nodes
        asked = checksum(each.cpu().numpy() for each in (src, rel, facts.seen))
        known: dict[tuple[str, int], tuple[Tensor, Firings]]
        known = past.shared("firings", self._rules_checksum, dict)
        first, end = torch.searchsorted(self.rules.head.to(rel), torch.stack([rel, rel + 1]))
        evidence: dict[int, _Evidence] = defaultdict(_Evidence)
        cells, misses, applied = [src[:0]], [time[:0].double()], 0
        while (going := first + applied < end).any():
            wave = (first + applied, (first + max(_FIRST_WAVE, 2 * applied)).minimum(end))
            done, firings = known.get((asked, applied)) or (going & False, Firings(*[src[:0]] * 4))
            if (missing := going & ~done).any():
                firings = self._fire(facts, src, wave[0], wave[1].where(missing, wave[0]), firings)
                if sum(len(each.row) for _, each in known.values()) < _KEPT_FIRINGS:
                    known[asked, applied] = (done | missing, firings)
            age = (take(time, firings.row) - facts.time_of(firings.began)) // self.graph.step
            kept = (take(going, firings.row) & (age <= (config.window or 2**62))).nonzero()[:, 0]
            firings, recency = firings.at(kept), (-config.decay * take(age, kept).double()).exp()
            # In float32, as in the reference, since its ties decide when to stop.
            confidence = take(self.rules.confidence, firings.rule)
            scores = torch.lerp(recency, confidence, config.alpha).float()
            end = self._stop(evidence, firings, scores, end)
            counted = firings.rule < take(end, firings.row)
            cells.append((firings.row * size + firings.node)[counted])
            misses.append((-scores[counted].double()).log1p())
            applied = max(_FIRST_WAVE, 2 * applied)

        cell, place = torch.cat(cells).unique(return_inverse=True)
        missed = torch.zeros_like(cell, dtype=torch.float64).index_add_(0, place, torch.cat(misses))
        table = missed.new_zeros(len(src), size)
        table.view(-1)[cell] = -missed.expm1()
        if config.fallback:
            lacking = torch.ones_like(src, dtype=torch.bool).index_fill_(0, cell // size, False)
            training = past.select(lacking, self.trained_until)
            table[lacking] = self._frequencies(training, rel[lacking])
        return table

    def _fire(
        self, facts: FactHistory, src: Tensor, start: Tensor, stop: Tensor, earlier: Firings
    ) -> Firings:
        """Adds the firings of each row's rules `start` to `stop`."""
        order = (facts.seen * self.graph.nodes + src).argsort()  # so that a block shares prefixes
        place, rule = expand_ranges(start[order], stop[order])
        parts = [earlier]
        blocks = (order[place].split(_BODIES_PER_BLOCK), rule.split(_BODIES_PER_BLOCK))
        for rows, rules in zip(*blocks, strict=True):
            body, pattern = take(self.rules.body, rules), take(self.rules.pattern, rules)
            ends = ground(facts.select(rows), src[rows], body, pattern, self.graph.nodes)
            parts.append(Firings(take(rows, ends.owner), take(rules, ends.owner), *ends[1:]))
        firings = Firings(*map(torch.cat, zip(*parts, strict=True)))
        return firings.at((firings.row * len(self.rules.head) + firings.rule).argsort(stable=True))

    def _stop(
        self, evidence: dict[int, _Evidence], firings: Firings, scores: Tensor, end: Tensor
    ) -> Tensor:
        """Moves each row's `end` forward to just after the rule that settles the row, if any
        does."""
        starts = run_starts(firings.row, firings.rule).nonzero()[:, 0]
        bounds = [*starts.tolist(), len(scores)]
        nodes, negated, ends = firings.node.tolist(), (-scores).tolist(), end.tolist()
        top = self.config.top_k
        runs = (firings.row[starts].tolist(), firings.rule[starts].tolist(), bounds, bounds[1:])
        for row, rule, low, high in zip(*runs, strict=False):
            if rule < ends[row] and evidence[row].settles(nodes[low:high], negated[low:high], top):
                ends[row] = rule + 1
                del evidence[row]
        return end.new_tensor(ends)

    def _frequencies(self, training: History, rel: Tensor) -> Tensor:  # [Q, N]
        """Returns the objects' frequencies in each relation, or in all for one without facts."""
        facts, kinds = training.facts(), self.graph.directions
        unseen = facts.relation_span(rel)[0] == 0
        row, kind = expand_ranges(rel.where(~unseen, 0), (rel + 1).where(~unseen, kinds))
        owner, node, count = facts.select(row).object_counts(kind)
        counts = rel.new_zeros(len(rel), self.graph.nodes, dtype=torch.float64)
        counts.index_put_((take(row, owner), node), count.double(), accumulate=True)
        return counts / counts.sum(1, keepdim=True).clamp(min=1)
