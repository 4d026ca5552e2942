"""One table of events in every format and notation, with features, and in both directions."""

import csv
import gzip
import io
import json
import random
import shutil
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest
import torch
from torch_geometric.data import TemporalData
from typer.testing import CliRunner

import tgsweep
from tests.support import listed
from tgsweep.cli import app
from tgsweep.data.catalog import Source
from tgsweep.data.loading import load
from tgsweep.sweep.config.loading import validated

IDS = ["007", "7", "NA", "Zoë", "a b", "o'neil", "x,y", 'q"t', "1e3", "-1", "null", "True"]
DATES = [
    "%Y-%m-%d %H:%M:%S",
    "%Y-%m-%dT%H:%M:%SZ",
    "%Y/%m/%d %H:%M:%S",
    "%d.%m.%Y %H:%M:%S",
    "%m/%d/%Y %I:%M:%S %p",
    "%d %b %Y %H:%M:%S",
    "%A, %B %d, %Y %H:%M:%S",
    "%Y-%m-%d %H:%M:%S%z",
]
HEADERS = [("src", "dst", "time"), ("Source", "Target", "Timestamp"), ("FROM", "TO", "DATE")]


def read(given, **options):
    key = "path" if isinstance(given, str) else "table"
    return load(validated(Source, {key: given, **options}))


