"""The jobs that wait for a worker."""

import heapq
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import count

from tgsweep.trial.spec import Job

Bundle = list[Job]  # for one worker
FIRST = (-1,)  # the priority of a job that has run before


class JobQueue:
    """A priority queue for each dataset. `datasets` are checksums, in the order to finish in."""

    def __init__(self, datasets: Iterable[str]) -> None:
        self._rank = {checksum: rank for rank, checksum in enumerate(dict.fromkeys(datasets))}
        self._queues: dict[str, list[tuple[tuple[int, ...], Bundle]]] = {}  # heaps
        self._arrivals, self._size = count(), 0

    def __len__(self) -> int:
        return self._size

    def push(self, bundle: Bundle, priority: tuple[int, ...]) -> None:
        queue = self._queues.setdefault(bundle[0].spec.data, [])
        heapq.heappush(queue, ((*priority, next(self._arrivals)), bundle))
        self._size += 1

    def next_for(self, held: Sequence[str], others: Sequence[Sequence[str]] = ()) -> Bundle:
        """The next jobs for a worker, from a dataset that it holds, its latest first. Failing that,
        they come from an early dataset that the fewest `others` are on."""
        chosen = next((each for each in reversed(held) if each in self._queues), None)
        if chosen is None:
            busy = Counter(each[-1] for each in others if each)
            first = heapq.nsmallest(len(others) + 1, self._queues, key=self._rank.__getitem__)
            chosen = min(first, key=busy.__getitem__)
        return self._queues[chosen][0][1]

    def remove(self, bundle: Bundle) -> None:
        """Removes the bundle that `next_for` returned."""
        queue = self._queues[checksum := bundle[0].spec.data]
        heapq.heappop(queue)
        self._size -= 1
        if not queue:
            del self._queues[checksum]

    def empty_copy(self) -> "JobQueue":
        return JobQueue(self._rank)

    def take_all(self) -> list[tuple[Bundle, tuple[int, ...]]]:
        """Empties the queue, and returns each bundle with its priority."""
        entries = [entry for queue in self._queues.values() for entry in sorted(queue)]
        self._queues, self._size = {}, 0
        return [(bundle, order[:-1]) for order, bundle in entries]

    def holds(self, checksum: str) -> bool:
        return checksum in self._queues
