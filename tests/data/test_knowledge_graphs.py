"""Folders of train, valid and test facts, and what a sweep on a knowledge graph defaults to."""

import gzip
from datetime import date, timedelta
from pathlib import Path

import pytest

from tests.support import listed
from tgsweep.checks.harness import random_rows
from tgsweep.data.loading import load
from tgsweep.data.sources import FileSource
from tgsweep.errors import InputError
from tgsweep.store.contents import Contents
from tgsweep.store.folder import SweepFolder
from tgsweep.sweep.config.loading import load_config
from tgsweep.sweep.planning.cells import load_datasets, save_plan

ENTITIES = ["Côte d'Ivoire", "Korea, South", "Army (Peru)", "NA", "007", 'The "Times"', "Unused"]
RELATIONS = ["Praise, or endorse", "Visit"]
ROWS = random_rows(0, events=120, nodes=6, times=10, relations=2)
FACTS = list(zip(*(ROWS[key].tolist() for key in ("src", "rel", "dst", "time")), strict=True))


def write(folder, render=lambda *fact: fact, names=("train.txt", "valid.txt", "test.txt"), **style):
    folder = Path(folder)
    folder.mkdir()
    tables = {
        name: [*style.get("header", []), *(render(*fact) for fact in FACTS if fact[3] in times)]
        for name, times in zip(names, (range(6), range(6, 8), range(8, 10)), strict=True)
    }
    if style.get("dictionaries", True):
        tables["entity2id.txt"] = [(name, number) for number, name in enumerate(ENTITIES)]
        tables["relation2id.txt"] = [(name, number) for number, name in enumerate(RELATIONS)]
    for name, rows in tables.items():
        separator = "\t" if "2id" in name else style.get("separator", "\t")
        text = "".join(separator.join(map(str, row)) + style.get("end", "\n") for row in rows)
        content = text.encode(style.get("encoding", "utf-8"))
        (folder / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    return folder


def named(s, r, o, t):
    return ENTITIES[s], RELATIONS[r], ENTITIES[o], t


def test_facts_get_their_names_their_inverses_and_the_files_split():
    data = load(FileSource(path=write("graph")))

    labels, relations = data.stream.labels, data.stream.relation_labels
    read = [(labels[s], relations[r], labels[o], t) for s, r, o, t in listed(data.events)]
    forward = [named(*fact) for fact in FACTS]
    assert sorted(read) == sorted(
        forward + [(o, f"inverse of {r}", s, t) for s, r, o, t in forward]
    )
    assert sorted(labels) == sorted(ENTITIES)
    assert (data.val_time, data.test_time, data.stream.graph.inverses) == (6, 8, True)


@pytest.mark.parametrize(
    "style",
    [
        {"render": named},
        {"render": lambda *fact: (*fact, -1), "end": "\r\n"},
        {"separator": " "},
        {"separator": ",", "names": ("Train.csv", "Dev.csv", "TEST.CSV"), "encoding": "utf-8-sig"},
        {"header": [("subject", "relation", "object", "time")], "end": "\n\n"},
        {
            "header": [("Head", "Tail", "Relation", "Date")],
            "render": lambda s, r, o, t: (s, o, r, t),
        },
        {"header": [("Events of 2014", "", "", ""), ()]},
        {"names": ("train.txt.gz", "val.tsv", "test")},
    ],
)
def test_ids_names_and_ways_of_saving_give_one_dataset(style):
    assert (
        load(FileSource(path=write("other", **style))).checksum
        == load(FileSource(path=write("plain"))).checksum
    )


def test_names_with_dates_and_no_dictionary():
    def dated(s, r, o, t):
        return named(s, r, o, date(2014, 1, 1) + timedelta(t))

    data = load(FileSource(path=write("graph", dated, dictionaries=False)))

    assert (data.stream.graph.nodes, data.stream.graph.step) == (6, 86_400)


def test_other_columns_and_one_direction_can_be_chosen():
    folder = write("graph", lambda s, r, o, t: (t, s, o, r))
    columns = {"time": 0, "src": 1, "dst": 2, "rel": 3}

    data = load(FileSource(path=folder, columns=columns, inverse=False))

    assert len(data.events) == len(FACTS)
    assert data.checksum == load(FileSource(path=write("plain"), inverse=False)).checksum


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("test.txt", None, "no test.txt"),
        ("train.tsv", "0\t0\t1\t0\n", "both train.tsv and train.txt"),
        ("test.txt", "0\t0\t1\t9\n0\t0\t1\t7\n", "test.txt: line 2: '7' is not after.*valid.txt"),
        ("valid.txt", "0\t0\t1\t6\n0\t0\t99\t7\n", "valid.txt: line 2: '99' is not in entity2id"),
        ("valid.txt", "0\t0\t1\t6\n0\t0\t1\tsoon\n", "valid.txt: line 2: 'soon'"),
        ("valid.txt", "0\t0\t1\n", "valid.txt: cannot tell which columns"),
        ("valid.txt", "a\tb\tc\td\n0\t0\t1\t6\n", "valid.txt: cannot tell which columns"),
        ("test.txt", "", "test.txt: there are no rows"),
        ("relation2id.txt", "a\t0\nb\t1\nc\t1\n", "relation2id.txt: line 3: '1' is listed twice"),
    ],
)
def test_a_faulty_folder_is_refused_with_its_file_and_line(file, content, message):
    folder = write("graph")
    (folder / file).unlink() if content is None else (folder / file).write_text(content)

    with pytest.raises(InputError, match=message):
        load(FileSource(path=folder))


