"""Under the strict protocol, a query finds every earlier timestamp in memory."""

import numpy as np
import pytest
import torch

from tests.support import ALL, fitted
from tgsweep.checks.harness import dataset_of, random_rows
from tgsweep.data.sampling_config import Negatives
from tgsweep.data.shards import EvalSet
from tgsweep.evaluation.replay import Replay, observe_split
from tgsweep.evaluation.scorers import score_in_blocks
from tgsweep.evaluation.steps import revealed_span, run_to_end, whole_timestamps
from tgsweep.graph.history import History
from tgsweep.graph.queries import Queries


def one_timestamp_at_a_time(model, shard, split):
    """Each event's score, from a model that observes each timestamp after scoring it."""
    scores = []
    with torch.no_grad():
        for span in whole_timestamps(shard.host_time, shard.spans[split], 1):
            events = revealed_span(shard.index, span)
            queries = Queries(events.src, events.rel, events.time, events.dst[:, None])
            scores.append(score_in_blocks(model, History(shard.index, events.time), queries)[:, 0])
            model.observe(events)
    return torch.cat(scores).numpy()


@pytest.mark.parametrize(
    ("variant", "params", "features", "negatives"),
    [
        *((name, {}, 2, ALL) for name in ("jodie", "dyrep", "tgn", "tgn-deep", "tpnet")),
        *((name, {}, 0, Negatives(count=3)) for name in ("jodie", "dyrep", "tgn", "tpnet")),
        ("dyrep", {"layers": 2}, 0, Negatives()),
        ("dyrep", {"sampling": "uniform", "batch_size": 7}, 9, Negatives()),
    ],
)
def test_evaluation_equals_a_replay_of_single_timestamps(
    variant, params, features, negatives, monkeypatch
):
    monkeypatch.setattr("tgsweep.evaluation.replay.VERSIONED_EVENTS", 40)  # several windows a split
    rows = random_rows(1, events=300, nodes=25, times=150, features=features)
    rows["time"][:50] = 130  # one timestamp is larger than a window
    data = dataset_of(rows, 25, (40, 90), node_features=features)
    (model, shard), (plain, _) = (fitted(variant, data, **params) for _ in range(2))

    run_to_end(observe_split(model, shard, shard.spans["val"]))
    actual = run_to_end(Replay(model, shard, EvalSet.build(shard, "test", negatives)).run())
    one_timestamp_at_a_time(plain, shard, "val")
    expected = one_timestamp_at_a_time(plain, shard, "test")

    assert np.allclose(actual["time-aware"].score, expected, atol=1e-5)
    assert expected.std() > 1e-3
    torch.testing.assert_close(model.state_dict(), plain.state_dict(), atol=1e-5, rtol=0)


def test_a_model_without_versions_observes_each_timestamp_whatever_its_batch_size():
    data = dataset_of(random_rows(1, events=300, nodes=25, times=150), 25, (40, 90))
    (model, shard), (plain, _) = (fitted("jodie", data, batch_size=500) for _ in range(2))
    model.versioned = False  # as for every user's model

    actual = run_to_end(Replay(model, shard, EvalSet.build(shard, "test", Negatives())).run())

    expected = one_timestamp_at_a_time(plain, shard, "test")
    assert np.allclose(actual["time-aware"].score, expected, atol=1e-5)
