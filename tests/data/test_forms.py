"""One table of numbered nodes in every supported form, and files that are unclear or too large."""

import bz2
import gzip
import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest

import tgsweep
from tests.data.test_cases import CASES, followed
from tests.data.test_tables import read
from tgsweep import InputError
from tgsweep.data.tables import compressed


def events(seed=0, rows=120):
    draw = np.random.default_rng(seed)
    src, dst = draw.integers(1, 25, size=(2, rows))
    time = 1_100_000_000 + np.sort(draw.integers(3 * 10**6, size=rows))
    return pd.DataFrame({"src": src, "dst": dst, "time": time})


def lines(row, header="", hours=0):
    """A writer of text, whose rows may use the ids u and v, the time t, its date d and a count."""

    def text(frame):
        dates = pd.to_datetime(frame["time"] + 3600 * hours, unit="s")
        rows = enumerate(zip(frame.values.tolist(), dates, strict=True))
        return header + "".join(
            row.format(u=u, v=v, t=t, d=d, n=n + 1, even=n % 2) + "\n" for n, ((u, v, t), d) in rows
        )

    return text


def write(name, content):
    content = content if isinstance(content, bytes) else content.encode()
    if name.endswith(".zip"):
        with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(f"data/{name.removesuffix('.zip')}", content)
            archive.writestr("data/README.txt", "About the data")
    else:
        pack = {".gz": gzip.compress, ".bz2": bz2.compress}.get(Path(name).suffix, bytes)
        Path(name).write_bytes(pack(content))
    return name


