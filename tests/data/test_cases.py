"""Small files in the forms that users bring. Each is read rightly, or its message says how."""

import json
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
from ruamel.yaml import YAML
from typer.testing import CliRunner

import tgsweep
from tgsweep import InputError
from tgsweep.cli import app
from tgsweep.data.loading import load
from tgsweep.data.sources import FileSource

CASES = Path(__file__).parent / "cases"
FIRST_THREE = {"columns": {"src": 0, "dst": 1, "time": 2}}
RATINGS = {"columns": {"src": 0, "dst": 1, "time": 3}, "bipartite": True}


def counts(found):
    return found.nodes, found.events, found.timestamps


def advised(message):
    """The first setting that a message gives, as a user would paste it into a config."""
    return YAML(typ="safe").load(re.search(r"`(\w+: [^`]+)`", message)[1])


def followed(path, cause, **options):
    """Inspect a file as its refusal or its first caution, which must name the cause, advises."""
    try:
        message = tgsweep.inspect(path, **options).cautions[0]
    except InputError as error:
        message = str(error)
    assert re.search(cause, message)
    return tgsweep.inspect(path, **options | advised(message))


@pytest.mark.parametrize(
    ("file", "options", "expected"),
    [
        ("stray-quote.tsv", {}, (8, 24, 24)),
        ("time-first.txt", {}, (20, 40, 40)),
        ("time-first-seconds.txt", {}, (20, 40, 20)),
        ("pandas-numbered-header.csv", {}, (8, 24, 24)),
        ("size-line.mtx", {}, (8, 24, 24)),
        ("size-line.mtx", FIRST_THREE, (8, 24, 24)),
        ("float-ids.csv", {}, (8, 24, 24)),
        ("no-rival.csv", {"bipartite": True}, (5, 40, 37)),
        ("spaces-and-tabs.txt", {}, (8, 24, 24)),
        ("trailing-tab.txt", {}, (8, 24, 24)),
        ("double-colon.dat", RATINGS, (11, 24, 24)),
        ("records.json", {}, (8, 24, 24)),
        ("records.jsonl", {}, (8, 24, 24)),
        (
            "records-one-line.json",
            {"columns": {"src": "caller", "dst": "callee", "time": "when"}},
            (8, 24, 24),
        ),
        ("zipped.csv.zip", {}, (8, 24, 24)),
        ("recbole.inter", {}, (11, 24, 24)),
        ("r-write-table.txt", {}, (8, 24, 24)),
        ("quoted-spaces.txt", {}, (5, 24, 24)),
        ("r-v1-header.csv", {}, (8, 24, 24)),
        ("time-node1-node2.txt", {}, (8, 24, 24)),
        ("ijt-header.csv", {}, (8, 24, 12)),
        ("no-valid", {}, (8, 40, 20)),
        ("stream-splits", {}, (8, 24, 24)),
        ("few-years.csv", {}, (8, 40, 5)),
    ],
)
def test_a_file_gives_its_counts(file, options, expected):
    assert counts(tgsweep.inspect(CASES / file, **options)) == expected


@pytest.mark.parametrize(
    ("file", "options", "events", "last"),
    [
        ("gmt-offset.csv", {}, 24, "2023-06-06 05:00"),
        ("javascript-dates.csv", {}, 24, "2023-06-06 05:00"),
        ("workbook.xlsx", {}, 24, "2023-06-06 05:00"),
        ("date-space-time.txt", {}, 40, "2023-06-12 19:00"),
        ("date-space-time.txt", FIRST_THREE, 40, "2023-06-12 19:00"),
        ("date-and-time-columns.csv", {}, 40, "2023-06-12 19:00"),
    ],
)
def test_dates_keep_their_time_of_day_and_their_zone(file, options, events, last):
    found = tgsweep.inspect(CASES / file, **options)

    assert counts(found) == (8, events, events)
    assert (found.first_time, found.last_time) == ("2023-06-01 10:00", last)


@pytest.mark.parametrize(
    ("file", "features"), [("jodie-index.csv", 1), ("jodie-readme-header.csv", 3)]
)
def test_jodie_s_label_is_no_feature(file, features):
    found = tgsweep.inspect(CASES / file)

    assert (*counts(found), found.edge_features) == (9, 24, 24, features)


@pytest.mark.parametrize(
    ("file", "cause", "first_event"),
    [
        ("two-digit-years.csv", "century is unclear", "cedar fir 1962-03-14"),
        ("year-first-two-digits.csv", "year or the day first", "cedar fir 2021-11-20"),
        ("compact-datetime.csv", "%Y%m%d%H%M%S", "cedar fir 2023-06-01 10:00"),
        ("seconds-and-ms.csv", "line 3: .* milliseconds", "3 5 2023-11-14 22:13:20"),
        ("missing-ids.csv", "line 4: .*'NA', a missing value", "3 5 100"),
        ("spaces-and-tabs-weight.txt", "cannot tell which columns", "3 5 1700000000"),
        ("rating-splits", "third column looks like a rating", "3 5 1700000000"),
        ("advice-time.csv", "which column is the time", "4 10 1700000000"),
        ("advice-four-columns.csv", "cannot tell which columns", "4 10 1700000000"),
        ("advice-src.csv", "which column is the src", "3 5 1700000000"),
        ("one-file-facts.txt", "cannot tell which columns", "(cedar|birch) (visits|praises) .* 0"),
    ],
)
def test_following_the_advice_gives_the_right_events(file, cause, first_event):
    assert re.fullmatch(first_event, " ".join(followed(CASES / file, cause).earliest[0].values()))


@pytest.mark.parametrize(
    "file",
    ["two-digit-years.csv", "year-first-two-digits.csv", "missing-ids.csv", "one-file-facts.txt"],
)
def test_the_command_s_advice_can_be_pasted(file):
    command = ["inspect", str(CASES / file), "--json"]
    refusal = " ".join(CliRunner().invoke(app, command).stderr.split())

    options = shlex.split(re.search(r"\(here: (.*?)\)", refusal)[1])

    found = json.loads(CliRunner().invoke(app, command + options).stdout)
    assert found["earliest"] == followed(CASES / file, "").earliest


def test_a_file_without_times_gets_no_example():
    with pytest.raises(InputError, match=r"seems to have no time column$"):
        tgsweep.inspect(CASES / "no-time.csv")


def test_rows_that_are_left_out_or_added_are_accounted_for():
    lists = tgsweep.inspect(CASES / "recipient-lists.csv")
    complete = tgsweep.inspect(CASES / "missing-ids.csv", skip_incomplete=True)

    assert counts(lists) == (9, 30, 24)
    assert "several addresses or ids in 6 rows, from line 2" in lists.cautions[0]
    missing = pd.read_csv(CASES / "missing-ids.csv")["dst"].isna().sum()
    assert (complete.nodes, complete.events) == (8, 24 - missing)
    assert complete.cautions[0] == f"Rows without a dst are left out: {missing}, from line 4"


@pytest.mark.parametrize(
    ("file", "starts"),
    [("no-valid", (13, 16)), ("stream-splits", (260, 300)), ("few-years.csv", (2021, 2022))],
)
def test_where_validation_and_test_start(file, starts):
    data = load(FileSource(path=CASES / file))

    data.require_enough_to_evaluate()
    assert (data.val_time, data.test_time) == starts
    assert data.stream.has_inverses == (file == "no-valid")
