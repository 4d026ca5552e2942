"""TGN and GraphMixer against DyGLib's outputs and gradients, on fixed random weights."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from tgsweep.evaluation.steps import exact_rows, revealed
from tgsweep.graph.events import Events, GraphInfo, Span
from tgsweep.graph.history import History
from tgsweep.graph.index import EventIndex
from tgsweep.graph.queries import Queries
from tgsweep.models.catalog import MODELS

TICKS = 16  # the golden times are sixteenths
SETTINGS = {
    "d": "width",
    "de": "edge_width",
    "dt": "time_width",
    "k": "neighbors",
    "L": "layers",
    "H": "heads",
    "G": "feature_neighbors",
}
SYMBOLS = {
    "time": "time",
    "head_source": "head.1",
    "head_destination": "head.1",
    "head_out": "head.2",
    "memory.from_message": "cell.x",
    "memory.from_state": "cell.h",
    "project": "in",
    "out": "out",
}
LAYER_SYMBOLS = {
    "query": "att{}.q",
    "key": "att{}.k",
    "value": "att{}.v",
    "out": "att{}.o",
    "norm": "att{}.ln",
    "merge.0": "merge{}.1",
    "merge.2": "merge{}.2",
    "slot_norm": "mix{}.ln1",
    "slot_in": "mix{}.tok.1",
    "slot_out": "mix{}.tok.2",
    "channel_norm": "mix{}.ln2",
    "channel_in": "mix{}.ch.1",
    "channel_out": "mix{}.ch.2",
}


class Golden:
    def __init__(self, name, featureless, fixed_shapes):
        file = f"{name}{'_featureless' * featureless}.npz"
        self.arrays = arrays = dict(np.load(Path(__file__).parent / "golden" / file))
        self.featureless, self.fixed_shapes = featureless, fixed_shapes
        keep = slice(0 if featureless else None)
        nodes = arrays["node_feat"][1:, keep].astype(np.float32)
        edges = arrays["edge_feat"][1:, keep]
        events = Events.from_rows(
            arrays["src"] - 1, arrays["dst"] - 1, arrays["t"] * TICKS, features=edges
        )
        graph = GraphInfo(
            len(nodes),
            node_features=nodes.shape[1],
            edge_features=edges.shape[1],
            ticks_per_unit=TICKS,
        )
        self.index = EventIndex.build(events, graph, nodes)
        params = {
            key: int(arrays[f"hp.{hp}"]) for hp, key in SETTINGS.items() if f"hp.{hp}" in arrays
        }
        self.model = MODELS[name].load()(MODELS[name].config(**params), graph).eval()
        with torch.no_grad():
            for key, weights in self.model.named_parameters():
                weights.copy_(self.reference("w", key).view_as(weights))

    def reference(self, kind, parameter):
        module, _, part = parameter.rpartition(".")
        if module.startswith("layers."):
            _, layer, module = module.split(".", 2)
            symbol = LAYER_SYMBOLS[module].format(int(layer) + 1)
        else:
            symbol = SYMBOLS[module]
        suffix = "b" if part == "bias" else "g" if ".ln" in symbol else "W"
        whole = torch.tensor(self.arrays[f"{kind}.{symbol}.{suffix}"]).float()
        d, de = int(self.arrays["hp.d"]), int(self.arrays["hp.de"])
        if suffix == "W" and symbol == "head.1":
            return whole[:, :d] if module == "head_source" else whole[:, d:]
        met_by_features = {
            "cell.x": slice(-de, None),
            "att1.k": slice(d, d + de),
            "att1.v": slice(d, d + de),
            "in": slice(de),
            "out": slice(de, None),
        }
        if suffix == "W" and self.featureless and symbol in met_by_features:
            kept = torch.ones(whole.shape[1], dtype=torch.bool)
            kept[met_by_features[symbol]] = False
            assert kind == "w" or not whole[:, ~kept].any()
            return whole[:, kept]
        return whole

    def ids(self, key):
        return torch.tensor(self.arrays[key]).long() - 1

    def ticks(self, key):
        return torch.tensor(self.arrays[key] * TICKS).long()

    def score(self, src, time, candidates):
        past = History(self.index, time, self.fixed_shapes)
        return self.model.score(past, Queries(src, torch.zeros_like(src), time, candidates))

    def expect(self, actual, key, rows=slice(None)):
        assert_close(actual, torch.tensor(self.arrays[key][rows]).float(), atol=1e-5, rtol=0)

    def check_queries(self):
        src, dst, time = self.ids("q_src"), self.ids("q_dst"), self.ticks("q_t")
        past = History(self.index, time, self.fixed_shapes)
        self.expect(self.model.embed(past, src, time), "z_src")
        self.expect(self.model.embed(past, dst, time), "z_dst")
        logits = self.score(src, time, dst[:, None])[:, 0]
        self.expect(logits, "logit")
        return logits

    def check_gradients(self):
        for key, weights in self.model.named_parameters():
            actual = weights.grad if weights.requires_grad else torch.zeros_like(weights)
            assert_close(actual, self.reference("grad", key).view_as(weights), atol=2e-4, rtol=0)


variants = pytest.mark.parametrize(
    ("featureless", "fixed_shapes"), [(False, False), (False, True), (True, False), (True, True)]
)


@variants
def test_graphmixer_equals_its_reference(featureless, fixed_shapes):
    golden = Golden("graphmixer", featureless, fixed_shapes)

    golden.check_queries().mean().backward()

    golden.check_gradients()


@variants
def test_tgn_equals_its_reference(featureless, fixed_shapes):
    golden = Golden("tgn", featureless, fixed_shapes)
    index, model, bounds = golden.index, golden.model, golden.arrays["batch_ptr"].tolist()

    for span in map(Span, bounds, bounds[1:]):
        candidates = torch.stack([index.dst, golden.ids("neg_dst")], 1)[span.rows]
        logits = golden.score(index.src[span.rows], index.time[span.rows], candidates)
        golden.expect(logits[:, 0], "logit_pos", span.rows)
        golden.expect(logits[:, 1], "logit_neg", span.rows)
        labels = torch.tensor([1.0, 0.0]).expand_as(logits)
        torch.nn.functional.binary_cross_entropy_with_logits(logits, labels).backward()
        rows = exact_rows(span, index.device)._replace(fixed_shapes=fixed_shapes)
        with torch.no_grad():
            model.observe(revealed(index, rows))

    golden.check_gradients()
    golden.expect(model.memory.read(torch.arange(12)), "mem", slice(1, None))
    golden.expect(model.memory.updated[:12] / TICKS, "mem_t", slice(1, None))
    golden.check_queries()


@pytest.mark.parametrize(("name", "count"), [("tgn", 963_969), ("graphmixer", 642_501)])
def test_defaults_have_the_published_size(name, count):
    graph = GraphInfo(10, node_features=172, edge_features=172)

    model = MODELS[name].load()(MODELS[name].config(), graph)

    assert sum(weights.numel() for weights in model.parameters() if weights.requires_grad) == count
