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
VERSIONED_EVENTS = 4096  # a window for `observe_versioned` closes once it holds this many


class Model(nn.Module, ABC):
    """The base class of all models. Only `score` is required; keep all state in the `state_dict`.

    Args:
        config: The model's parameters.
        graph: The graph's sizes and time units.

    Attributes:
        scale: How a score becomes a probability, for calibration.
        floats_per_pair: Roughly the activations that a backward pass keeps for one candidate.
        capturable: A promise to honour `past.fixed_shapes` and to keep no state in Python, so
            that steps can be replayed as CUDA graphs. Otherwise the model runs eagerly.
        whole_timestamps: Whether the cost is per timestamp, so that no call should split one.
        sees_batch: Whether a row depends on its timestamp's other rows, as in a published leak.
        lists_partners: Whether a `tally` has entries for each of a source's partners.
        versioned: Whether the model has `observe_versioned`, which only built-in ones may.
        adapts: Whether `observe` takes training steps, and so needs batches in evaluation too.
    """

    scale: ClassVar[Literal["logit", "probability", "rank"]] = "rank"
    floats_per_pair: int = 2048
    capturable: ClassVar[bool] = False
    whole_timestamps: ClassVar[bool] = False
    sees_batch: bool = False
    lists_partners: ClassVar[bool] = False
    versioned: bool = False
    adapts: ClassVar[bool] = False

    def __init__(self, config: ModelConfig, graph: GraphInfo) -> None:
        super().__init__()
        self.config = config
        self.graph = graph

    @abstractmethod
    def score(self, past: History, queries: Queries) -> Tensor:
        """Scores each query's candidates. It changes no state, and no row depends on another.

        Args:
            past: The events before each query.
            queries: Q queries with C candidates each.

        Returns:
            [Q, C] scores, higher for likelier.
        """

    def tally(self, past: History, src: Tensor, rel: Tensor, time: Tensor) -> Tally | None:
        """Counts the destinations that get each score, to rank all nodes without scoring each.

        Args:
            past, src, rel, time: The queries' history, and their [Q] ids and times in ticks.

        Returns:
            A `Tally` that agrees with `score`, or None to have every node scored.
        """
        return None

    def shortlists(self, past: History, src: Tensor, rel: Tensor) -> Iterator[Shortlist]:
        """Scores all destinations, for a model that orders most of them alike for many queries.

        Args:
            past, src, rel: The queries' history, and their [Q] ids.

        Yields:
            Shortlists that agree with `score`. Each query is in exactly one.
        """
        raise NotImplementedError

    def score_grid(
        self, past: History, time: Tensor, src: Tensor, dst: Tensor
    ) -> Iterator[Tensor] | None:
        """Scores every source against every destination at one time, more cheaply than `score`.

        Args:
            past, time: The history and the time in ticks, with one row each.
            src, dst: [S] sources and [C] destinations.

        Returns:
            [·, C] scores in blocks of consecutive sources, or None to have `score` called.
        """
        return None

    def fit(self, training: Revealed) -> None:
        """Takes statistics from the training split, once, before any epoch.

        Args:
            training: All training events.
        """

    def tune(self, validate: Callable[[], Tensor]) -> None:
        """Chooses the settings of a model without weights or state.

        Args:
            validate: Replays validation and returns the MRR by relation; NaN without queries.
        """

    def loss(self, batch: Revealed) -> Iterator[Tensor]:
        """Computes the training loss of a model with an `OwnLossConfig`.

        Args:
            batch: The events to predict, each with its past.

        Yields:
            Scalar parts of the loss, whose gradients are added up one part at a time.
        """
        raise NotImplementedError

    def reset(self) -> None:
        """Forgets every observed event, in place."""

    def observe(self, events: Revealed) -> None:
        """Updates the model's state, in place.

        Args:
            events: The newest events. Every later query is strictly after them.
        """

    def observe_versioned(self, events: Revealed | None) -> None:
        """Observes many timestamps as if one at a time, and keeps the states in between.

        Until the next call, `score` gives each row the state from before its `past.now`, which may
        be within the window. The tensors that it reads keep their shapes and addresses.

        Args:
            events: The next window, without padding. None ends the evaluation, after which `score`
                uses the latest state again.
        """
        raise NotImplementedError

    @property
    def stateful(self) -> bool:
        return type(self).observe is not Model.observe

    @property
    def prevalence(self) -> float | None:
        """The share of true pairs that the probabilities assume; None for the mix in training."""
        return None

    @property
    def tallies(self) -> bool:
        return self._shortens_score("tally")

    @property
    def lists(self) -> bool:
        return self._shortens_score("shortlists")

    def _shortens_score(self, method: str) -> bool:
        """Whether the model has the method, from no earlier class than its `score`. A subclass that
        scores otherwise must not be ranked by its parent's counts."""
        owner = next(each for each in type(self).__mro__ if {method, "score"} & vars(each).keys())
        return vars(owner).get(method) not in (None, getattr(Model, method))

    def pairs_per_call(self) -> int:
        """Returns the most pairs for one call. Training adds up the gradients of several calls."""
        return max(1, ACTIVATION_FLOATS // self.floats_per_pair)

    def rows_per_call(self) -> int:
        """Returns the most queries for one call, when ranking against all nodes."""
        return max(1, SCORES_PER_CALL // self.graph.destinations)