def frame_of(seed, rows=90):
    """From 1966 to 1973, with ties and repeated rows."""
    draw = np.random.default_rng(seed)
    times = draw.integers(-(10**8), 10**8, rows // 2)
    frame = pd.DataFrame(
        {
            "src": draw.choice(IDS, rows),
            "dst": draw.choice(IDS, rows),
            "time": draw.choice(times, rows),
            "weight": draw.integers(-40, 40, rows) / 4,
        }
    )
    return pd.concat([frame, frame[:5]], ignore_index=True)


def as_text(frame, draw):
    separator, pattern = draw.choice(",;\t|"), draw.choice([None, "float", *DATES])
    zone = timezone(timedelta(hours=draw.randint(-9, 9))) if pattern and "%z" in pattern else UTC

    def rendered(time):
        if pattern in (None, "float"):
            return f"{time}.0" if pattern else time
        return (datetime.fromtimestamp(0, zone) + timedelta(seconds=time)).strftime(pattern)

    comma = separator == ";" and draw.random() < 0.5
    rows = [[*draw.choice(HEADERS), "Weight", "note"]] + [
        [u, v, rendered(t), str(w).replace(".", "," if comma else "."), "-"]
        for u, v, t, w in frame.values
    ]
    order = draw.sample(range(5), 5)
    rows = [[row[place] for place in order] for row in rows]
    for _ in range(draw.randint(0, 3)):
        rows.insert(draw.randint(1, len(rows)), draw.choice([[], [""] * 5]))
    csv.writer(
        text := io.StringIO(),
        delimiter=separator,
        lineterminator=draw.choice(["\n", "\r\n"]),
        quoting=draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    ).writerows([*draw.choice([[], [["Mail export"], []]]), *rows])
    return text.getvalue().encode(draw.choice(["utf-8", "utf-8-sig"]))


def as_typed(frame, draw):
    dates = pd.to_datetime(frame["time"], unit="s")
    zoned = dates.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    time = draw.choice([frame["time"], frame["time"].astype(float), dates.dt.as_unit("ns"), zoned])
    return frame.assign(
        time=time, src=frame["src"].astype(draw.choice(["category", "string", object]))
    )


def reformatted(frame, draw):
    frame = frame.sample(frac=1, random_state=draw.randrange(99))
    kind = draw.choice(["text"] * 4 + ["gzip", "glob", "parquet", "feather", "pandas", "arrow"])
    if kind in ("text", "gzip"):
        name, content = "events.csv", as_text(frame, draw)
        Path(name := name + ".gz" * (kind == "gzip")).write_bytes(
            gzip.compress(content) if kind == "gzip" else content
        )
        return name
    if kind == "glob":
        shutil.rmtree("parts [1]", ignore_errors=True)
        Path("parts [1]").mkdir()
        frame[:30].to_parquet("parts [1]/a.parquet")
        frame[30:].iloc[:, ::-1].to_csv("parts [1]/b.csv", index=False, sep=";")
        return "parts [1]/*"
    typed = as_typed(frame, draw)
    if kind == "pandas":
        return draw.choice([typed, typed.set_index("time")])
    table = pa.Table.from_pandas(typed)
    if kind == "arrow":
        return table
    write = pyarrow.parquet.write_table if kind == "parquet" else pyarrow.feather.write_feather
    write(table, f"events.{kind}")
    return f"events.{kind}"


@pytest.mark.parametrize("seed", range(20))
def test_equivalent_formats_give_one_checksum(seed):
    frame, draw = frame_of(seed), random.Random(seed)
    clean = read(frame, features="weight")

    labels, events = clean.stream.labels, clean.events
    rows = zip(
        labels[events.src], labels[events.dst], events.time, events.features[:, 0], strict=True
    )
    assert sorted(rows) == sorted(map(tuple, frame.values))
    for _ in range(8):
        assert read(reformatted(frame, draw), features="weight").checksum == clean.checksum
    frame.loc[seed, "weight"] += 1
    assert read(reformatted(frame, draw), features="weight").checksum != clean.checksum


def numbered(rows=60, width=3):
    draw = np.random.default_rng(0)
    src, dst = draw.integers(6, size=(2, rows))
    return src, dst, np.arange(rows) // 2, draw.integers(9, size=(rows, width)) / 8


def test_jodie_s_csv_is_bipartite_with_its_features_and_so_is_the_same_temporal_data():
    src, dst, time, features = numbered()
    header = "user_id,item_id,timestamp,state_label,comma_separated_list_of_features"
    table = pd.DataFrame({"u": src, "v": dst, "t": time * 1.0, "label": 0}).join(
        pd.DataFrame(features)
    )
    Path("wiki.csv").write_text(f"{header}\n{table.to_csv(header=False, index=False)}")
    tensors = map(torch.tensor, (src, dst, time, features))
    temporal = TemporalData(**dict(zip(("src", "dst", "t", "msg"), tensors, strict=True)))

    data = read("wiki.csv")

    assert (data.stream.graph.nodes, data.stream.graph.edge_features) == (12, 3)
    assert read(temporal, bipartite=True).checksum == data.checksum
    assert read("wiki.csv", features=[], bipartite=False).checksum == read(table).checksum


@pytest.mark.parametrize("name", ["edge_type", "rel"])
def test_temporal_data_keeps_its_relations(name):
    src, dst, time, _ = numbered()
    table = pd.DataFrame({"src": src, "dst": dst, "t": time, name: np.arange(len(src)) % 3})
    temporal = TemporalData(**{key: torch.tensor(table[key].tolist()) for key in table})

    data = read(temporal)

    assert data.stream.graph.relations == 3
    assert data.checksum == read(table, columns={"rel": name}).checksum
    assert read(temporal, columns={"rel": None}).checksum == read(table.iloc[:, :3]).checksum


def test_dyglib_s_arrays_go_by_idx_and_by_id():
    src, dst, time, features = numbered()
    table = pd.DataFrame(
        {"u": src + 1, "i": dst + 1, "ts": time * 1.0, "label": 0, "idx": range(1, 61)}
    )
    table.sample(frac=1, random_state=0).to_csv("ml_toy.csv")
    plain = read("ml_toy.csv")
    np.save("ml_toy.npy", np.zeros((61, 172)))
    np.save("ml_toy_node.npy", np.zeros((7, 172)))
    assert read("ml_toy.csv").checksum == plain.checksum

    np.save("ml_toy.npy", np.r_[np.zeros((1, 3)), features])
    np.save("ml_toy_node.npy", np.arange(14).reshape(7, 2))
    nodes = pd.DataFrame({"id": range(7), "a": range(0, 14, 2), "b": range(1, 14, 2)})
    same = read(table.assign(x=list(features)), features="x", node_features=nodes)
    assert read("ml_toy.csv").checksum == same.checksum != plain.checksum
    assert read("ml_toy.csv", features=[]).checksum == plain.checksum

    np.save("ml_toy.npy", features)
    with pytest.raises(tgsweep.InputError, match=r"ml_toy.npy: it has 60 rows, and none for '60'"):
        read("ml_toy.csv")
    np.save("ml_toy.npy", np.array([{"a": 1}]), allow_pickle=True)
    with pytest.raises(tgsweep.InputError, match="not a matrix of numbers"):
        read("ml_toy.csv")


@pytest.mark.parametrize(
    "content",
    [
        "node,age,size\n{rows}",
        "{rows}",
        "People\n\nwho,f1,f2\n{rows}stranger,0,0\n",
        "\ufeffid,0,1\n{rows}",
        "sep=,\nid,a,b\n{rows}",
    ],
)
def test_a_node_file_goes_by_label(content):
    frame = frame_of(0)
    rows = pd.DataFrame({"id": IDS, "a": range(12), "b": 0.5}).to_csv(header=False, index=False)
    Path("nodes.csv").write_text(content.format(rows=rows))

    stream = read(frame, node_features="nodes.csv").stream

    assert stream.node_features.tolist() == [[IDS.index(label), 0.5] for label in stream.labels]


@pytest.mark.parametrize("columns", [["id", "x"], ["x", "id"], ["id", "x", ""]])
@pytest.mark.parametrize("index", [False, True])
def test_a_node_files_id_is_found_by_its_name(columns, index):
    src, dst, time, _ = numbered()
    nodes = pd.DataFrame({"id": range(6)[::-1], "x": range(6), "": ""})
    nodes[columns].to_csv("nodes.csv", index=index)

    found = read(pd.DataFrame({"src": src, "dst": dst, "time": time}), node_features="nodes.csv")

    assert found.stream.node_features.tolist() == [[5 - node] for node in range(6)]


def test_ids_that_differ_only_in_case_are_pointed_out():
    table = pd.DataFrame(
        {"src": ["Ann", "bob"] * 20, "dst": ["bob", "ann"] * 20, "time": range(40)}
    )

    assert "as 'Ann' and 'ann'" in " ".join(tgsweep.inspect(table).cautions)
    assert "case" not in " ".join(tgsweep.inspect(table, bipartite=True).cautions)


def test_each_side_of_a_bipartite_graph_has_its_own_node_file():
    src, dst, time, _ = numbered()
    table = pd.DataFrame({"user": src, "item": dst, "time": time})
    users, items = (pd.DataFrame({"id": range(6), "x": np.arange(6) + more}) for more in (1, 10))

    stream = read(table, bipartite=True, node_features=[users, items]).stream

    assert stream.node_features[[0, 6]].tolist() == [[1, 0], [0, 10]]
    with pytest.raises(tgsweep.InputError, match="'0' is both a source and a destination"):
        read(table, bipartite=True, node_features=users)


def changed(column, row, value):
    frame = frame_of(0).astype({column: object})
    frame.loc[row, column] = value
    return frame


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (changed("src", 4, None), {}, "row 5: the src column is empty"),
        (changed("weight", 2, np.nan), {"features": "weight"}, "row 3: None in 'weight' is not"),
        (changed("weight", 2, "$5"), {"features": "weight"}, r"row 3: '\$5' in 'weight' is not"),
        (changed("weight", 2, 1e300), {"features": "weight"}, "row 3: .* finite"),
        (frame_of(0), {"features": "wieght"}, "did you mean 'weight'"),
        (frame_of(0), {"features": "time"}, "two roles"),
        (frame_of(0).set_axis(list("abcd"), axis=1), {}, "cannot tell which columns .* 'a', 'b'"),
        (frame_of(0)[:0], {}, "no rows"),
        (frame_of(0), {"node_features": pd.DataFrame({"id": ["7"], "x": 1})}, "11 nodes have no"),
        (frame_of(0), {"node_features": pd.DataFrame({"id": IDS * 2, "x": 1})}, "row 13: .* twice"),
        (frame_of(0), {"undirected": True, "bipartite": True}, "no two sides"),
        ({"src": [1]}, {}, "expected a pandas or Arrow table"),
    ],
)
def test_a_bad_table_is_refused_with_the_cause(frame, options, message):
    with pytest.raises(tgsweep.InputError, match=message):
        read(frame, **options)


