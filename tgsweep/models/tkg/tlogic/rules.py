"""TLogic's rule learning: walks propose rules, and samples of their bodies give the confidence."""

from typing import NamedTuple

import torch
from torch import Generator, Tensor
from torch.nn.functional import pad

from tgsweep.graph.facts import FactTable, Grouping
from tgsweep.graph.hashing import keyed_hash
from tgsweep.graph.tensors import expand_ranges, keys_between, take
from tgsweep.models.layers.segments import segment_extreme, segment_sum
from tgsweep.models.layers.sharing import representatives
from tgsweep.models.tkg.configs import TLogicConfig

LONGEST = 3
_WALKS_PER_BLOCK, _SAMPLES_PER_BLOCK = 2**12, 2**18
_NEGLIGIBLE_AGE = 25  # steps behind a likelier fact, which leaves odds of 1e-11


class Rules(NamedTuple):
    """Temporal rules, in order of head and then of falling confidence. A rule says that head(x₀,
    xₗ) follows from body₁(x₀, x₁), ..., bodyₗ(xₗ₋₁, xₗ) at times that never fall."""

    head: Tensor  # [M]
    body: Tensor  # [M, 3] relations, padded with -1
    pattern: Tensor  # [M, 4]: for each x, the first position that must hold the same entity
    confidence: Tensor  # [M] float64


def learn(table: FactTable, config: TLogicConfig, random: Generator) -> Rules:
    parts = []
    for length in range(1, config.longest + 1):
        heads = table.by("rel").keys.repeat_interleave(config.walks).split(_WALKS_PER_BLOCK)
        found = [propose(table, each, length, config.transition == "exp", random) for each in heads]
        # Sorted by body, so that the rules that share one also share its samples.
        proposed = torch.cat(found).unique(dim=0)
        body, pattern, head = proposed.split([length, length + 1, 1], 1)
        support, confirmed = _support(table, body, pattern, head[:, 0], config.samples, random)
        confidence = confirmed.double() / support.clamp(min=1)
        kept = (confidence >= config.min_confidence) & (support >= config.min_support)
        padded = (pad(each, (0, LONGEST - length), value=-1) for each in (body, pattern))
        parts.append([each[kept] for each in (head[:, 0], *padded, confidence)])
    rules = Rules(*map(torch.cat, zip(*parts, strict=True)))
    order = rules.confidence.argsort(descending=True, stable=True)
    order = order[rules.head[order].argsort(stable=True)]
    return Rules(*(each[order] for each in rules))


def propose(
    table: FactTable, head: Tensor, length: int, by_time: bool, random: Generator
) -> Tensor:
    """Tries one walk for each head, from a fact's object back in time to its subject. Returns a row
    of [body; pattern; head] for each walk that arrives."""
    path = _draw_in(table.by("rel"), table.by("rel").find(head), None, random)[:, None]
    for step in range(length):
        at, home = table.dst[path[:, -1]], table.src[path[:, 0]]
        grouping, key = table.by("src"), at
        if step == length - 1:
            grouping, key = table.by("src", "dst"), table.key(src=at, dst=home)
        fact = _step(table, grouping, grouping.find(key), path[:, -1], step > 0, by_time, random)
        path = torch.cat([path, fact[:, None]], 1)[fact >= 0]
    body = table.graph.inverse(table.rel[path[:, 1:]]).flip(1)
    return torch.cat([body, _pattern(table.dst[path].flip(1)), table.rel[path[:, :1]]], 1)


def _step(
    table: FactTable,
    grouping: Grouping,
    group: Tensor,
    previous: Tensor,
    simultaneous: bool,
    by_time: bool,
    random: Generator,
) -> Tensor:
    """Draws a fact of each group, no later than `previous` and not its inverse; -1 if none."""
    now, size = table.snapshot[previous], len(group)
    start, older = grouping.before(group, None), grouping.before(group, now)
    stop = grouping.before(group, now + 1) if simultaneous else older
    # Facts from `listed` on are weighed one by one. The earlier ones are all alike, or negligible.
    listed = older
    if by_time:
        newest = table.times[grouping.snapshot[(older - 1).clamp(min=0)]]
        horizon = torch.searchsorted(table.times, newest - _NEGLIGIBLE_AGE * table.graph.step)
        listed = grouping.before(group, horizon).minimum(older)
    walk, position = expand_ranges(listed, stop)
    fact, snapshot = take(grouping.fact, position), take(grouping.snapshot, position)
    elsewhere = take(table.dst, fact) != take(table.src[previous], walk)
    other_rel = take(table.rel, fact) != take(table.graph.inverse(table.rel[previous]), walk)
    allowed = (snapshot < take(now, walk)) | elsewhere | other_rel
    odds, rest = allowed.double(), (listed - start) * (not by_time)
    if by_time:
        time = take(table.times, snapshot * allowed)
        age = take(segment_extreme(time, walk, size, "amax"), walk) - time
        odds *= (age.double() / -table.graph.step).exp_()
    total = segment_sum(odds, walk, size) + rest
    draw = _uniform(size, random) * total
    running = pad(odds.cumsum(0), (1, 0))
    first = (stop - listed).cumsum(0) - (stop - listed)
    among_listed = torch.searchsorted(running, running[first] + draw - rest, right=True) - 1 - first
    at_listed = (listed + among_listed).minimum(stop - 1)
    chosen = torch.where(draw < rest, start + draw.long(), at_listed)
    return grouping.fact[chosen.clamp(0, len(grouping.fact) - 1)].where(total > 0, -1)