def workbook(**sheets):
    """An xlsx file with a sheet for each list of rows."""

    def cell(value):
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{value}</t></is></c>'
        return value.decode() if isinstance(value, bytes) else f"<c><v>{value}</v></c>"

    listed = (f'<sheet name="{name}" sheetId="1" r:id="{name}"/>' for name in sheets)
    links = (
        f'<Relationship Id="{name}" Type="x/worksheet" Target="worksheets/{name}.xml"/>'
        for name in sheets
    )
    parts = {
        "xl/workbook.xml": f"<workbook><sheets>{''.join(listed)}</sheets></workbook>",
        "xl/_rels/workbook.xml.rels": f"<Relationships>{''.join(links)}</Relationships>",
    }
    for name, rows in sheets.items():
        data = "".join(f'<row r="{n}">{"".join(map(cell, r))}</row>' for n, r in enumerate(rows, 1))
        parts[f"xl/worksheets/{name}.xml"] = f"<worksheet><sheetData>{data}</sheetData></worksheet>"
    with (
        zipfile.ZipFile(CASES / "workbook.xlsx") as sample,
        zipfile.ZipFile("book.xlsx", "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        for name, content in {"_rels/.rels": sample.read("_rels/.rels"), **parts}.items():
            archive.writestr(name, content)
    return Path("book.xlsx").read_bytes()


def sheet(frame):
    return [list(frame), *frame.values.tolist()]


def stray_quotes(separator):
    def text(frame):
        notes = ['"see you', "ok", 'size 12"', "ok", '"Weird Al', 'a 5" disk'] * (len(frame) // 6)
        return frame.assign(note=notes).to_csv(sep=separator, index=False, quoting=3)

    return text


FORMS = {
    "plain.csv": lines("{u},{v},{t}", "src,dst,time\n"),
    "padded.csv": lines("{u}, {v}, {t}"),
    "tij.dat": lines("{t}\t{u}\t{v}"),
    "classes.dat": lines("{t} {u} {v} {even}B Teachers"),
    "ijt.csv": lines("{v},{u},{t}", "j,i,t\n"),
    "mixed.txt": lines("{u} {v}\t{t}"),
    "trailing.txt": lines("{u}\t{v}\t{t}\t", "src\tdst\ttime\n"),
    "colons.dat": lines("{u}::{v}::{t}"),
    "sized.txt": lines("{u} {v} {t}", "24 120\n"),
    "out.konect": lines("{u} {v}\t1\t{t} ", "% asym positive\n% 120 24 24\n"),
    "matrix.mtx": lines("{u} {v} {t}", "%%MatrixMarket matrix coordinate integer\n24 24 120\n"),
    "typed.inter": lines("{u}\t{v}\t{t}.0", "src:token\tdst:token\ttime:float\n"),
    "floats.csv": lines("{u},{v}.0,{t}.0", "src,dst,time\n"),
    "exponents.txt": lines("{u} {v:.18e} {t:.18e}"),
    "pandas.csv": lines("{u},{v},{t}", "0,1,2\n"),
    "indexed.csv": lines("{n},{t},{u},{v}", ",0,1,2\n"),
    "r.csv": lines('"{n}",{u},{v},{t}', '"","V1","V2","V3"\n'),
    "r.txt": lines('"{n}" "{u}" "{v}" {d}', '"from" "to" "time"\n'),
    "quotes.csv": stray_quotes(","),
    "quotes.tsv": stray_quotes("\t"),
    "mail.csv": lines(
        '{u},{v},"{d:%a, %d %b %Y %T} -0700 (PDT)","Hi;\n\nsee ""this"" | a, b, 5\n\tBye"',
        "From,To,Date,Body\n",
        hours=-7,
    ),
    "two-columns.csv": lines("{d:%T},{u},{v},{d:%F}", "time,src,dst,date\n"),
    "three-columns.txt": lines("{d:%m/%d/%Y %I:%M:%S %p} {u} {v}"),
    "midnight.csv": lines("{u},{v},{d:%F} 00:00:00,{d:%T}", "src,dst,date,time\n"),
    "compact-day.csv": lines("{u},{v},{d:%Y%m%d},{d:%T}", "src,dst,date,time\n"),
    "gmt.csv": lines("{u},{v},{d} GMT-5", hours=-5),
    "utc.csv": lines("{u},{v},{d} (UTC+02:00)", hours=2),
    "zone.csv": lines("{u},{v},{d:%a %b %d %T EST %Y}", hours=-5),
    "log.csv": lines("{u},{v},{d:%d/%b/%Y:%T} +0100", hours=1),
    "short-year.csv": lines("{u},{v},{d:%d.%m.%y %T}"),
    "lines.jsonl": lines('{{"source": {u}, "target": "{v}", "more": {{"a": [1]}}, "ts": "{d}"}}'),
    "lines.json": lambda frame: frame.to_json(orient="records", lines=True),
    "networkx.json": lambda frame: json.dumps(
        {"directed": True, "nodes": [{"id": 1}], "links": frame.to_dict("records")}, indent=1
    ),
    **{
        f"{orient}.json": lambda frame, orient=orient: frame.to_json(orient=orient)
        for orient in ("records", "columns", "index", "split", "table", "values")
    },
    "events.parquet": lambda frame: frame.astype({"src": str, "dst": float}).to_parquet(),
    "events.feather": lambda frame: (
        frame.to_feather("part.feather") or Path("part.feather").read_bytes()
    ),
    "titled.xlsx": lambda frame: workbook(Notes=[["By Ann"]], Mail=[["Export"], [], *sheet(frame)]),
}


@pytest.mark.parametrize("seed", range(3))
def test_one_table_in_every_form_gives_one_checksum(seed):
    frame, draw = events(seed), np.random.default_rng(seed)

    checksums = {
        name: read(write(name + draw.choice(["", ".gz", ".bz2", ".zip"]), form(frame))).checksum
        for name, form in FORMS.items()
    }

    assert checksums == dict.fromkeys(FORMS, read(frame).checksum)
    assert read(frame[1:]).checksum != read(frame).checksum


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        (lines("{u},{v},{even},{t}"), "which columns"),
        (lines("{t},{u},{v},{n}"), "which columns"),
        (lines("{n},{u},{v},{t}"), "which columns"),
        (lines("{u},{t},{v}"), "which columns"),
        (lines("{u}\t{d:%FT%TZ}\t{n}.25\t-{n}.5\t{v}"), "which columns"),
        (lines("{n},{u},{v},{t},{n}", "id,caller,callee,start,duration\n"), "which columns"),
        (lines("{u},{v},{d:%F},{t}", "src,dst,date,time\n"), "both 'date' and 'time'"),
        (lines("{n},{u},{v},{t}", "i,u,v,t\n"), "both 'i' and 'v'"),
        (lines("{u},{v},{d:%y-%m-%d %I:%M:%S %p}"), "year or the day first"),
        (lambda f: lines("{u},{v},{t}")(f[:9]) + lines("{u},{v},{t}000")(f[9:]), "line 10"),
        (lambda f: lines("{u},{v},{t}")(f) + "3,\\N,5\n,4,5\n3,4,NaN\n", "line 122"),
        (lambda f: lines("{u},{v},{t}")(f) + "3,4,NaN\n", "line 121"),
        (lines(",{u},{v},{t}"), "which columns"),
    ],
)
def test_the_advice_for_an_unclear_file_gives_the_table(form, cause):
    assert followed(write("e.csv", form(events())), cause).checksum == read(events()).checksum


def test_the_order_of_three_columns_is_guessed_only_where_the_values_show_it():
    frame = events().assign(time=lambda frame: frame["time"] - 1_100_000_000)
    shuffled, checksum = frame.sample(frac=1, random_state=0), read(frame).checksum
    snapshots = frame.assign(time=np.arange(120) // 30 + 1)

    assert read(write("a.txt", lines("{t} {u} {v}")(frame))).checksum == checksum
    assert read(write("a.txt", lines("{u} {v} {t}")(frame.sort_values("src")))).checksum == checksum
    for table, same in ((shuffled, frame), (snapshots, snapshots)):
        found = followed(write("a.txt", lines("{t} {u} {v}")(table)), "first column or the last")
        assert found.earliest == tgsweep.inspect(same).earliest
    with pytest.raises(InputError, match="looks like a rating, so there is no time"):
        read(write("a.txt", lines("{u} {v} {t}")(frame.assign(time=frame["time"] % 5 + 1))))


def test_a_first_event_of_0_1_2_is_kept():
    frame = pd.DataFrame({"src": np.arange(40) % 5, "dst": np.arange(1, 41) % 7})
    frame["time"] = np.arange(2, 42)

    found = tgsweep.inspect(write("e.csv", frame.to_csv(header=False, index=False)))

    assert found.checksum == read(frame).checksum
    assert "Line 1 is read as an event" in found.cautions[0]


def test_a_field_without_a_name_is_not_taken_for_r_s_row_numbers():
    frame = events().assign(src=np.random.default_rng(0).permutation(120))

    with pytest.raises(InputError, match="line 2: 4 fields where 3"):
        read(write("e.csv", lines("{u},{v},{t},1", "src,dst,time\n")(frame)))


@pytest.mark.parametrize("header", ["target,time\n", "target,time,weight\n"])
def test_a_file_without_sources_gets_no_example(header):
    with pytest.raises(InputError, match=r"which column is the src [^{]*$"):
        read(write("e.csv", lines("{v},{t}" + ",{n}" * ("weight" in header), header)(events())))


def test_the_advice_keeps_a_relation():
    facts = write("e.csv", lines("{u},{v},r{even},{t}", "head,tail,relation,time\n")(events()))

    assert followed(facts, "which columns are src, dst").relations == 2


def test_a_duration_is_not_taken_for_the_time_of_day():
    calls = lines("{u},{v},{d:%F},00:03:2{even}", "src,dst,date,duration\n")(events())

    assert (read(write("calls.csv", calls)).events.time % 86_400 == 0).all()


def test_a_quote_that_takes_in_rows_among_real_quotes_is_refused():
    rows = ["src,dst,time,note", '1,2,10,"a, b\nc"', '2,3,11,"open', "3,4,12,ok", '4,5,13,shut"']

    with pytest.raises(InputError, match="line 4: a quote is opened"):
        read(write("e.csv", "\n".join(rows)))


@pytest.mark.parametrize(
    "cell",
    ["a@x.org;b@x.org;", "a@x.org, b@x.org", "['a@x.org', 'b@x.org']", ["a@x.org", "b@x.org"]],
)
def test_each_recipient_in_a_list_gets_an_event(cell):
    mails = pd.DataFrame(
        {"from": "c@x.org", "to": [cell] * 20, "date": range(20), "size": range(20)}
    )
    single = mails.assign(to=[["a@x.org", "b@x.org"]] * 20).explode("to")

    assert read(mails, features="size").checksum == read(single, features="size").checksum


@pytest.mark.parametrize(
    ("label", "caution"),
    [("Doe, Ann <ann@x>", "the name before an address"), ("ann@x|bob", "looks like a list")],
)
def test_an_id_that_hides_others_is_pointed_out(label, caution):
    table = pd.DataFrame({"src": ["ann@x", "bob"] * 20, "dst": ["bob", label] * 20, "t": range(40)})

    assert caution in " ".join(tgsweep.inspect(table).cautions)


def test_node_features_and_negatives_find_5_as_5_0():
    frame, nodes = events(), pd.DataFrame({"id": range(1, 25), "x": range(24)})
    checksums = set()
    for kind in (int, float):
        nodes.astype({"id": kind}).to_csv("nodes.csv", index=False)
        frame.assign(negative=kind(1)).astype({"src": kind}).to_csv("rivals.csv", index=False)
        checksums.add(read(frame, node_features="nodes.csv", negatives="rivals.csv").checksum)

    assert len(checksums) == 1


def test_a_path_goes_on_into_a_zip_or_a_workbook():
    frame = events()
    workbook(May=sheet(frame), June=sheet(frame[:50]))
    with zipfile.ZipFile("all.zip", "w") as archive:
        archive.writestr("all/tags.csv", "a")
        archive.writestr("all/ratings.csv", frame.to_csv())

    for path in ("book.xlsx", "all.zip"):
        with pytest.raises(InputError, match="choose one of its") as refusal:
            read(path)
        assert read(str(refusal.value).split("'")[-2]).checksum == read(frame).checksum


def split(frame, form, cuts=(80, 100), suffix="txt"):
    Path("splits").mkdir(exist_ok=True)
    for name, start, stop in zip(("train", "val", "test"), (0, *cuts), (*cuts, None), strict=True):
        write(f"splits/{name}.{suffix}", FORMS[form](frame[start:stop]))
    return "splits"


@pytest.mark.parametrize("form", ["plain.csv", "tij.dat", "lines.jsonl", "events.parquet"])
def test_a_stream_s_split_files_keep_their_split(form):
    frame = events()
    rule = {"by": "time", "val": str(frame["time"][80]), "test": str(frame["time"][100])}

    data = read(split(frame, form, suffix=form.partition(".")[2]))

    assert data.checksum == read(frame, split=rule).checksum


def test_split_files_that_share_a_timestamp_or_overlap():
    frame = events().assign(time=np.arange(120) // 3)

    found = tgsweep.inspect(split(frame, "plain.csv"))
    anew = followed(split(frame[::-1], "plain.csv"), "is not after all times in train.txt")

    assert found.splits == {"train": 78, "val": 21, "test": 21}
    assert "the last 2 events of train.txt are in the next split" in found.cautions[0]
    assert anew.checksum == read(frame).checksum


def too_large(name):
    """A file of a few kilobytes that unpacks to megabytes."""
    same = pa.table({name: np.zeros(10**6, int) for name in ("src", "dst", "time")})
    if name == "numbers.parquet":
        pyarrow.parquet.write_table(same, name)
    elif name == "names.parquet":
        pyarrow.parquet.write_table(pa.table({"src": ["a" * 5000] * 1000}), name)
    elif name == "e.feather":
        pyarrow.feather.write_feather(same, name, compression="zstd")
    elif name == "long.xlsx":
        write(name, workbook(Mail=[["a" * 5 * 10**6]]))
    elif name == "sparse.xlsx":
        write(name, workbook(Mail=[[1], *[[]] * 50, [b'<c r="XFD52"><v>1</v></c>']]))
    else:
        write(name, ('{"src": 1, "dst": 2, "t": 3}\n' if "json" in name else "1,2,3\n") * 400_000)
    return name


@pytest.mark.parametrize(
    "name",
    [
        "e.csv.gz",
        "e.csv.zip",
        "e.jsonl.gz",
        "numbers.parquet",
        "names.parquet",
        "e.feather",
        "long.xlsx",
        "sparse.xlsx",
    ],
)
def test_a_file_that_unpacks_to_far_more_is_refused(name, monkeypatch):
    monkeypatch.setattr(compressed, "_ALWAYS_ALLOWED", 10**5)

    with pytest.raises(InputError, match=r"unpack to more than .* 100 times a file's size"):
        read(too_large(name))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("e.csv", ",".join(["name" * 50] * 3000) + "\n" + ",".join(["1"] * 3000)),
        ("e.csv", "src,dst,time\na,b,1\na,b,2\na,b," + "9x" * 9000),
        ("e.txt", json.dumps([{"a": 1, "b": 2}] * 9000)),
        ("e.json", json.dumps([{f"key{n}": n for n in range(3000)}])),
        ("e.json", "[" * 10**5),
        ("e.jsonl", '{"src": 1, "dst": 2, "time": 3}\n' + "x" * 9000),
        ("e.xlsx", "x" * 9000),
    ],
    ids=range(7),
)
@pytest.mark.parametrize("options", [{}, {"columns": {"src": "absent"}}])
def test_a_message_is_short_whatever_the_file_holds(name, content, options):
    with pytest.raises(InputError) as refusal:
        read(write(name, content), **options)

    assert len(str(refusal.value)) < 800