def test_a_bad_row_among_several_files_is_named_with_its_file():
    frame_of(0).to_csv("a.csv", index=False)
    changed("time", 3, "soon").to_csv("b.csv", index=False)
    Path("c.parquet").write_text("src,dst,time")

    with pytest.raises(tgsweep.InputError, match=r"b\.csv: line 5: 'soon'"):
        read("*.csv")
    with pytest.raises(tgsweep.InputError, match=r"c\.parquet: cannot be read"):
        read("c.parquet")
    with pytest.raises(tgsweep.InputError, match="no such file"):
        read("*.tsv")


def test_an_undirected_graph_is_the_same_whichever_way_its_rows_run():
    frame = frame_of(0)
    turned = frame.rename(columns={"src": "dst", "dst": "src"})
    mixed = pd.concat([frame[::2], turned[1::2]])
    both = pd.concat([frame, turned[turned["src"] != turned["dst"]]])

    data = read(frame, undirected=True)

    assert sorted(listed(data.events)) == sorted(listed(read(both).events))
    assert {read(each, undirected=True).checksum for each in (mixed, both)} == {data.checksum}


@pytest.mark.parametrize(("kind", "option"), [("bip", "bipartite"), ("sym", "undirected")])
def test_konect_s_first_line_says_what_kind_of_graph_it_is(kind, option):
    src, dst, time, _ = numbered()
    table = pd.DataFrame({"src": src, "dst": dst, "weight": 1, "time": time})
    rows = table.to_csv(sep=" ", header=False, index=False)
    Path("out.toy").write_text(f"% {kind} unweighted\n% 60 6 6\n{rows}")

    assert read("out.toy").checksum == read(table, **{option: True}).checksum
    assert read("out.toy", **{option: False}).checksum == read(table).checksum