def _support(
    table: FactTable, body: Tensor, pattern: Tensor, head: Tensor, samples: int, random: Generator
) -> tuple[Tensor, Tensor]:
    """Counts each rule's distinct samples, and those of them that its head follows."""
    support, confirmed = torch.zeros_like(head), torch.zeros_like(head)
    if not len(head):
        return support, confirmed
    bodies, of_rule = body.unique_consecutive(return_inverse=True, dim=0)
    triples, positions = table.by("src", "rel", "dst"), pattern.shape[1]
    digits = positions ** torch.arange(positions, device=head.device)
    code = (pattern * digits).sum(1)
    free = (pattern == torch.arange(positions, device=head.device)).all(1)
    per_block = -(-_SAMPLES_PER_BLOCK // samples)
    for block in torch.arange(len(bodies), device=head.device).split(per_block):
        owner, entities, last = _sample(table, bodies[block], samples, random)
        rules = keys_between(of_rule, block[:1], block[-1:] + 1)[1]
        own = of_rule[rules] - block[0]
        rule, sample = keys_between(owner, own, own + 1)
        rule = take(rules, rule)
        sampled_code = take((_pattern(entities) * digits).sum(1), sample)
        fits = take(free, rule) | (sampled_code == take(code, rule))
        rule, sample = rule[fits], sample[fits]
        ends = (take(entities[:, place], sample) for place in (0, -1))
        group = triples.find(table.key(src=next(ends), rel=take(head, rule), dst=next(ends)))
        latest = take(triples.snapshot, take(triples.stops, group) - 1)
        follows = (group < len(triples.keys)) & (latest > take(last, sample))
        support.index_add_(0, rule, torch.ones_like(rule))
        confirmed.index_add_(0, rule, follows.long())
    return support, confirmed


def _sample(
    table: FactTable, bodies: Tensor, samples: int, random: Generator
) -> tuple[Tensor, Tensor, Tensor]:
    """Samples distinct groundings, in order of body, as (body, entities, last snapshot)."""
    owner = torch.arange(len(bodies), device=bodies.device).repeat_interleave(samples)
    by_relation, by_subject = table.by("rel"), table.by("src", "rel")
    path = _draw_in(by_relation, take(by_relation.find(bodies[:, 0]), owner), None, random)[:, None]
    for rel in bodies.T[1:]:
        group = by_subject.find(table.key(src=take(table.dst, path[:, -1]), rel=take(rel, owner)))
        now = take(table.snapshot, path[:, -1])
        latest = take(by_subject.snapshot, take(by_subject.stops, group) - 1)
        alive = ((group < len(by_subject.keys)) & (latest >= now)).nonzero()[:, 0]
        fact = _draw_in(by_subject, take(group, alive), take(now, alive), random)
        owner, path = take(owner, alive), torch.cat([take(path, alive), fact[:, None]], 1)
    entities = torch.cat([take(table.src, path[:, :1]), take(table.dst, path)], 1)
    snapshots = take(table.snapshot, path)
    stops = entities[:, 1:] * len(table.times) + snapshots
    identity = keyed_hash(owner * table.graph.nodes + entities[:, 0], *stops.T)
    kept = representatives(identity, fixed_shapes=False)[0].sort().values
    return take(owner, kept), take(entities, kept), take(snapshots[:, -1], kept)


def _draw_in(grouping: Grouping, group: Tensor, first: Tensor | None, random: Generator) -> Tensor:
    """Draws a fact of each group uniformly, from snapshot `first` on."""
    start, stop = grouping.before(group, first), take(grouping.stops, group)
    return take(grouping.fact, start + (_uniform(len(group), random) * (stop - start)).long())


def _uniform(size: int, random: Generator) -> Tensor:
    return torch.rand(size, generator=random, dtype=torch.float64, device=random.device)


def _pattern(entities: Tensor) -> Tensor:  # [M, L] -> [M, L]
    pattern = torch.arange(entities.shape[1], device=entities.device).expand_as(entities)
    for place in reversed(range(entities.shape[1] - 1)):
        pattern = torch.where(entities == entities[:, place, None], place, pattern)
    return pattern
