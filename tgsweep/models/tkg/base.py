"""The base classes of the forecasters, which score every entity at once."""

from abc import abstractmethod
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from tgsweep.graph.facts import Snapshot
from tgsweep.graph.history import History
from tgsweep.graph.queries import Queries
from tgsweep.models.base import Model

_SCORES_PER_CALL = 2**23
States = tuple[Tensor, Tensor]  # of the entities, and of the relations


class Forecaster(Model):
    """A model that scores all entities for a query, and then picks out the candidates."""

    @abstractmethod
    def score_all(self, past: History, src: Tensor, rel: Tensor, time: Tensor) -> Tensor:
        """Returns [Q, N] scores, always in evaluation mode: training goes through `loss`."""

    def pairs_per_call(self) -> int:
        return 2**62  # one candidate costs as much as all, so rows are divided here

    def rows_per_call(self) -> int:
        return max(1, _SCORES_PER_CALL // self.graph.nodes)

    @torch.no_grad()
    def score(self, past: History, queries: Queries) -> Tensor:
        size, training = len(queries.src), self.training
        block = size if self.sees_batch else self.rows_per_call()
        self.eval()
        parts = []
        for rows in (slice(start, start + block) for start in range(0, size, block)):
            asked = (queries.src[rows], queries.rel[rows], queries.time[rows])
            nodes = queries.candidates[rows]
            parts.append(self.score_all(past.select(rows), *asked).gather(1, nodes))
        self.train(training)
        return parts[0] if len(parts) == 1 else torch.cat(parts)


class SnapshotForecaster(Forecaster):
    """A forecaster that evolves every entity through the last few snapshots before a timestamp."""

    whole_timestamps = True

    def each_window(
        self, past: History, length: int, evolve: Callable[[Tensor, list[Snapshot]], States]
    ) -> Iterator[tuple[Tensor, States]]:
        """Yields the rows that share a past, and all states after its last `length` snapshots.

        `evolve` gets some entities, and snapshots that number them in that order. Without dropout,
        an entity that a window does not touch ends alike in every window, so it is evolved once.
        """
        untouched: dict[int, Tensor] = {}  # by the window's length
        for rows, window in past.facts().windows(length):
            nothing = rows[:0]
            if len(window) not in untouched:
                everyone = torch.arange(self.graph.nodes, device=rows.device)
                empty = [Snapshot.of(nothing, nothing, nothing)] * len(window)
                untouched[len(window)] = evolve(everyone, empty)[0]
            # Facts run both ways, so every subject is also an object.
            touched = torch.cat([nothing, *(edges.active for edges in window)]).unique()
            states, relations = evolve(touched, [edges.among(touched) for edges in window])
            yield rows, (untouched[len(window)].index_copy(0, touched, states), relations)
