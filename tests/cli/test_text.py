"""Users' names and paths stay what they are in a terminal, in a URI and on another system."""

import shutil
from pathlib import Path, PureWindowsPath

import pytest
from sqlalchemy import make_url
from typer.testing import CliRunner

import tgsweep
from tgsweep.cli import app
from tgsweep.cli.console import say
from tgsweep.models.plugins.data_files import mirrored, name_of
from tgsweep.sweep.tracking.location import how_to_browse, sqlite_uri, tracking_uri


def test_escape_codes_are_spelled_out_in_tables_messages_and_errors(capsys):
    rows = (f"a\x1b[2J{n % 5},b\x9b\u202e{n % 7},{n}" for n in range(60))
    Path("x\x1b]0;title.csv").write_text("\n".join(["src,dst,time", *rows]), "utf-8")

    shown = CliRunner().invoke(app, ["inspect", "x\x1b]0;title.csv"], color=True).output
    refused = CliRunner().invoke(app, ["status", "no\x1b[1m\r"], color=True).output
    say("é \x07\udcff")

    assert all(each in shown for each in (r"a\x1b[2J0", r"b\x9b\u202e0", r"x\x1b]0;title"))
    assert refused.startswith(r"Error: no\x1b[1m\r is not")
    assert "\x1b" not in shown + refused
    assert capsys.readouterr().out == "é \\x07\\udcff\n"


def test_a_drive_letter_is_part_of_a_model_s_path():
    with pytest.raises(tgsweep.InputError, match=r"no such file: .*C:\\models\\mine.py"):
        tgsweep.check(r"C:\models\mine.py:Net")
    root, other = PureWindowsPath(r"C:\models"), PureWindowsPath(r"D:\data\prior.npy")

    assert name_of(other, root, [other.parent, PureWindowsPath(r"C:\x")]) == "../prior.npy"
    assert mirrored(str(other), Path("/mirror")) == Path("/mirror/D_/data/prior.npy")


def test_a_drive_letter_is_part_of_the_database_s_path():
    uri = sqlite_uri(PureWindowsPath(r"C:\my runs\mlflow.db"))

    assert uri == "sqlite:///C:/my runs/mlflow.db"
    assert make_url(uri).database == "C:/my runs/mlflow.db"


def test_the_advice_names_the_store_but_no_password(monkeypatch):
    assert how_to_browse().endswith("mlflow ui --backend-store-uri sqlite:///mlflow.db")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "postgresql://ann:secret@localhost/runs")
    assert how_to_browse().endswith('--backend-store-uri "$MLFLOW_TRACKING_URI"')


def test_without_a_copy_in_mlflow_there_is_no_advice(monkeypatch):
    shutil.copytree(Path(__file__).parents[1] / "formats/1", "sweep")
    monkeypatch.setattr("signal.signal", lambda *_: None)

    result = CliRunner().invoke(app, ["resume", "sweep", "--no-mlflow"])

    assert result.exit_code == 0
    assert "mlflow" not in result.output.lower()


def test_a_damaged_database_is_named():
    Path("mlflow.db").write_text("not a database" * 100)

    with pytest.raises(tgsweep.InputError, match=r"mlflow\.db is damaged"):
        tracking_uri()
