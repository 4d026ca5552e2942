"""The eight stream models against DyGLib's outputs and gradients, on fixed random weights."""

import re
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
from tgsweep.models.stream.base import PairModel

TICKS = 16  # the golden times are sixteenths
SETTINGS = {
    "d": "width",
    "de": "edge_width",
    "dt": "time_width",
    "k": "neighbors",
    "L": "layers",
    "H": "heads",
    "G": "feature_neighbors",
    "M": "walk_length",
    "dp": "position_width",
    "c": "channel_width",
    "P": "patch",
    "S": "length",
}
# Our modules, with a layer's number as {}, and their symbols in the files.
SYMBOLS = {
    "head_source": "head.1",
    "head_destination": "head.1",
    "head_out": "head.2",
    "memory.from_message": "cell.x",
    "memory.from_state": "cell.h",
    "project": "in",
    "from_node": "pn",
    "from_edge": "pe",
    "from_time": "pt",
    "from_recurrence": "pc",
    "recurrence.0": "cooc.1",
    "recurrence.2": "cooc.2",
    "position.0": "pos.1",
    "position.2": "pos.2",
    "entries.down": "walk.f",
    "entries.up": "walk.r",
    "positions.down": "pwalk.f",
    "positions.up": "pwalk.r",
    "layers.{}.query": "att{}.q",
    "layers.{}.key": "att{}.k",
    "layers.{}.value": "att{}.v",
    "layers.{}.out": "att{}.o",
    "layers.{}.norm": "att{}.ln",
    "layers.{}.merge.0": "merge{}.1",
    "layers.{}.merge.2": "merge{}.2",
    "layers.{}.slot_norm": "mix{}.ln1",
    "layers.{}.slot_in": "mix{}.tok.1",
    "layers.{}.slot_out": "mix{}.tok.2",
    "layers.{}.channel_norm": "mix{}.ln2",
    "layers.{}.channel_in": "mix{}.ch.1",
    "layers.{}.channel_out": "mix{}.ch.2",
    "blocks.{}.qkv": "enc{0}.q enc{0}.k enc{0}.v",
    "blocks.{}.out": "enc{}.o",
    "blocks.{}.norm1": "enc{}.ln1",
    "blocks.{}.norm2": "enc{}.ln2",
    "blocks.{}.expand": "enc{}.ff.1",
    "blocks.{}.contract": "enc{}.ff.2",
}
SIZES = {
    "jodie": 195_937,
    "dyrep": 692_209,
    "tgn": 963_969,
    "tgat": 1_052_945,
    "cawn": 4_022_889,
    "tcl": 884_453,
    "graphmixer": 642_501,
    "dygformer": 1_111_735,
}


