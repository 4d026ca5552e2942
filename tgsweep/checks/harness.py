"""Small random datasets, and functions that run trials on them in this process."""

import io
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from tgsweep.data.dataset import Dataset, Stream
from tgsweep.data.negatives.pools import Facts
from tgsweep.data.sampling_config import Negatives
from tgsweep.data.shards import EvalSet, Shard
from tgsweep.evaluation.predictions import Predictions
from tgsweep.evaluation.protocol import EvalProtocol, HistoryMode
from tgsweep.evaluation.replay import Replay, observe_split
from tgsweep.evaluation.steps import Stepper, run_to_end
from tgsweep.graph.events import Events
from tgsweep.graph.history import History
from tgsweep.graph.queries import Queries
from tgsweep.models.base import Model
from tgsweep.models.configs import ModelConfig
from tgsweep.models.plugins.registry import entry_of
from tgsweep.settings import Scalar
from tgsweep.training.loop import State
from tgsweep.trial.run import build_model, run_job
from tgsweep.trial.spec import Job, Outcome, TrialSpec

Rows = dict[str, Any]  # the arguments of `Events.from_rows`
NODES, TEST_TIMES = 30, range(34, 40)
_SMALL: dict[str, Scalar] = {"epochs": 2, "batch_size": 20, "lr": 0.01, "epoch_steps": 4}
_SMALL |= {"width": 8, "edge_width": 6, "time_width": 4, "entity_width": 8}
_SMALL |= {"position_width": 4, "projection_width": 16, "channel_width": 3}
_SMALL |= {"neighbors": 4, "length": 8, "feature_neighbors": 6}
_SMALL |= {"actions": 6, "beam": 10, "walks": 30, "samples": 50}


def small_params(config: type[ModelConfig]) -> dict[str, Scalar]:
    """Values that make a model quick to train. A user's own parameters keep their defaults."""
    built_in = next(each for each in config.__mro__ if each.__module__.startswith("tgsweep."))
    known = getattr(built_in, "model_fields", {})
    return {name: value for name, value in _SMALL.items() if name in known}


def random_rows(
    seed: int,
    events: int = 400,
    nodes: int = 12,
    times: int = 40,
    relations: int = 1,
    features: int = 0,
) -> Rows:
    """Uniformly random events, with tied times, repeated rows and self-loops."""
    random = np.random.default_rng(seed)
    return {
        "src": random.integers(nodes, size=events),
        "dst": random.integers(nodes, size=events),
        "time": random.integers(times, size=events),
        "rel": random.integers(relations, size=events),
        "features": random.normal(size=(events, features)),
    }


def dataset_of(
    rows: Rows,
    nodes: int = 12,
    split: tuple[int, int] = (28, 34),
    relations: int = 1,
    node_features: int = 0,
    **options: Any,
) -> Dataset:
    stream = Stream(
        Events.from_rows(**rows),
        np.arange(nodes).astype(str).astype(object),
        tuple(map(str, range(relations))),
        node_features=np.random.default_rng(0).normal(size=(nodes, node_features)).astype("f4"),
        **options,
    )
    return Dataset(stream, *split)


def stepper_of(job: Job, dataset: Dataset) -> Stepper[Outcome]:
    shard = Shard.build(dataset)
    eval_sets = {key: EvalSet.build(shard, *key, dataset.given_negatives) for key in job.eval_sets}
    return run_job(job, shard, eval_sets)


def trained(spec: TrialSpec, dataset: Dataset) -> Outcome:
    return run_to_end(stepper_of(Job(spec), dataset))


def predict(
    spec: TrialSpec,
    dataset: Dataset,
    split: str = "test",
    checkpoint: bytes | None = None,
    **protocol: Any,
) -> Predictions:
    """Evaluates a model on a split. Without a checkpoint, the model is trained first."""
    asked = EvalProtocol.model_validate({"split": split, **protocol})
    job = Job(spec, (asked,), checkpoint or trained(spec, dataset).checkpoint, latencies=False)
    return run_to_end(stepper_of(job, dataset)).evaluations[0][1]


