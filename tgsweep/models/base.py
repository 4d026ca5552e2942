"""The interface between a model and the runner."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import ClassVar, Literal

from torch import Tensor, nn

from tgsweep.graph.events import GraphInfo
from tgsweep.graph.history import History
from tgsweep.graph.queries import Queries, Revealed, Shortlist, Tally
from tgsweep.models.configs import ModelConfig

ACTIVATION_FLOATS = 2**29  # 2 GiB
SCORES_PER_CALL = 2**18


class Model(nn.Module, ABC):
    """Only `score` is required. All weights and state belong in the `state_dict`."""

    # How a score becomes a probability, for calibration.
    scale: ClassVar[Literal["logit", "probability", "rank"]] = "rank"
    floats_per_pair: int = 2048  # roughly what a backward pass keeps for one candidate
    # A promise to honour `past.fixed_shapes` and to keep no state in Python. Without it, a model
    # runs eagerly on a GPU.
    capturable: ClassVar[bool] = False
    whole_timestamps: ClassVar[bool] = False  # pays by the timestamp, so no call divides one
    sees_batch: bool = False  # reproduces a published leak: a row depends on its timestamp's others

    def __init__(self, config: ModelConfig, graph: GraphInfo) -> None:
        super().__init__()
        self.config = config
        self.graph = graph

    @abstractmethod
    def score(self, past: History, queries: Queries) -> Tensor:
        """[Q, C], higher is likelier. Changes no state, and no row depends on another."""

    def tally(self, past: History, src: Tensor, rel: Tensor, time: Tensor) -> Tally | None:
        """What `score` would give all destinations, if that can be counted without asking."""
        return None

    def shortlists(self, past: History, src: Tensor, rel: Tensor) -> Iterator[Shortlist]:
        """What `score` would give all destinations, for a model that orders most of them alike
        for many rows. Each row is in one shortlist."""
        raise NotImplementedError

    def score_grid(
        self, past: History, time: Tensor, src: Tensor, dst: Tensor
    ) -> Iterator[Tensor] | None:
        """What `score` would give every source against every destination at one time, in blocks
        of consecutive sources, if that can be had for less. `past` and `time` have one row."""
        return None

    def fit(self, training: Revealed) -> None:
        """Takes statistics from the training split, once, before any epoch."""

    def tune(self, validate: Callable[[], Tensor]) -> None:
        """Lets a model without weights or state choose its settings. Each call replays the
        validation split, and gives the MRR by relation; NaN for one without queries."""

    def loss(self, batch: Revealed) -> Iterator[Tensor]:
        """For an `OwnLossConfig`. The gradients of the parts are added up, one part at a time."""
        raise NotImplementedError

    def reset(self) -> None:
        """Forgets every observed event, in place."""

    def observe(self, events: Revealed) -> None:
        """Updates state, in place. Every later query is strictly after these events."""

    @property
    def stateful(self) -> bool:
        return type(self).observe is not Model.observe

    @property
    def prevalence(self) -> float | None:
        """The share of true pairs that its probabilities assume, unless that is training's mix."""
        return None

    @property
    def tallies(self) -> bool:
        return type(self).tally is not Model.tally

    @property
    def lists(self) -> bool:
        return type(self).shortlists is not Model.shortlists

    def pairs_per_call(self) -> int:
        """The runner asks for no more at once, and in training adds up the calls' gradients."""
        return max(1, ACTIVATION_FLOATS // self.floats_per_pair)

    def rows_per_call(self) -> int:
        """When ranking against all nodes."""
        return max(1, SCORES_PER_CALL // self.graph.destinations)
