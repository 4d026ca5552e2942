"""TimeTraveler, or TITer (Sun et al., 2021, arXiv:2109.04101): a policy that walks back in time.

Departures: the inductive mean is worked out for each query's subject from its own past, where the
reference shifts the weights for good, so that a score depends on the queries before it; and the
cut among simultaneous actions follows a hash, not the file's order.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from tgsweep.graph.events import GraphInfo
from tgsweep.graph.fact_history import FactHistory
from tgsweep.graph.history import History
from tgsweep.graph.queries import Revealed
from tgsweep.graph.tensors import run_numbers, take
from tgsweep.models.layers.basic import TimeEncoder, narrowed_linear
from tgsweep.models.layers.geometric import segment_mean
from tgsweep.models.layers.segments import segment_sum
from tgsweep.models.tkg.base import Forecaster
from tgsweep.models.tkg.configs import TimeTravelerConfig
from tgsweep.models.tkg.shaping import LagPrior

UNREACHED = -1e9  # below any path's log-probability
_DISCOUNT, _ENTROPY, _ENTROPY_DECAY, _OWN_SHARE = 0.95, 0.01, 0.9, 0.1
_BEAMS_PER_BLOCK = {"cpu": 2**12, "cuda": 2**17}


class QueryFeatures(NamedTuple):
    """A batch of queries, with the inputs that all steps of their walks share."""

    facts: FactHistory
    src: Tensor  # [Q]
    time: Tensor
    entities: Tensor  # [N, D], and with shifted subjects [N + Q, D]
    context: Tensor  # [Q, hidden + 1]: the query's share of the policy's first layer and its gate


class Walks(NamedTuple):
    """The current ends of a batch of walks."""

    row: Tensor  # [W], a query
    rel: Tensor  # of the last step
    node: Tensor
    time: Tensor
    stop: Tensor  # the next step takes a fact from before this snapshot


Memory = tuple[Tensor, Tensor]  # the LSTM's, [W, state] each


class Options(NamedTuple):
    """The continuations of every walk by each of its actions."""

    walks: Walks  # [M]
    origin: Tensor  # [M], the walk before this step
    place: Tensor  # [W, K]: a position in M, where the action exists
    log_odds: Tensor  # [W, K], as log-probabilities; -inf where it does not
    memory: Memory  # [W]


class TimeTraveler(Forecaster):
    """A forecaster that learns its walks with REINFORCE, and scores by beam search."""

    config: TimeTravelerConfig
    trained: Tensor  # [N] bool
    trained_until: Tensor  # [], the first tick after training
    batches: Tensor  # [], seen so far

    def __init__(self, config: TimeTravelerConfig, graph: GraphInfo) -> None:
        super().__init__(config, graph)
        width, entity = config.width, config.entity_width
        self.entities = nn.Parameter(torch.randn(graph.nodes, entity - config.time_width))
        self.relations = nn.Parameter(torch.randn(graph.directions + 1, width))  # the last: stay
        self.time = TimeEncoder(graph, config.time_width, trainable=True)
        self.cell = nn.LSTMCell(width + entity, width)
        # The policy's first layer reads [state; subject; relation], and its gate the action too.
        policy, gate = 2 * width + entity, 3 * width + 2 * entity
        self.of_state = narrowed_linear(width, width, policy, bias=False)
        self.of_query = narrowed_linear(entity + width, width, policy)
        self.expected = nn.Linear(width, width + entity)
        self.gate_state = narrowed_linear(width, 1, gate, bias=False)
        self.gate_query = narrowed_linear(entity + width, 1, gate)
        self.gate_relation = narrowed_linear(width, 1, gate, bias=False)
        self.gate_target = narrowed_linear(entity, 1, gate, bias=False)
        self.prior = LagPrior(graph) if config.reward_shaping else None
        self.register_buffer("trained", torch.zeros(graph.nodes, dtype=torch.bool))
        self.register_buffer("trained_until", torch.zeros((), dtype=torch.int64))
        self.register_buffer("batches", torch.zeros((), dtype=torch.int64))

    def fit(self, training: Revealed) -> None:
        self.trained.index_fill_(0, torch.cat([training.src, training.dst]), True)
        self.trained_until.copy_(training.time[-1] + 1)
        if self.prior:
            self.prior.fit(training)

    def loss(self, batch: Revealed) -> Iterator[Tensor]:
        asked = self.ask(batch.past.facts(), batch.src, batch.rel, batch.time, self.entities)
        walks, memory = self.begin(asked), None
        chosen, entropy = [], []
        for _ in range(self.config.steps):
            options = self.step(asked, walks, memory)
            odds = options.log_odds.exp()
            action = torch.multinomial(odds.detach(), 1)
            chosen.append(options.log_odds.gather(1, action)[:, 0])
            entropy.append(-(odds * options.log_odds.clamp(min=UNREACHED)).sum(1).mean())
            taken = options.place.gather(1, action)[:, 0]
            walks, memory = Walks(*(take(each, taken) for each in options.walks)), options.memory
        reward = (walks.node == batch.dst).float()
        if self.prior:
            reward *= 1 + self.prior.draw(batch.rel, batch.time - walks.time)
        remaining = torch.arange(self.config.steps - 1, -1, -1, device=reward.device)
        returns = reward[:, None] * _DISCOUNT**remaining
        returns = (returns - returns.mean()) / (returns.std().nan_to_num() + 1e-6)
        bonus = _ENTROPY * _ENTROPY_DECAY**self.batches * torch.stack(entropy).mean()
        self.batches += 1
        yield -(torch.stack(chosen, 1) * returns).mean() - bonus

    def score_all(self, past: History, src: Tensor, rel: Tensor, time: Tensor) -> Tensor:
        scores = self.entities.new_full((len(src), self.graph.nodes), UNREACHED)
        block = max(1, _BEAMS_PER_BLOCK[src.device.type] // self.config.beam)
        means = self._subject_means(past) if self.config.inductive_mean else None
        for start in range(0, len(src), block):
            rows = slice(start, start + block)
            facts = past.select(rows).facts()
            entities: Tensor = self.entities
            if means is not None and not self.trained[src[rows]].all():
                entities = torch.cat([entities, self._shifted(facts, src[rows], rel[rows], means)])
            walks, total = self._search(self.ask(facts, src[rows], rel[rows], time[rows], entities))
            cells = walks.row * self.graph.nodes + walks.node
            scores[rows].view(-1).scatter_reduce_(0, cells, total, "amax")
        return scores

    def ask(
        self, facts: FactHistory, src: Tensor, rel: Tensor, time: Tensor, entities: Tensor
    ) -> QueryFeatures:
        asked = QueryFeatures(facts, src, time, entities, context=entities[:0])
        query = torch.cat([self._describe(asked, self.begin(asked)), take(self.relations, rel)], 1)
        return asked._replace(context=torch.cat([self.of_query(query), self.gate_query(query)], 1))

    def begin(self, asked: QueryFeatures) -> Walks:
        row = torch.arange(len(asked.src), device=asked.src.device)
        stay = torch.full_like(row, self.graph.directions)
        return Walks(row, stay, asked.src, asked.time, asked.facts.seen)

    def step(self, asked: QueryFeatures, walks: Walks, memory: Memory | None) -> Options:
        """Scores each walk's actions. `memory` is None in the first step."""
        following, origin, place, valid = self._actions(asked, walks, first=memory is None)
        here = torch.cat([take(self.relations, walks.rel), self._describe(asked, walks)], 1)
        memory = self.cell(here, memory)
        context = take(asked.context, walks.row)
        expected = self.expected((self.of_state(memory[0]) + context[:, :-1]).relu_())
        relation, target = expected.split([self.config.width, self.config.entity_width], 1)
        there = self._describe(asked, following)  # [M, entity]
        matches = (relation @ self.relations.T).flatten()
        by_relation = take(matches, origin * len(self.relations) + following.rel)
        by_target = torch.linalg.vecdot(take(target, origin), there)
        gate = take(self.gate_state(memory[0]) + context[:, -1:], origin)
        gate = gate + take(self.gate_relation(self.relations), following.rel)
        gate = gate + self.gate_target(there)
        logits = take(torch.lerp(by_relation, by_target, gate[:, 0].sigmoid()), place)
        log_odds = logits.where(valid, -torch.inf).log_softmax(1)
        return Options(following, origin, place, log_odds, memory)

    def _actions(
        self, asked: QueryFeatures, walks: Walks, first: bool
    ) -> tuple[Walks, Tensor, Tensor, Tensor]:
        """Lists each walk's newest facts, and staying, which is a last resort in the first step."""
        count, facts = self.config.actions, asked.facts.select(walks.row)
        room = torch.full_like(walks.row, count if first else count - 1)
        edges = facts.before_snapshot(walks.stop).leaving(walks.node, room)
        moves = edges.owner.bincount(minlength=len(room))
        stays = moves == 0 if first else torch.ones_like(moves, dtype=torch.bool)
        staying, options = stays.nonzero()[:, 0], moves + stays
        stop = edges.snapshot + (not self.config.strictly_earlier)
        row, time = take(walks.row, edges.owner), facts.time_of(edges.snapshot)
        moved = Walks(row, edges.rel, edges.dst, time, stop)
        stayed = walks._replace(rel=torch.full_like(room, self.graph.directions))
        columns = (torch.cat([a, take(b, staying)]) for a, b in zip(moved, stayed, strict=True))
        column = torch.arange(int(options.max()), device=room.device)
        at_move = (moves.cumsum(0) - moves)[:, None] + column
        at_stay = (len(edges.owner) + stays.cumsum(0) - 1)[:, None]
        place, valid = at_move.where(column < moves[:, None], at_stay), column < options[:, None]
        return Walks(*columns), torch.cat([edges.owner, staying]), place, valid

    def _describe(self, asked: QueryFeatures, walks: Walks) -> Tensor:  # [W, entity]
        node = walks.node
        if len(asked.entities) > self.graph.nodes:
            node = node.where(node != take(asked.src, walks.row), self.graph.nodes + walks.row)
        entity = take(asked.entities, node)
        return torch.cat([entity, self.time(take(asked.time, walks.row), walks.time)], 1)

    def _search(self, asked: QueryFeatures) -> tuple[Walks, Tensor]:
        """Returns a beam search's ends and their log-probabilities. The last step is not pruned."""
        walks, memory, total = self.begin(asked), None, asked.context.new_zeros(len(asked.src), 1)
        for remaining in reversed(range(self.config.steps)):
            options = self.step(asked, walks, memory)
            total, place = total + options.log_odds, options.place
            if remaining:
                total = self._by_query(total, walks.row, len(asked.src))
                place = self._by_query(place, walks.row, len(asked.src))
                total, best = total.topk(min(self.config.beam, total.shape[1]))
                place = place.gather(1, best)
            real = total > -torch.inf
            place, total = place[real], total[real][:, None]
            walks = Walks(*(take(each, place) for each in options.walks))
            if remaining:
                origin = take(options.origin, place)
                memory = take(options.memory[0], origin), take(options.memory[1], origin)
        return walks, total[:, 0]

    @staticmethod
    def _by_query(values: Tensor, row: Tensor, queries: int) -> Tensor:  # [W, K] -> [Q, most * K]
        rank = torch.arange(len(row), device=row.device) - torch.searchsorted(row, row)
        shape = (queries, int(rank.max()) + 1, values.shape[1])
        table = values.new_full(shape, -torch.inf if values.is_floating_point() else 0)
        return table.index_put_((row, rank), values).flatten(1)

    def _subject_means(self, past: History) -> Tensor:  # [2R, D]
        """Averages each relation's distinct subjects in training, which are its inverse's
        objects."""
        rel = torch.arange(self.graph.directions, device=self.trained.device)
        latest = past.until.argmax().expand_as(rel)
        training = past.select(latest, self.trained_until).facts()
        row, subject, _ = training.object_counts(self.graph.inverse(rel))
        return segment_mean(take(self.entities, subject), row, len(rel))

    def _shifted(self, facts: FactHistory, src: Tensor, rel: Tensor, means: Tensor) -> Tensor:
        """Blends an untrained subject's vector in turn with the mean for its relations in each
        earlier snapshot, and then with the mean for the query's relation."""
        own, new = take(self.entities, src), (~self.trained[src]).nonzero()[:, 0]
        edges = facts.select(new).leaving(src[new])
        run = run_numbers(edges.owner, edges.snapshot)
        owner = edges.owner[run.diff(prepend=run[:1] - 1) > 0]
        owner = torch.cat([owner, torch.arange(len(new), device=new.device)])
        pulls = segment_mean(take(means, edges.rel), run, len(owner) - len(new))
        owner, order = owner.sort(stable=True)
        pulls = torch.cat([pulls, take(means, rel[new])])[order]
        last = torch.searchsorted(owner, owner, right=True) - 1
        later = last - torch.arange(len(owner), device=new.device)
        weight = (1 - _OWN_SHARE) * _OWN_SHARE**later
        pulled = segment_sum(pulls * weight[:, None], owner, len(new))
        return own.index_copy_(0, new, own[new] * _OWN_SHARE ** owner.bincount()[:, None] + pulled)
