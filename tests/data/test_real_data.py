"""Values from a separate brute-force program, on public datasets.

TGSWEEP_DATA names a folder with the files of SOURCES; without it these tests are skipped.
"""

import os
from pathlib import Path

import numpy as np
import pytest

import tgsweep
from tests.support import ALL, small_spec
from tgsweep.checks.harness import predict
from tgsweep.data.loading import load
from tgsweep.data.public.downloads import find
from tgsweep.data.sampling_config import Negatives
from tgsweep.data.sources import FileSource
from tgsweep.evaluation.metrics import measure
from tgsweep.evaluation.slices import standard_slices

FOLDER = os.environ.get("TGSWEEP_DATA") and Path(os.environ["TGSWEEP_DATA"]).absolute()
pytestmark = pytest.mark.skipif(not FOLDER, reason="TGSWEEP_DATA is not set")
SOURCES = {
    "uci": ("uci/CollegeMsg.txt.gz", {}),
    "enron": ("enron/ml_enron.csv.gz", {}),
    "canparl": ("canparl/canVote_edgelist.txt.gz", {"columns": {"time": 0, "src": 1, "dst": 2}}),
    "wikipedia": ("wikipedia/ml_wikipedia.txt.gz", {"bipartite": True}),
}


def dataset(name, **more):
    path, options = SOURCES[name]
    return load(FileSource(path=FOLDER / path, **options, **more))


@pytest.mark.parametrize(
    ("name", "history", "queries", "values"),
    [
        ("uci", "online", 8976, [0.127810, 0.079978, 0.050199, 0.746407]),
        ("uci", "frozen", 8976, [0.046740, 0.027573, 0.016320, 0.437692]),
        ("enron", "online", 18785, [0.175306, 0.101429, 0.055852, 0.897560]),
        ("enron", "frozen", 18785, [0.161760, 0.096718, 0.053707, 0.756783]),
        ("canparl", "online", 10113, [0.054468, 0.026988, 0.014095, 0.487383]),
        ("wikipedia", "online", 23621, [0.585656, 0.524989, 0.452577, 0.945246]),
    ],
)
def test_edgebank_against_all_nodes(name, history, queries, values):
    predictions = predict(small_spec("edgebank"), dataset(name), negatives=ALL, history=history)

    rules = ("expected", "mean", "pessimistic", "optimistic")
    assert len(predictions) == queries
    assert [measure(predictions, "mrr", ties) for ties in rules] == pytest.approx(values, abs=1e-6)


def test_edgebank_s_slices_on_uci():
    _, *slices = standard_slices(predict(small_spec("edgebank"), dataset("uci"), negatives=ALL))

    assert [len(part) for _, part in slices] == [966, 8010, 4876, 2577]
    assert [measure(part, "mrr") for _, part in slices[:3]] == pytest.approx(
        [0.142175, 0.126078, 0.136694], abs=1e-6
    )


def test_hard_negatives_put_edgebank_below_chance_on_uci():
    values = [
        measure(
            predict(small_spec("edgebank"), dataset("uci"), negatives=Negatives(sampler=name)),
            "auroc",
        )
        for name in ("random", "historical", "inductive")
    ]

    assert values[0] > 0.75 > 0.5 > max(values[1:])


@pytest.mark.parametrize(
    ("name", "width", "row"),
    [
        ("enron", 30 * 86_400, (184, 125_235, 10_472, 3_125, 45)),
        ("uci", 7 * 86_400, (1_899, 59_835, 26_628, 20_296, 29)),
    ],
)
def test_table_1_of_hayes_et_al(name, width, row):
    continuous = dataset(name)
    discrete = dataset(name, discretise=width, deduplicate=True, split="steps").events

    pairs, steps = set(zip(discrete.src, discrete.dst, strict=True)), np.unique(discrete.time)
    assert (
        continuous.stream.graph.nodes,
        len(continuous.events),
        len(discrete),
        len(pairs),
        len(steps),
    ) == row


@pytest.mark.parametrize(
    ("name", "nodes", "facts", "edgebank", "recurrency"),
    [
        ("ICEWS14", 7128, [74_845, 8514, 7371], 20.42, 36.08),
        ("YAGO", 10_623, [161_540, 19_523, 20_026], 64.52, 85.83),
    ],
)
def test_knowledge_graphs(name, nodes, facts, edgebank, recurrency):
    data = load(FileSource(path=FOLDER / name))

    specs = small_spec("edgebank-rx"), small_spec("recurrency", select=False)
    values = [round(100 * measure(predict(spec, data, negatives=ALL), "mrr"), 2) for spec in specs]

    assert data.stream.graph.nodes == nodes
    assert [data.span(split).size // 2 for split in ("train", "val", "test")] == facts
    assert values == [edgebank, recurrency]


TIME_FIRST = {"columns": {"time": 0, "src": 1, "dst": 2}}


@pytest.mark.parametrize(
    ("file", "options", "counts"),
    [
        ("uci/CollegeMsg.txt.gz", {}, (1899, 59_835, 20_296, 58_911)),
        ("uci/ml_uci.csv.gz", {}, (1899, 59_835, 20_296, 58_911)),
        (
            "bitcoin-alpha/*.gz",
            {"columns": {"src": 0, "dst": 1, "time": 3}},
            (3783, 24_186, 24_186, 1647),
        ),
        ("enron/ml_enron.csv.gz", {}, (184, 125_235, 3125, 22_632)),
        ("wikipedia/ml_wikipedia.txt.gz", {}, (9227, 157_474, 18_257, 152_757)),
        ("canparl/canVote_edgelist.txt.gz", TIME_FIRST, (734, 74_478, 51_331, 14)),
        ("uslegis/LegisEdgelist.txt.gz", TIME_FIRST, (225, 60_396, 26_423, 12)),
        ("ICEWS14", {}, (7128, 90_730, 31_723, 365)),
        ("YAGO", {}, (10_585, 201_089, 20_293, 189)),
    ],
)
def test_inspect_gives_the_published_counts(file, options, counts):
    found = tgsweep.inspect(FOLDER / file, **options)

    assert (found.nodes, found.events, found.unique_pairs, found.timestamps) == counts


@pytest.mark.parametrize(
    ("name", "duplicates", "loops"),
    [
        ("uci", 37, 0),
        ("enron", 87_104, 16_410),
        ("bitcoin-alpha", 0, 0),
        ("icews14", 0, 1),
        ("yago", 0, 0),
    ],
)
def test_known_names_find_their_files_there(name, duplicates, loops, monkeypatch):
    monkeypatch.setenv("TGSWEEP_DATA", str(FOLDER))
    assert find(name)  # so that nothing is downloaded

    found = tgsweep.inspect(name)

    assert (found.duplicates, found.self_loops) == (duplicates, loops)
