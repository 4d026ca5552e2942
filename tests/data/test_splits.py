import numpy as np
import pytest

from tests.support import listed
from tgsweep import InputError
from tgsweep.checks.harness import dataset_of, random_rows
from tgsweep.data.dataset import SPLITS
from tgsweep.data.loading import load
from tgsweep.data.sources import Conversations, DatasetConfig
from tgsweep.data.splits import split_and_transform
from tgsweep.reduce.diagnostics import novelty_rows
from tgsweep.store.schema import DatasetEntry


def prepared(seed=0, events=400, **options):
    stream = dataset_of(random_rows(seed, events, nodes=6), 6).stream
    return split_and_transform(stream, DatasetConfig(name="d", **options))


def parts(data):
    return [listed(data.events)[data.span(split).rows] for split in SPLITS]


@pytest.mark.parametrize("seed", range(20))
def test_the_default_split_follows_the_quantiles_of_event_time(seed):
    data = prepared(seed, events=60 + 17 * seed)

    time = data.events.time
    first, second = np.quantile(time, [0.7, 0.85]).round(9)
    assert data.span("val") == ((time <= first).sum(), (time <= second).sum())


@pytest.mark.parametrize(
    ("rule", "starts"),
    [
        ({"by": "steps"}, (28, 34)),
        ({"by": "steps", "shares": [0.5, 0.25, 0.25]}, (20, 30)),
        ({"by": "steps", "step": 4}, (25, 33)),  # steps 0-6, 7-8 and 9-10
        ({"by": "time", "val": 9.5, "test": "1970-01-01T00:00:30"}, (10, 30)),
    ],
)
def test_other_split_rules(rule, starts):
    assert tuple(part[0][3] for part in parts(prepared(split=rule))[1:]) == starts


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": {"by": "time", "val": 10, "test": 99}}, "test split is empty"),
        ({"split": {"by": "time", "val": 30, "test": 10}}, "val split is empty"),
        ({"split": {"by": "time", "val": "soon", "test": 10}}, "'soon' is neither"),
        ({"split": "given"}, "split of its own"),
        ({"discretise": 0.5}, "multiples of 1"),
        ({"discretise": 1000, "flatten": True}, "split is empty"),
    ],
)
def test_an_impossible_split_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        prepared(**options)


def test_variants_share_one_split_and_coarsen_time_as_stated():
    continuous = parts(prepared(split={"by": "steps", "step": 4}))
    steps = {"split": "steps", "discretise": 4}

    discrete, flat = parts(prepared(**steps)), parts(prepared(**steps, flatten=True))
    distinct = parts(prepared(**steps, deduplicate=True))

    for place, events in enumerate(continuous):
        assert sorted(discrete[place]) == sorted((*e[:3], -(-e[3] // 4)) for e in events)
        assert sorted(flat[place]) == sorted((*e[:3], place) for e in events)
        assert sorted(distinct[place]) == sorted(set(discrete[place]))


def test_the_new_pair_fraction_by_events_and_by_pairs():
    data = prepared(events=200)
    entry = DatasetEntry.model_construct(name="d", data_seed=None, nodes=6, ticks_per_unit=1)

    rows = list(novelty_rows(entry, data, "timestamp"))

    assert [int(row["time"]) for row in rows] == np.unique(data.events.time).tolist()
    for row in rows:
        now = [e[:3] for e in listed(data.events) if e[3] == int(row["time"])]
        earlier = {e[:3] for e in listed(data.events) if e[3] < int(row["time"])}
        assert row["new_by_events"] == pytest.approx(np.mean([e not in earlier for e in now]))
        assert row["new_by_pairs"] == len(set(now) - earlier) / len(set(now))


def test_the_generator_follows_its_seed_and_sizes():
    source = Conversations(generator="conversations", nodes=50, events=1234)

    first, again, other = (load(source, seed) for seed in (0, 0, 1))

    assert first.checksum == again.checksum != other.checksum
    assert (len(first.events), first.stream.graph.nodes) == (1234, 50)
    assert (first.events.src != first.events.dst).all()