def cells_of(config):
    name, settings = load_config(config)
    folder = SweepFolder(Path("sweep"))
    save_plan(name, settings, list(load_datasets(settings)), folder)
    return settings, Contents(folder).cells


def test_a_knowledge_graph_is_ranked_against_all_and_a_generated_one_gets_its_oracle():
    write("graph")
    datasets = ["graph", {"generator": "conversations"}, {"generator": None, "timestamps": 10}]

    settings, cells = cells_of({"datasets": datasets, "models": ["edgebank"]})

    assert [(c.dataset.name, c.model, c.protocols[0].negatives.sampler) for c in cells] == [
        ("graph", "edgebank", "all"),
        ("conversations", "edgebank", "all"),
        ("null-persistent", "edgebank", "all"),
        ("null-persistent", "oracle", "all"),
    ]
    assert [len(cell.protocols) for cell in cells] == [2, 4, 2, 2], "a stream has random rows too"
    assert {cell.validation.metric for cell in cells} == {"mrr"}
    assert settings.evaluation.ties_for(cells[0].dataset.official) == ("expected",)
    assert type(settings).model_validate(settings.model_dump(mode="json")) == settings


@pytest.mark.parametrize("second_pass", ["batch", ["query", "batch"]])
def test_the_released_dimnet_cannot_be_run_without_saying_so(second_pass):
    model = {"name": "dimnet", "label": "mine", "params": {"second_pass": second_pass}}

    settings, cells = cells_of({"datasets": [str(write("graph"))], "models": [model, "dimnet"]})

    assert [cell.model for cell in cells] == ["mine (leaks)", "dimnet"]
    assert type(settings).model_validate(settings.model_dump(mode="json")) == settings


@pytest.mark.parametrize(
    ("models", "message"),
    [
        (["edgebank", "oracle"], "only a generated knowledge graph has an oracle"),
        ([{"name": "edgebank", "datasets": "grap"}], "did you mean 'graph'"),
        ([{"name": "edgebank", "datasets": "graph"}], "no model runs on 'conversations'"),
        (["edgebank", {"name": "edgebank", "datasets": "graph"}], "two are called 'edgebank'"),
        ([{"name": "regcn", "params": {"static_graph": True}}], "conversations: `static_graph`"),
    ],
)
def test_a_model_that_does_not_fit_its_datasets_is_refused(models, message):
    write("graph")

    with pytest.raises(InputError, match=message):
        cells_of({"datasets": ["graph", {"generator": "conversations"}], "models": models})


def test_the_bundled_study_has_the_paper_s_grids():
    settings = load_config("tkg-shifts")[1]

    sizes = {model.label: model.grid_size for model in settings.models if model.space}

    assert sizes == {
        "tlogic": 324,
        "regcn": 14,
        "timetraveler": 3,
        "dimnet": 12,
        "dimnet (leaks)": 12,
    }
    assert (len(settings.datasets), len(settings.seeds)) == (6, 5)
    for name in ("tkg-shifts-selected", "tkg-shifts-quick"):
        other = load_config(name)[1]
        for source in other.datasets:
            assert {m.name for m in other.models_for(source)} == {m.name for m in settings.models}


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"history": "frozen"}, ("mrr", "all")),
        ({"metric": "hits@10"}, ("hits@10", "all")),
        ({"metric": "auroc"}, ("auroc", "random")),
        ({"negatives": "historical"}, ("ap", "historical")),
    ],
)
def test_what_a_config_leaves_unsaid_suits_a_knowledge_graph(given, expected):
    config = {"datasets": str(write("graph")), "models": "edgebank", "validation": given}

    settings, [cell] = cells_of(config | {"evaluation": {"filter": ["raw", "static"]}})

    chosen = settings.validation_for(settings.datasets[0])
    assert (chosen.metric, chosen.negatives.sampler) == expected
    assert {each.filter for each in cell.protocols} == {"raw", "static"}
    with pytest.raises(InputError, match="prevalence needs random"):
        cells_of(config | {"evaluation": {"prevalence": 0.1}})