def test_inspect_counts_what_pandas_counts():
    frame = frame_of(3, rows=300)
    frame.assign(time=pd.to_datetime(frame["time"], unit="s")).to_csv(
        "e.csv", header=False, index=False
    )
    command = ["inspect", "e.csv", "--src", "0", "--dst", "1", "--time", "2"]

    found = json.loads(CliRunner().invoke(app, [*command, "--json"]).stdout)

    pairs = frame.drop_duplicates(["src", "dst"])
    assert {key: found[key] for key in ("nodes", "events", "unique_pairs", "timestamps")} == {
        "nodes": 12,
        "events": 305,
        "unique_pairs": len(pairs),
        "timestamps": frame["time"].nunique(),
    }
    assert found["duplicates"] == frame.duplicated(["src", "dst", "time"]).sum()
    assert found["self_loops"] == (frame["src"] == frame["dst"]).sum()
    assert found["observation_ratio"] == 305 / (12 * 11)
    assert found["first_time"] == str(pd.to_datetime(frame["time"].min(), unit="s"))
    assert (sum(found["splits"].values()), found["checksum"]) == (305, read(frame).checksum)
    periods = pd.DataFrame(found["over_time"])
    assert periods["events"].sum() == 305
    assert (periods["pairs"] * periods["new_pair_share"]).sum() == pytest.approx(len(pairs))
    assert "not read: column 3" in CliRunner().invoke(app, command).stdout
    unclear = CliRunner().invoke(app, command[:2])
    assert (unclear.exit_code, "--src 0 --dst 1 --time 2" in unclear.stderr) == (2, True)


def test_inspect_points_out_what_a_sweep_would_trip_on():
    table = pd.DataFrame({"src": "a", "dst": list("bcdefg"), "date": range(20240101, 20240107)})

    cautions = " ".join(tgsweep.inspect(table).cautions)

    assert all(each in cautions for each in ("bipartite: true", "%Y%m%d", "val split has only 1 "))
    with pytest.raises(tgsweep.InputError, match="val split has only 1 of the 6 events"):
        tgsweep.plan({"datasets": [table], "models": ["edgebank"]})
