"""Ranking a source's next destinations with a trained model."""

import io
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgsweep.data.dataset import Dataset, Stream
from tgsweep.data.shards import Shard
from tgsweep.evaluation.ranks import require_finite
from tgsweep.evaluation.replay import observe_split
from tgsweep.evaluation.scorers import score_in_blocks
from tgsweep.evaluation.steps import run_to_end
from tgsweep.graph.events import Span
from tgsweep.graph.history import History
from tgsweep.graph.queries import Queries
from tgsweep.trial.run import build_model
from tgsweep.trial.spec import TrialSpec


class Partners(NamedTuple):
    """One source's predicted destinations, the likeliest first. Ties are in order of id."""

    node: np.ndarray
    score: np.ndarray
    tied: np.ndarray  # other candidates with the same score, listed or not
    seen_before: np.ndarray


class Predictor:
    """A trained model that has been restored from its checkpoint and has observed all events."""

    def __init__(
        self, spec: TrialSpec, checkpoint: bytes, data: Dataset, stream: Stream, moved: np.ndarray
    ) -> None:
        """`stream` is `data` with any newer events, and `moved` [N] has the old nodes' new ids."""
        shard = Shard.build(replace(data, stream=stream, held_out=None))
        graph = replace(shard.index.graph, step=data.stream.graph.step)  # as in training
        self._shard = shard = replace(shard, index=replace(shard.index, graph=graph))
        self._loops = bool((stream.events.src == stream.events.dst).any())
        self._model = model = build_model(spec, shard)
        fresh = model.state_dict()
        state = torch.load(io.BytesIO(checkpoint), "cpu", weights_only=True)
        for name, value in state.items():
            if torch.is_tensor(value) and value.shape != fresh[name].shape:
                state[name] = _grown(value, fresh[name], torch.from_numpy(moved), graph.nodes)
        model.load_state_dict(state)
        for span in (shard.spans["val"], Span(shard.spans["test"].start, len(stream.events))):
            run_to_end(observe_split(model, shard, span))
        model.eval()

    @torch.no_grad()
    def partners(
        self, sources: np.ndarray, rel: int, time: int, count: int, only_new: bool
    ) -> Iterator[Partners]:
        """Rank each source's destinations. It is its own candidate only if the graph has loops."""
        index, model = self._shard.index, self._model
        nodes = torch.arange(index.graph.first_destination, index.graph.nodes)
        for src in torch.tensor(sources).split(model.rows_per_call()):
            now = torch.full_like(src, time)
            past = History(index, now)
            queries = Queries(src, now * 0 + rel, now, nodes.expand(len(src), -1))
            scores = require_finite(score_in_blocks(model, past, queries)).double()
            seen = past.has_met(src[:, None], queries.rel[:, None], queries.candidates)
            allowed = ((nodes != src[:, None]) | self._loops) & ~(seen & only_new)
            for row, met, kept in zip(scores.numpy(), seen.numpy(), allowed.numpy(), strict=True):
                place, ranked = np.flatnonzero(kept), np.sort(row[kept])
                if len(place) > count:
                    place = place[row[place] >= ranked[-count]]
                place = place[np.argsort(-row[place], kind="stable")[:count]]
                top = row[place]
                tied = ranked.searchsorted(top, "right") - ranked.searchsorted(top) - 1
                yield Partners(place + index.graph.first_destination, top, tied, met[place])


def _grown(stored: Tensor, fresh: Tensor, moved: Tensor, nodes: int) -> Tensor:
    """Extend a tensor indexed by node. New nodes get the values of an untrained model."""
    added, places = nodes - len(moved), []
    for before, now in zip(stored.shape, fresh.shape, strict=True):
        place = torch.arange(before)
        if now - before == added and now in (nodes, nodes + 1):  # the last row may be for padding
            place = torch.cat([moved, moved.new_tensor([nodes])])[:before]
        places.append(place)
    grown = fresh.clone()
    grown[torch.meshgrid(*places, indexing="ij")] = stored
    return grown
