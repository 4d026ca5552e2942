"""Known datasets, against a server on loopback."""

import gzip
import hashlib
import shutil
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import tgsweep
from tests.support import write_events
from tgsweep.data.public.known import KNOWN
from tgsweep.sweep.config.loading import load_config

NAME = "CollegeMsg.txt.gz"


@pytest.fixture
def requests(tmp_path, monkeypatch):
    """The paths that are asked for. Every known name is served from the folder `served`."""
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

        def copyfile(self, source, sink):
            sink.write(source.read(100 if Path("cut").exists() else -1))

    Path("served").mkdir()
    content = write_events("events.csv").read_bytes()
    Path("served", NAME).write_bytes(gzip.compress(content))
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(Handler, directory=tmp_path / "served")
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        for name, known in KNOWN.items():
            monkeypatch.setitem(
                KNOWN, name, known._replace(base=f"http://127.0.0.1:{server.server_port}")
            )
        KNOWN["uci"] = KNOWN["uci"]._replace(files={NAME: hashlib.sha256(content).hexdigest()})
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("TGSWEEP_DATA", raising=False)
        yield asked
        server.shutdown()


def cached():
    return sorted(path.name for path in Path("cache").rglob("*") if path.is_file())


def test_it_is_downloaded_once_and_checked_every_time(requests):
    assert "yet to be downloaded" in tgsweep.plan("grid", data="uci").datasets[0]
    checksums = {tgsweep.inspect(name).checksum for name in ("uci", "UCI", "events.csv")}

    assert (len(checksums), requests, cached()) == (1, [f"/{NAME}"], [NAME])
    assert tgsweep.plan("grid", data="uci").datasets[0].startswith("uci: 25 nodes")
    Path("cache/tgsweep/uci", NAME).write_bytes(gzip.compress(b"a b 1\n"))
    with pytest.raises(tgsweep.InputError, match="not the published uci: the SHA-256"):
        tgsweep.inspect("uci")


@pytest.mark.parametrize("fault", ["changed", "missing", "cut", "unreachable"])
def test_a_failed_download_keeps_nothing_and_says_what_to_do(requests, fault):
    if fault == "changed":
        Path("served", NAME).write_bytes(gzip.compress(b"a b 1\n"))
    elif fault == "missing":
        Path("served", NAME).unlink()
    elif fault == "cut":
        Path("cut").touch()
    else:
        with ThreadingHTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as closed:
            KNOWN["uci"] = KNOWN["uci"]._replace(base=f"http://127.0.0.1:{closed.server_port}")

    with pytest.raises(tgsweep.InputError) as refusal:
        tgsweep.inspect("uci")

    assert (
        f"{KNOWN['uci'].base}/{NAME} yourself, into {Path('cache/tgsweep/uci').absolute()}"
        in str(refusal.value)
    )
    assert cached() == []


@pytest.mark.parametrize(
    "place", ["data/CollegeMsg.txt", "data/UCI/CollegeMsg.txt", "CollegeMsg.txt"]
)
def test_files_already_fetched_are_used_where_they_lie(requests, monkeypatch, place):
    monkeypatch.setenv("TGSWEEP_DATA", "data")
    Path(place).parent.mkdir(parents=True, exist_ok=True)
    shutil.copy("events.csv", place)

    assert (tgsweep.inspect("uci").events, requests, cached()) == (600, [], [])


def test_a_tgb_archive_is_unpacked_and_its_first_checksums_are_kept(requests):
    rows = "".join(f"{time},{time % 7},{time % 5},{time % 2}\n" for time in range(100))
    with zipfile.ZipFile("served/tkgl-yago.zip", "w") as archive:
        archive.writestr("../../tkgl-yago_edgelist.csv", f"ts,head,tail,relation\n{rows}")

    assert [tgsweep.inspect("tkgl-yago").events for _ in range(2)] == [100, 100]
    assert (len(requests), cached()) == (1, ["checksums.json", "tkgl-yago_edgelist.csv"])
    with Path("cache/tgsweep/tkgl-yago/tkgl-yago_edgelist.csv").open("a") as file:
        file.write("100,1,2,0\n")
    with pytest.raises(tgsweep.InputError, match="SHA-256"):
        tgsweep.inspect("tkgl-yago")


def test_an_error_page_is_not_taken_for_a_file_without_a_checksum(requests):
    Path("served/wikipedia.csv").write_text("<html>Sign in to this network</html>")

    with pytest.raises(tgsweep.InputError, match="does not have 157,475 lines"):
        tgsweep.inspect("wikipedia")
    assert cached() == []


def test_a_known_name_takes_options_and_yields_to_a_file_of_that_name():
    write_events("enron")
    datasets = ["uci", {"name": "icews14"}, {"name": "weekly", "known": "uci"}, "enron"]

    config = load_config(
        {"datasets": datasets, "models": "edgebank"}, (), ["datasets.uci.flatten=true"]
    )[1]

    assert [each.known for each in config.datasets] == ["uci", "icews14", "uci", None]
    assert (config.datasets[0].flatten, config.datasets[1].inverse) == (True, True)
    assert type(config).model_validate(config.model_dump(mode="json")) == config
    with pytest.raises(tgsweep.InputError, match="did you mean 'bitcoin-alpha'"):
        tgsweep.inspect("bitcoin_alfa")
