"""TPNet against its authors' outputs and gradients, and its projections against brute force."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from tests.support import fitted, listed
from tgsweep.checks.harness import dataset_of, random_rows
from tgsweep.evaluation.steps import Rows, revealed, revealed_span, whole_timestamps
from tgsweep.graph.events import Events, GraphInfo, Span
from tgsweep.graph.history import History
from tgsweep.graph.index import EventIndex
from tgsweep.graph.queries import Queries
from tgsweep.models.stream.tpnet import TPNet
from tgsweep.models.stream.tpnet_config import TPNetConfig

TICKS = 16  # the golden times are sixteenths
UNIX = 1_700_000_000_000
# The start of each of our parameters' names, and the authors'.
MIXER = {
    "slot_norm": "token_norm",
    "slot_in": "token_feedforward.ffn.0",
    "slot_out": "token_feedforward.ffn.3",
    "channel_norm": "channel_norm",
    "channel_in": "channel_feedforward.ffn.0",
    "channel_out": "channel_feedforward.ffn.3",
}
MODULES = {
    "time": "0.time_encoder.w",
    "relate.0": "0.random_projections.mlp.0",
    "relate.2": "0.random_projections.mlp.2",
    **dict.fromkeys(("from_contact", "from_pair"), "0.embedding_module.projection_layer.0"),
    "project": "0.embedding_module.projection_layer.2",
    **dict.fromkeys(("head_source", "head_destination", "head_pair"), "1.fc1"),
    "head_out": "1.fc2",
    **{
        f"layers.{layer}.{ours}": f"0.embedding_module.mlp_mixers.{layer}.{theirs}"
        for layer in range(2)
        for ours, theirs in MIXER.items()
    },
}


class Golden:
    """The model with the weights and random vectors in the file that jobs/peers/tpnet.py makes."""

    def __init__(self, featureless):
        self.arrays = arrays = dict(np.load(Path(__file__).parents[1] / "golden" / "tpnet.npz"))
        self.featureless, self.matched = featureless, set()
        keep = slice(0 if featureless else None)
        nodes, edges = arrays["node_features"][1:, keep], arrays["edge_features"][1:, keep]
        columns = arrays["src"] - 1, arrays["dst"] - 1, arrays["time"] * TICKS
        events = Events.from_rows(*columns, features=edges, keep_order=True)
        widths = {"node_features": nodes.shape[1], "edge_features": edges.shape[1]}
        graph = GraphInfo(len(nodes), ticks_per_unit=TICKS, **widths)
        self.index = EventIndex.build(events, graph, nodes)
        self.walks = torch.tensor(arrays["walks"]).roll(-1, 0)  # our padding node comes last
        params = {key[3:]: value.item() for key, value in arrays.items() if key[:3] == "hp."}
        self.config = TPNetConfig(**params)
        self.model = TPNet(self.config, graph).eval()
        self.model.fit(revealed_span(self.index, Span(0, len(events))))
        self.model.projections.base.copy_(self.walks[:, 0])
        for name, weights in self.model.named_parameters():
            weights.data.copy_(self.reference("w", name).view_as(weights))

    def reference(self, kind, parameter):
        module, _, part = parameter.rpartition(".")
        self.matched.add(key := f"{kind}.{MODULES[module]}.{part}")
        width, aged = self.config.width, self.config.width + self.config.time_width
        described = aged + self.config.edge_width
        columns = {
            "from_contact.weight": slice(width, aged) if self.featureless else slice(described),
            "from_pair.weight": slice(described, None),
            "head_source.weight": slice(width),
            "head_destination.weight": slice(width, 2 * width),
            "head_pair.weight": slice(2 * width, None),
        }
        return torch.tensor(self.arrays[key])[..., columns.get(parameter, slice(None))]

    def replay(self, fixed_shapes):
        index, logits = self.index, []
        candidates = torch.stack([index.dst, torch.tensor(self.arrays["negative"]) - 1], 1)
        for ids in torch.arange(len(index)).split(self.config.batch_size):
            events = revealed(index, Rows(ids, ids >= 0, fixed_shapes))
            queries = Queries(events.src, events.rel, events.time, candidates[ids])
            logits.append(self.model.score(events.past, queries))
            self.model.observe(events)
        return torch.cat(logits)


def walks_of(model, shard, time):
    nodes = torch.arange(model.graph.nodes + 1)
    return model.projections.read(History(shard.index, torch.full_like(nodes, time)), nodes)


@pytest.mark.parametrize("fixed_shapes", [False, True])
def test_it_equals_its_reference(fixed_shapes):
    golden = Golden(featureless=False)

    logits = golden.replay(fixed_shapes)
    logits.sum().backward()

    assert_close(logits, torch.tensor(golden.arrays["logits"]), atol=1e-5, rtol=0)
    assert_close(walks_of(golden.model, golden, 0), golden.walks, atol=1e-5, rtol=0)
    for name, weights in golden.model.named_parameters():
        expected = golden.reference("grad", name).view_as(weights)
        assert_close(weights.grad, expected, atol=2e-4, rtol=0)
    assert golden.matched == {key for key in golden.arrays if key.startswith(("w.", "grad."))}


def test_without_features_it_equals_its_reference_on_zeros():
    golden = Golden(featureless=True)

    logits = golden.replay(fixed_shapes=False)

    assert_close(logits, torch.tensor(golden.arrays["logits_featureless"]), atol=1e-5, rtol=0)


def test_its_defaults_have_the_published_size():
    model = TPNet(TPNetConfig(), GraphInfo(10, node_features=172, edge_features=172))

    assert sum(each.numel() for each in model.parameters() if each.requires_grad) == 836_953


@pytest.mark.parametrize("window", [1, 9, 99])
@pytest.mark.parametrize("decay", [0, 1.5, 40, 1e9])
def test_each_version_sums_over_the_earlier_temporal_walks(window, decay):
    rows = random_rows(0, events=36, nodes=6, times=12)
    data = dataset_of(rows | {"time": rows["time"] + UNIX}, 6, (UNIX + 8, UNIX + 10))
    model, shard = fitted("tpnet", data, decay=decay, walk_length=3)
    events = listed(data.events)[shard.spans["train"].rows]
    contacts = [(*ends, time) for u, _, v, time in events for ends in ((u, v), (v, u))]
    rate = decay / (events[-1][3] - events[0][3])

    def walk(counts, node, before, latest, weight=1.0):
        counts[0, node] += weight
        for here, there, time in contacts:
            if here == node and time < before and len(counts) > 1:
                walk(counts[1:], there, time, latest, weight * np.exp(-rate * (latest - time)))

    def check(now):
        counts, latest = np.zeros((7, 4, 7)), max([0] + [t for *_, t in contacts if t < now])
        for node in range(7):
            walk(counts[node], node, now, latest)
        expected = counts @ model.projections.base.numpy()
        np.testing.assert_allclose(walks_of(model, shard, now), expected, atol=1e-5)
        return counts

    for span in whole_timestamps(shard.host_time, shard.spans["train"], window):
        model.observe_versioned(revealed_span(shard.index, span))
        for now in range(events[span.start][3], events[span.stop - 1][3] + 2):
            check(now)
    model.observe_versioned(None)

    assert check(UNIX + 10)[:, 3].sum() > 1 or decay > 1.5


def test_padding_a_batch_changes_no_walk():
    def walks(padding):
        model, shard = fitted("tpnet", dataset_of(random_rows(0, 100)))
        for start in (0, 20):
            ids, stop = torch.arange(start, start + 20 + padding), start + 20
            model.observe(revealed(shard.index, Rows(ids.clamp(max=stop - 1), ids < stop, True)))
        return walks_of(model, shard, 30)

    assert torch.equal(walks(padding=3), walks(padding=0))


def test_its_walks_ignore_the_time_unit():
    def walks(unit):
        rows = random_rows(0, 100)
        data = dataset_of(rows | {"time": rows["time"] * unit}, split=(28 * unit, 34 * unit))
        model, shard = fitted("tpnet", data)
        for split in ("train", "val"):
            model.observe(revealed_span(shard.index, shard.spans[split]))
        return walks_of(model, shard, 34 * unit)

    assert_close(walks(86_400_000), walks(1))


def test_each_epoch_draws_new_vectors_that_follow_from_the_checkpoint():
    data = dataset_of(random_rows(0, 100))
    (model, _), (resumed, _) = (fitted("tpnet", data, seed=seed) for seed in (0, 1))
    model.train().reset()
    first = model.projections.base.clone()
    resumed.load_state_dict(model.state_dict())

    model.reset()
    resumed.train().reset()

    assert not torch.equal(model.projections.base, first)
    assert torch.equal(model.projections.base, resumed.projections.base)