def state_of(outcome: Outcome) -> State:
    return torch.load(io.BytesIO(outcome.checkpoint or b""), weights_only=True)


def validation_of(outcome: Outcome) -> float | None:
    return outcome.training.validation if outcome.training else None


def stream(seed: int = 0, features: int = 2) -> Rows:
    return random_rows(seed, events=500, nodes=NODES, features=features)


def dataset(rows: Rows, shift: int = 0) -> Dataset:
    moved, split = rows | {"time": rows["time"] + shift}, (28 + shift, TEST_TIMES[0] + shift)
    return dataset_of(moved, NODES, split, node_features=rows["features"].shape[1])


def rewired(start: int) -> Rows:
    """The default stream, with other endpoints and features from time `start` on."""
    rows, other = stream(), stream(seed=1)
    late = rows["time"] >= start
    for key in ("src", "dst", "features"):
        rows[key][late] = other[key][late]
    return rows


def some_queries(shard: Shard, seed: int = 0, until: int = 40) -> tuple[History, Queries]:
    random = torch.Generator().manual_seed(seed)
    src, candidates = (torch.randint(NODES, shape, generator=random) for shape in ((30,), (30, 5)))
    time = torch.randint(TEST_TIMES[0], until, (30,), generator=random)
    return History(shard.index, time), Queries(src, src * 0, time, candidates)


@dataclass(frozen=True)
class ModelUnderTest:
    """A model that is being checked, with a cache of its trainings."""

    spec: TrialSpec
    rounding: float = 0.0  # the tolerance where the built-in models agree bit for bit
    _outcomes: dict[tuple[str, str], Outcome] = field(default_factory=dict, init=False)

    def agree(self, first: Any, second: Any, slack: float = 0.0) -> bool:
        return np.allclose(first, second, self.rounding, max(slack, self.rounding))

    def seeded(self, seed: int) -> TrialSpec:
        """The spec with another seed, and with dropout turned on if the model has any."""
        noisy = "dropout" in entry_of(self.spec.model).config.model_fields
        return self.with_params(seed, **{"dropout": 0.3} if noisy else {})

    def with_params(self, seed: int | None = 0, **params: Scalar) -> TrialSpec:
        changed = {"seed": seed, "params": self.spec.params | params}
        return TrialSpec.model_validate(self.spec.model_dump() | changed)

    def trained_on(self, data: Dataset, spec: TrialSpec | None = None) -> Outcome:
        spec = spec or self.spec
        if (key := (spec.id, data.checksum)) not in self._outcomes:
            self._outcomes[key] = trained(spec, data)
        return self._outcomes[key]

    def predict(
        self, data: Dataset, split: str = "test", spec: TrialSpec | None = None
    ) -> Predictions:
        return predict(spec or self.spec, data, split, self.trained_on(data, spec).checkpoint)

    def before_test(self, rows: Rows) -> tuple[Model, Shard]:
        """The trained model at the start of the test split. Only that split of `rows` may vary."""
        shard, usual = Shard.build(dataset(rows)), stream(features=rows["features"].shape[1])
        model = build_model(self.spec, shard)
        model.load_state_dict(state_of(self.trained_on(dataset(usual))))
        run_to_end(observe_split(model, shard, shard.spans["val"]))
        return model.eval(), shard

    def scores_by_time(
        self, rows: Rows, history: HistoryMode = "online", window: int | None = None
    ) -> dict[int, np.ndarray]:
        """Scores a third of all pairs at each test time, updating state every `window` events."""
        model, shard = self.before_test(rows)
        if window:
            model.config = model.config.model_copy(update={"batch_size": window})
            model.versioned = False
        nodes = torch.arange(NODES)
        grid = torch.cartesian_prod(torch.tensor(TEST_TIMES), nodes[::3], nodes)
        time, src, dst = grid.T.contiguous()
        eval_set = EvalSet.build(shard, "test", Negatives(sampler="all"))
        eval_set = replace(eval_set, facts=Facts(src, src * 0, dst, time))
        scores = run_to_end(Replay(model, shard, eval_set, history).run())["time-aware"].score
        return dict(zip(TEST_TIMES, scores.reshape(len(TEST_TIMES), -1), strict=True))
