"""The forecasters against stored outputs of their references, on fixed weights."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch

from tgsweep.data.dataset import Stream
from tgsweep.graph.events import Events
from tgsweep.graph.history import History
from tgsweep.graph.index import EventIndex
from tgsweep.graph.queries import Queries
from tgsweep.models.catalog import MODELS

COMMON = {
    r"^E$": "entities",
    r"^P$": "relations",
    r"^l(\d)\.": lambda match: f"layers.{int(match[1]) - 1}.",
    r"^dec\.": "decoder.",
    r"^rdec\.": "relation_decoder.",
    r"bn0": "input_norm",
    r"bn1": "conv_norm",
    r"bn2": "output_norm",
    r"\.fc\.": ".output.",
    r"\.(W|g)(?=$|_)": ".weight",
    r"\.b(?=$|_)": ".bias",
    r"\.(mean|var)$": r".running_\1",
}


class Golden:
    def __init__(self, name, listed_inverses):
        self.name = name
        self.arrays = dict(np.load(Path(__file__).parents[1] / f"golden/{name}.npz"))
        src, rel, dst, time = self.arrays["facts"].T
        labels = np.arange(self.arrays["N"]).astype(str).astype(object)
        relations = tuple(map(str, range(self.arrays["R"])))
        stream = Stream(Events.from_rows(src, dst, time, rel), labels, relations)
        stream = stream.with_inverses() if listed_inverses else stream
        self.graph = stream.graph
        index = EventIndex.build(stream.events, stream.graph, stream.node_feature_table)
        src, rel, self.answers, time = torch.tensor(self.arrays["queries"]).long().T.contiguous()
        self.past = History(index, time)
        self.queries = Queries(src, rel, time, torch.arange(len(labels)).expand(len(src), -1))

    def weights(self, renames):
        weights = {}
        for name, array in self.arrays.items():
            if "." in name or name in ("E", "P", "p_self"):
                for pattern, replacement in (COMMON | renames).items():
                    name = re.sub(pattern, replacement, name)
                weights[name] = torch.tensor(array)
        return weights

    def model(self, weights=None, **params):
        entry = MODELS[self.name]
        model = entry.load()(entry.config(**params), self.graph)
        if weights:
            model.load_state_dict(weights)
        return model.eval()

    def window(self):
        [(_, window)] = self.past.facts().windows(3)
        return window

    def check(self, actual, name):
        np.testing.assert_allclose(actual.detach(), self.arrays[name], rtol=0, atol=1e-5)


both_forms = pytest.mark.parametrize("listed_inverses", [True, False])


@both_forms
def test_recurrency(listed_inverses):
    golden = Golden("recurrency", listed_inverses)
    settings = [{"decay": a, "alpha": b} for a, b in golden.arrays["lambda_alpha"]]

    def scores(**params):
        return golden.model(select=False, **params).score(golden.past, golden.queries)

    golden.check(torch.stack([scores(**each) for each in settings]), "scores")
    golden.check(scores(**settings[0], window=6), "scores_window6")


@both_forms
def test_regcn(listed_inverses):
    golden = Golden("regcn", listed_inverses)
    names = {"^gru": "relation_cell", "nbr": "neighbors", "self": "own", "iso": "isolated"}
    model = golden.model(golden.weights(names), width=8, relation_loss=True)

    states, relations = model.evolve(torch.nn.functional.normalize(model.entities), golden.window())

    golden.check(states[-1], "state")
    golden.check(relations, "rel_state")
    golden.check(model.score(golden.past, golden.queries), "scores")
    entities = torch.nn.functional.normalize(states[-1]).tanh()
    decoded = model.relation_decoder(entities[golden.queries.src], entities[golden.answers])
    golden.check(decoded @ relations.T, "rel_scores")


def dimnet(golden, second_pass):
    names = {
        "p_self": "loop",
        r"^rg\.ln": "relation_norm",
        "^rg": "relation_map",
        "in2": "input",
        "attq": "query",
        "attk": "key",
        "attv": "value",
        "dyn.weight": "dynamics",
        "^gru": "cell",
        "prev": "previous",
        r"\.rel\.": ".convolution.relation.",
        "nbr": "convolution.neighbor",
        r"\.self": ".convolution.own",
        "agg": "convolution.direct",
        r"\.ln": ".norm",
    }
    weights = golden.weights(names)
    entity, relation = weights.pop("in1.weight").chunk(2, 1)
    weights |= {"entity_input.weight": entity, "relation_input.weight": relation}
    weights["entity_input.bias"] = weights.pop("in1.bias")
    for layer in ("layers.0.convolution", "layers.1.convolution"):
        direct, rest = weights[f"{layer}.direct.weight"].tensor_split([8], 1)
        weights[f"{layer}.direct.weight"] = direct
        weights[f"{layer}.statistics"] = rest.reshape(8, 8, 4, 3).permute(3, 0, 2, 1)
    sizes = {"heads": int(golden.arrays["heads"]), "top_k": int(golden.arrays["k"])}
    return golden.model(weights, width=8, layers=2, history=3, second_pass=second_pass, **sizes)


@both_forms
def test_dimnet_as_released(listed_inverses):
    golden = Golden("dimnet", listed_inverses)
    model, queries = dimnet(golden, "batch"), golden.queries

    state, relations, stable = model.encode(model.entities, golden.window())

    golden.check(state.layers[-1], "state")
    golden.check(model.auxiliary_loss(stable), "aux_loss")
    first, _ = model.decode(model.prepare(state), relations, queries.src, queries.rel)
    golden.check(first, "scores_first")
    golden.check(model.score(golden.past, queries), "scores")


@pytest.mark.parametrize("guesses", [3, 14])  # with all 14, a subject is among its own guesses
def test_dimnet_s_default_is_the_released_model_asked_one_query_at_a_time(guesses):
    golden = Golden("dimnet", True)
    golden.arrays["k"] = guesses
    default, released, queries = dimnet(golden, "query"), dimnet(golden, "batch"), golden.queries

    alone = [
        released.score(golden.past.select(row), Queries(*(x[row] for x in vars(queries).values())))
        for row in torch.arange(len(queries.src))[:, None]
    ]

    scores = default.score(golden.past, queries)
    torch.testing.assert_close(scores, torch.cat(alone), rtol=0, atol=1e-5)
    assert not torch.allclose(scores, released.score(golden.past, queries), atol=1e-3)


@both_forms
@pytest.mark.parametrize("edges_per_block", [2**15, 40])
def test_cogntke(listed_inverses, edges_per_block, monkeypatch):
    monkeypatch.setattr("tgsweep.models.tkg.cogntke._EDGES_PER_BLOCK", {"cpu": edges_per_block})
    golden = Golden("cogntke", listed_inverses)
    names = {
        "^gru": "cell",
        r"\.P": ".relations",
        "f1": "timed.0",
        "f2": "timed.2",
        "cand": "candidate",
        r"\.as\.": ".of_state.",
        r"\.ar\.": ".of_edge.",
        r"\.aq\.": ".of_query.",
        r"\.att\.": ".attention.",
        r"\.out\.": ".output.",
    }
    windows = {"window": golden.arrays["window"], "global_window": golden.arrays["window_global"]}
    sizes = {name: int(size) for name, size in windows.items()}
    model = golden.model(golden.weights(names), width=8, attention_width=3, time_width=4, **sizes)

    golden.check(model.score(golden.past, golden.queries), "scores")
