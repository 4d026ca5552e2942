"""A stream of messages with signals that heuristics and neural models can each pick up."""

import numpy as np

from tgsweep.data.dataset import Stream
from tgsweep.data.sources import Conversations
from tgsweep.graph.events import Events

_FRIEND_OFFSETS = (-2, -1, 1, 2)


def generate(config: Conversations, seed: int) -> Stream:
    """Generate bursts of messages between two active nodes, which are often friends.

    Nodes arrive and leave in turn. Friends make pairs recur, and bursts and lifetimes make recent
    activity predictive.
    """
    random = np.random.default_rng(seed)
    lengths = random.geometric(1 / config.length, config.events)
    stops = lengths.cumsum().clip(max=config.events)
    talk = np.repeat(np.arange(config.events), np.diff(stops, prepend=0))
    talks = talk[-1] + 1

    start = random.random(talks)  # as a share of the duration
    active = max(5, round(config.active_share * config.nodes))
    oldest = (start * (config.nodes - active + 1)).astype(np.int64)
    caller = random.integers(active, size=talks)
    offset = np.where(
        random.random(talks) < config.loyalty,
        random.choice(_FRIEND_OFFSETS, talks),
        random.integers(1, active, talks),
    )
    # Shuffled, so that an id says nothing about when its node is active.
    ends = random.permutation(config.nodes)[oldest + np.stack([caller, (caller + offset) % active])]

    waited = random.exponential(config.pause, config.events).cumsum()
    opening = np.searchsorted(talk, talk)
    time = start[talk] * config.duration + waited - waited[opening]
    speaker = random.integers(2, size=config.events)
    events = Events.from_rows(ends[speaker, talk], ends[1 - speaker, talk], time.astype(np.int64))
    return Stream(events, np.arange(config.nodes).astype(str).astype(object))