class Golden:
    def __init__(self, name, featureless, fixed_shapes, **params):
        self.name, self.matched = name, set()
        file = f"{name}{'_featureless' * featureless}.npz"
        self.arrays = arrays = dict(np.load(Path(__file__).parents[1] / "golden" / file))
        self.featureless, self.fixed_shapes = featureless, fixed_shapes
        keep = slice(0 if featureless else None)
        nodes = arrays["node_feat"][1:, keep].astype(np.float32)
        edges = arrays["edge_feat"][1:, keep]
        src, dst = arrays["src"] - 1, arrays["dst"] - 1
        events = Events.from_rows(src, dst, arrays["t"] * TICKS, features=edges)
        widths = {"node_features": nodes.shape[1], "edge_features": edges.shape[1]}
        graph = GraphInfo(len(nodes), ticks_per_unit=TICKS, **widths)
        self.index = EventIndex.build(events, graph, nodes)
        stored = {key: f"hp.{symbol}" for symbol, key in SETTINGS.items()}
        params |= {key: int(arrays[hp]) for key, hp in stored.items() if hp in arrays}
        self.model = MODELS[name].load()(MODELS[name].config(**params), graph).eval()
        with torch.no_grad():
            for key, weights in self.model.named_parameters():
                weights.copy_(self.reference("w", key).view_as(weights))

    def reference(self, kind, parameter):
        path = parameter.removeprefix("attention.").replace("block.", "blocks.0.")
        module, _, part = path.rpartition(".")
        symbols = SYMBOLS.get(module, module)
        if layer := re.fullmatch(r"(layers|blocks)\.(\d)\.(.*)", module):
            symbols = SYMBOLS[f"{layer[1]}.{{}}.{layer[3]}"].format(int(layer[2]) + 1)
        symbols += {"ih": ".x", "hh": ".h"}.get(part[-2:], "")
        suffix = "b" if "bias" in part else "g" if ".ln" in symbols else "W"
        keys = [f"{kind}.{symbol}.{suffix}" for symbol in symbols.split()]
        self.matched.update(keys)
        whole = torch.cat([torch.tensor(self.arrays[key]).float() for key in keys])
        if suffix != "W":
            return whole
        if symbols == "head.1":
            return whole.chunk(2, 1)[module == "head_destination"]
        kept = torch.ones(whole.shape[1], dtype=torch.bool)
        if self.featureless:
            kept[self.met_by_features(symbols, whole.shape[1])] = False
        assert kind == "w" or not whole[:, ~kept].any()
        return whole[:, kept]

    def met_by_features(self, symbol, width):
        d, de, dt = (int(self.arrays[f"hp.{key}"]) for key in ("d", "de", "dt"))
        raw = d * (self.name == "tgat")  # the others add features to a memory
        columns = {
            "cell.x": np.r_[width - de : width],
            "att1.q": np.r_[:raw],
            "att1.[kv]": np.r_[:raw, d : d + de],
            "att2.[kv]": np.r_[d : d + de],
            r"merge\d.1": np.r_[width - raw : width],
            "p[ne]": np.r_[:width],
            "walk.[fr].x": np.r_[:d, d + dt : d + dt + de],
        }
        if self.name == "graphmixer":
            columns = {"in": np.r_[:de], "out": np.r_[de:width]}
        matches = (each.tolist() for key, each in columns.items() if re.fullmatch(key, symbol))
        return next(matches, [])

    def ids(self, key):
        return torch.tensor(self.arrays[key]).long() - 1

    def ticks(self, key):
        return torch.tensor(self.arrays[key] * TICKS).long()

    def score(self, src, time, candidates):
        past = History(self.index, time, self.fixed_shapes)
        return self.model.score(past, Queries(src, torch.zeros_like(src), time, candidates))

    def expect(self, actual, key, rows=slice(None)):
        assert_close(actual, torch.tensor(self.arrays[key][rows]).float(), atol=1e-5, rtol=0)

    def embeddings(self, src, dst, time):
        past = History(self.index, time, self.fixed_shapes)
        if isinstance(self.model, PairModel):
            pairs = torch.arange(2 * len(src)).view(-1, 2)
            both = self.model.embed_pairs(past, torch.stack([src, dst], 1), time, pairs)
            return both[0::2], both[1::2]
        source = torch.ones_like(src, dtype=torch.bool)
        return self.model.embed(past, src, time, source), self.model.embed(past, dst, time, ~source)

    def check_queries(self):
        bounds, logits = self.arrays["q_ptr"], []
        for rows in map(slice, bounds[:-1], bounds[1:], strict=True):
            src, dst = self.ids("q_src")[rows], self.ids("q_dst")[rows]
            time = self.ticks("q_t")[rows]
            for actual, key in zip(
                self.embeddings(src, dst, time), ("z_src", "z_dst"), strict=True
            ):
                self.expect(actual, key, rows)
            logits.append(self.score(src, time, dst[:, None])[:, 0])
        self.expect(torch.cat(logits), "logit")
        return torch.cat(logits)

    def check_gradients(self):
        for key, weights in self.model.named_parameters():
            actual = torch.zeros_like(weights) if weights.grad is None else weights.grad
            assert_close(actual, self.reference("grad", key).view_as(weights), atol=2e-4, rtol=0)
        assert self.matched == {key for key in self.arrays if key.startswith(("w.", "grad."))}


variants = pytest.mark.parametrize(
    ("featureless", "fixed_shapes"), [(False, False), (False, True), (True, False), (True, True)]
)


@variants
@pytest.mark.parametrize("name", ["tgat", "cawn", "tcl", "graphmixer", "dygformer"])
def test_a_model_without_memory_equals_its_reference(name, featureless, fixed_shapes):
    released = {"padding": "batch"} if name == "dygformer" else {}
    golden = Golden(name, featureless, fixed_shapes, **released)

    golden.check_queries().mean().backward()

    golden.check_gradients()


@variants
def test_dygformer_pads_to_its_full_length_by_default(featureless, fixed_shapes):
    golden = Golden("dygformer", featureless, fixed_shapes)

    logits = golden.score(golden.ids("q_src"), golden.ticks("q_t"), golden.ids("q_dst")[:, None])

    golden.expect(logits[:, 0], "logit_full")


@pytest.mark.parametrize("name", ["cawn", "tcl", "graphmixer", "dygformer"])
def test_the_path_that_dropout_takes_gives_the_same(name):
    golden = Golden(name, featureless=False, fixed_shapes=False, dropout=1e-12)
    golden.model.train()

    logits = golden.score(golden.ids("q_src"), golden.ticks("q_t"), golden.ids("q_dst")[:, None])

    golden.expect(logits[:, 0], "logit_full" if name == "dygformer" else "logit")


@variants
@pytest.mark.parametrize("name", ["jodie", "dyrep", "tgn"])
def test_a_model_with_memory_equals_its_reference(name, featureless, fixed_shapes):
    golden = Golden(name, featureless, fixed_shapes)
    index, model, bounds = golden.index, golden.model, golden.arrays["batch_ptr"].tolist()
    model.fit(revealed(index, exact_rows(Span(0, 42), index.device)))
    if name == "jodie":
        golden.expect(model.gaps.flip(0).flatten(), "gap_stats")

    for span in map(Span, bounds[:-1], bounds[1:], strict=True):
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


@pytest.mark.parametrize("name", SIZES)
def test_defaults_have_the_published_size(name):
    graph = GraphInfo(10, node_features=172, edge_features=172)

    model = MODELS[name].load()(MODELS[name].config(), graph)

    assert sum(each.numel() for each in model.parameters() if each.requires_grad) == SIZES[name]
