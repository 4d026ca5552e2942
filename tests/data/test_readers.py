"""A file as people save it gives the clean file's result, or a message that names the cause."""

import gzip
import time
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import numpy as np
import pytest

from tests.support import listed
from tgsweep import InputError
from tgsweep.data.loading import load
from tgsweep.data.sampling_config import Negatives
from tgsweep.data.shards import EvalSet, Shard
from tgsweep.data.sources import FileSource

NAMES = ["007", "7", "NA", "Zoë", "#tag", "o'neil", "null"]
ROWS = [
    (NAMES[i % 7], NAMES[(3 * i + 1) % 7], 1_082_040_960 + 43_260 * (i // 2)) for i in range(80)
]


def text(header="src,dst,time", row="{u},{v},{t}", rows=ROWS, render=str):
    lines = [row.format(u=u, v=v, t=render(t), i=i) for i, (u, v, t) in enumerate(rows)]
    return "\n".join([header] * bool(header) + lines) + "\n"


def dated(pattern, zone=UTC):
    return text(
        row='{u},{v},"{t}"', render=lambda t: datetime.fromtimestamp(t, zone).strftime(pattern)
    )


def read(content, name="events.csv", **options):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return load(FileSource(path=name, **options))


def test_ids_are_labels():
    data = read(text())

    labels = data.stream.labels
    assert sorted(labels) == sorted(NAMES)
    assert sorted((labels[u], labels[v], t) for u, _, v, t in listed(data.events)) == sorted(ROWS)


SAME = {
    "no header": text(""),
    "semicolons": text("src;dst;time", "{u};{v};{t}"),
    "semicolons and decimal commas": text("src;dst;w;time", "{u};{v};1,5;{t}"),
    "tabs": text("src\tdst\ttime", "{u}\t{v}\t{t}"),
    "spaces": text("", " {u}  {v} {t} "),
    "snap": text("# Messages, directed\n# FromNodeId\tToNodeId\tTime", "{u}\t{v}\t{t}"),
    "comments": text("# Messages, directed\n# Nodes: 7", "{u} {v} {t}"),
    "decimal commas in times": text("src;dst;time", "{u};{v};{t},00"),
    "a title without a header": text("Export of messages"),
    "konect": text("% asym positive\n% 80 7 7", "{u} {v} 1 {t}"),
    "a first id like a comment": text("", rows=ROWS[4:] + ROWS[:4]),
    "decomposed accents": text().replace("ë", "e\u0308"),
    "a note of two lines": text("src,dst,time,note", "{u},{v},{t},n{i}").replace(
        ",n1\n", ',"a\nb"\n'
    ),
    "bom and crlf": "\ufeff" + text().replace("\n", "\r\n"),
    "title": text("Export of messages\n\nSender,Recipient,Timestamp"),
    "padded title": text("Export,,\n,,\nSOURCE , Target ,DATE"),
    "blank rows": text().replace("\n", "\n\n", 5) + ",,\n  \n\n",
    "quoted": text('"src","dst","time"', '"{u}","{v}","{t}"'),
    "other columns": text(",time,note,dst,src", '{i},{t},"a, b",{v},{u}'),
    "dyglib": text(",u,i,ts,label,idx", "{i},{u},{v},{t}.0,0,{i}"),
    "reversed": text(rows=ROWS[::-1]),
    "iso": dated("%Y-%m-%dT%H:%M:%SZ"),
    "offset": dated("%Y-%m-%d %H:%M:%S%z", timezone(timedelta(hours=-7))),
    "day first": dated("%d.%m.%Y %H:%M"),
    "month first": dated("%m/%d/%y %I:%M %p"),
    "words": dated("%b %d, %Y %H:%M"),
}


@pytest.mark.parametrize("notation", SAME)
def test_a_notation_changes_nothing(notation):
    assert read(SAME[notation]).checksum == read(text()).checksum


def test_gzip_and_named_columns():
    packed = gzip.compress(text("when,a,b", "{t},{u},{v}").encode())

    for columns in ({"src": "A", "dst": "b", "time": "when"}, {"src": 1, "dst": 2, "time": 0}):
        assert read(packed, "e.csv.gz", columns=columns).checksum == read(text()).checksum


def test_the_machine_s_time_zone_changes_nothing(monkeypatch):
    with monkeypatch.context() as patched:
        patched.setenv("TZ", "JST-9")
        time.tzset()
        checksum = read(dated("%Y-%m-%d %H:%M")).checksum
    time.tzset()

    assert checksum == read(text()).checksum


@pytest.mark.parametrize(
    ("render", "ticks", "per_unit"),
    [
        (lambda t: f"{t / 4}", lambda t: 25 * t, 100),
        (lambda t: 1_700_000_000_000_000_000 + t, lambda t: 1_700_000_000_000_000_000 + t, 1),
        (lambda t: f"1969-12-31T23:59:59.{t:03}", lambda t: t - 1000, 1000),
    ],
)
def test_times_stay_exact(render, ticks, per_unit):
    data = read(text(rows=[("a", "b", t) for t in range(20)], render=render))

    assert data.events.time.tolist() == [ticks(t) for t in range(20)]
    assert data.stream.ticks_per_unit == per_unit


AMBIGUOUS = text(rows=[("a", "b", f"0{1 + i % 9}/0{1 + i // 9}/2024") for i in range(40)])
BAD = {
    "line 83: 2 fields where 3": text() + "\na,b\n",
    "line 82: 4 fields": text() + "a,b,1,2\n",
    "line 81: 4 fields": text("", "{u} {v} {t}") + "a b 1 2\n",
    "line 82: the dst column is empty": text() + "a,,5\n",
    "line 82: 'soon' is not a number": text() + "a,b,soon\n",
    "line 82: 'nan' is not a number": text() + "a,b,nan\n",
    "line 82: '1e99' is too large": text() + "a,b,1e99\n",
    "line 82: 'now' is not": SAME["iso"] + "a,b,now\n",
    "line 2: '10:30:00' is not": text(render=lambda t: "10:30:00"),
    "line 2: '1,500' is not": text("src;dst;time", "{u};{v};1,500"),
    "line 84: 'soon' is not": text() + "  \n,\na,b,soon\n",
    "line 82: the src column is empty": text("src,dst,time,note", "{u},{v},{t},") + ",,,total\n",
    "'02/01/2024' could have the day or the month first": AMBIGUOUS,
    "cannot tell which columns .* `columns: ": text("", "{u},{v},1,{t}"),
    "cannot tell which columns .* 'a', 'b', 'c'": text("a,b,c"),
    "both 'date' and 'time' could be the time": text("src,dst,date,time", "{u},{v},2024-01-01,{t}"),
    "both 'i' and 'v' could be the dst": text("i,u,v,t", "{i},{u},{v},{t}"),
    "`bipartite: true` for users and items": text("user,item,time"),
    "cannot tell which columns .* line 2": text("% asym weighted", "{u} {v} {i}"),
    "line 3: a quote is opened": text("src,dst,time,note", "{u},{v},{t},n{i}").replace(
        ",n1\n", ',"5 in, or more\n'
    ),
    "line 82: 2 fields where 3": text() + '"a,b",5\n',
    "line 81: a quote is opened": text("src,dst,time,note", "{u},{v},{t},n{i}").replace(
        ",n79\n", ',"5 in\nmore\n'
    ),
    "not UTF-8": text().encode("cp1252"),
    "no rows$": "",
    "no rows below the header": "src,dst,time\n",
    "val split is empty": text(render=lambda t: 5),
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_file_is_refused_with_the_cause(message):
    with pytest.raises(InputError, match=f"events.csv: .*{message}"):
        read(BAD[message])


def test_a_time_format_settles_an_ambiguous_date():
    assert np.diff(read(AMBIGUOUS, time_format="%d/%m/%Y").events.time)[0] == 86_400


def test_a_misspelt_column_gets_the_nearest_name():
    with pytest.raises(InputError, match="unknown column 'sendr'; did you mean 'sender'"):
        read(text("sender,dst,time"), columns={"src": "sendr"})


def test_a_bipartite_graph_keeps_its_two_sides_apart():
    data = read(text("user_id,item_id,time"), bipartite=True)

    assert (data.stream.graph.nodes, data.stream.graph.destinations) == (14, 7)
    assert data.events.src.max() < 7 <= data.events.dst.min()


def test_a_relation_column_is_read_where_named():
    data = read(text("src,dst,time,kind", "{u},{v},{t},to {v}"), columns={"rel": "kind"})

    relations, labels = data.stream.relation_labels, data.stream.labels
    assert all(relations[rel] == f"to {labels[dst]}" for _, rel, dst, _ in listed(data.events))


def test_given_negatives_are_used_as_given_except_true_ones():
    offered = [(u, node, t) for u, _, t in ROWS for node in NAMES[: 2 + t % 7 % 3]]
    Path("negatives.csv").write_text(text("src,negative,time", rows=offered[::-1]))
    data = read(text(), negatives="negatives.csv")

    eval_set = EvalSet.build(
        Shard.build(data), "test", Negatives(sampler="given"), data.given_negatives
    )

    labels, candidates = data.stream.labels, eval_set.candidates
    for (u, _, _, t), row, rival in zip(
        listed(eval_set.facts), candidates.triples, candidates.rival, strict=True
    ):
        actual = {(labels[u], labels[triple % 7], t) for triple in row[rival].tolist()}
        assert actual == {each for each in offered if each[::2] == (labels[u], t)} - set(ROWS)


def test_given_negatives_must_cover_every_event_and_name_real_nodes():
    for rows, message in ((ROWS[:-1], "no negatives for 1 "), ([("7", "bob", 1)], "'bob' is no")):
        Path("negatives.csv").write_text(text("src,negative,time", rows=rows))
        with pytest.raises(InputError, match=f"negatives.csv: .*{message}"):
            read(text(), negatives="negatives.csv")
