"""The evaluation and the validation of a config that names none. Both depend on the data alone."""

import numpy as np

from tgsweep.data.catalog import Source
from tgsweep.data.dataset import Dataset
from tgsweep.data.sampling_config import Negatives
from tgsweep.evaluation.protocol import EvalProtocol, Validation
from tgsweep.models.configs import ModelConfig, PairwiseConfig
from tgsweep.sweep.config.schema import SweepConfig

_ALL = Negatives(sampler="all")
_TEST_PAIRS = 2_000_000  # that may be scored in a split, however few its queries are
_TEST_RIVALS = 100  # of each query, where there are too many nodes to rank
_FEWEST_QUERIES = 1000  # in a sample, which gives an MRR a standard error of about 0.013
# Training scores two pairs an event, forward and backward, so this is about a quarter of an epoch.
_VALIDATION_PAIRS_PER_EVENT = 1.4


def negatives_of(config: SweepConfig, source: Source, dataset: Dataset) -> tuple[Negatives, ...]:
    """The negatives to evaluate against. The first leads the report."""
    if config.evaluation.negatives:
        return config.evaluation.negatives
    if dataset.official or source.asked_both_ways:
        return (dataset.official or _ALL,)
    if not config.rules.checks_negatives:
        return (Negatives(),)
    queries, nodes = dataset.span("test").size, dataset.stream.graph.destinations
    ranked = max(_TEST_PAIRS, _TEST_RIVALS * queries) / nodes
    if ranked < min(queries, _FEWEST_QUERIES):
        return Negatives(count=_TEST_RIVALS), Negatives()
    return Negatives(sampler="all", share=_share(ranked, queries)), Negatives()


def validation_of(
    config: SweepConfig,
    source: Source,
    dataset: Dataset,
    model: type[ModelConfig],
    first: EvalProtocol,
) -> Validation:
    """The config's own, or else the headline metric of the model's `first` protocol."""
    given = config.validation
    if given.metric or given.negatives or not config.rules.checks_negatives:
        return config.validation_for(source)
    negatives, evaluation = first.negatives, config.evaluation
    if issubclass(model, PairwiseConfig):  # it pays for every pair, after every epoch
        negatives = _affordable(negatives, dataset, _events_an_epoch(model, dataset))
    history = given.history or first.history
    if first.headline == "auroc":
        return Validation(metric="auroc", negatives=negatives, history=history)
    # Optimistic ties would select a constant score, and the static filter reads the test split.
    mean_rank = evaluation.ties_for(dataset.official)[0] == "mean"
    return Validation(
        metric="mrr",
        negatives=negatives,
        history=history,
        ties="mean" if mean_rank else "expected",
        averaging=evaluation.averaging[0],
    )


def _events_an_epoch(model: type[PairwiseConfig], dataset: Dataset) -> int:
    events = dataset.events.select(dataset.span("train").rows)
    if model.timeless:  # it trains on each distinct triple once
        return len(np.unique(dataset.stream.graph.triple(events.src, events.rel, events.dst)))
    return len(events)


def _affordable(negatives: Negatives, dataset: Dataset, trained_on: int) -> Negatives:
    """A sample of the queries or, where that would be too small, fewer rivals for each."""
    pairs = _VALIDATION_PAIRS_PER_EVENT * trained_on
    queries, given = dataset.span("val").size, dataset.given_negatives
    rivals = negatives.count
    if negatives.sampler == "all":
        rivals = dataset.stream.graph.destinations - 1
    elif negatives.sampler == "given" and given is not None:
        rivals = len(given.values) // (len(given.offsets) - 1)
    asked, kept = queries * negatives.share, pairs / (rivals + 1)
    if kept >= asked:
        return negatives
    fewest, changes = min(asked, _FEWEST_QUERIES, pairs / 2), dict[str, object]()
    if kept < fewest and negatives.sampler != "given":
        sampler = "random" if negatives.sampler == "all" else negatives.sampler
        kept, changes = fewest, {"sampler": sampler, "count": min(int(pairs / fewest) - 1, 10_000)}
    return Negatives.model_validate(
        negatives.model_dump() | changes | {"share": _share(kept, queries)}
    )


def _share(kept: float, queries: int) -> float:
    """Rounded, since the tables show it."""
    return min(1.0, float(f"{kept / queries:.2g}"))
