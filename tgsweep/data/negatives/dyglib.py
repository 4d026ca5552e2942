"""DyGLib's evaluation negatives, which `protocol: dyglib` uses in place of the strict ones."""

from dataclasses import replace

import torch

from tgsweep.data.negatives.pools import Facts, historical_pool, random_pool
from tgsweep.data.negatives.sampling import Candidates, draw_rows
from tgsweep.data.sampling_config import DYGLIB_BATCH, Negatives
from tgsweep.graph.events import Span
from tgsweep.graph.hashing import keyed_hash
from tgsweep.graph.index import EventIndex


def draw(index: EventIndex, span: Span, settings: Negatives) -> tuple[Candidates, float]:
    """Draw one negative per event. Also return the share that is random as its pool was short."""
    graph, facts, place = index.graph, Facts.of(index, span), torch.arange(span.size)
    sources, destinations = index.src.unique(), index.dst.unique()
    key = keyed_hash(place + span.start, settings.seed)
    if settings.sampler == "random":  # unchecked: it may be a true pair
        triples = graph.triple(facts.src, facts.rel, destinations[key % len(destinations)])
        valid, filled = torch.ones_like(triples, dtype=torch.bool), 0
    else:
        # A batch draws as one query would at its first time, against all of its true pairs.
        batched = replace(facts, time=facts.time[place - place % DYGLIB_BATCH])
        anything = random_pool(graph, batched, True, sources, destinations)
        since = span.start if settings.sampler == "inductive" else 0
        hard, leaders = historical_pool(index, batched, True, since), place[::DYGLIB_BATCH]
        drawn = draw_rows(anything, hard, leaders, DYGLIB_BATCH, key[leaders])
        triples, valid, random = (each.flatten()[: span.size] for each in drawn)
        filled = int(random.sum())
    same_source = settings.sampler == "random"
    candidates = Candidates.mix(facts.triples(graph), triples[:, None], valid[:, None], same_source)
    return candidates, filled / max(1, int(valid.sum()))
