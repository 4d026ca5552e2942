"""The MLflow copy through outages, against a real server on loopback."""

import shutil
import socket
import sys
import threading
from collections import Counter
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from mlflow import MlflowClient

import tgsweep
from tests.commands import running, wait_for
from tgsweep.reduce.tables import reduce
from tgsweep.sweep.tracking import tracker as tracking
from tgsweep.sweep.tracking.runs import finished_runs


def unreliable(port, requests):
    """Is down at first, and later loses the answers to some requests that it has passed on."""

    class Relay(BaseHTTPRequestHandler):
        def relay(self):
            action = self.path.rpartition("/")[2].partition("?")[0]
            requests.update([action, "all"])
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if requests["all"] <= 2:
                return self.send_error(503)
            server = HTTPConnection("127.0.0.1", port)
            server.request(self.command, self.path, body, {"Content-Type": "application/json"})
            answer = server.getresponse()
            content = answer.read()
            if (action, requests[action]) not in {("create", 3), ("log-batch", 2), ("update", 4)}:
                self.send_response(answer.status)
                self.end_headers()
                self.wfile.write(content)
            return None

        do_GET = do_POST = relay

        def log_message(self, *_):
            pass

    return HTTPServer(("127.0.0.1", 0), Relay)


def test_the_copy_catches_up_with_one_run_per_trial(monkeypatch):
    contents = tgsweep.status(shutil.copytree(Path(__file__).parents[1] / "formats/1", "sweep"))
    tables, requests = reduce(contents), Counter()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "mlflow", "server", "--port", str(port), "--workers", "1"]
    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
    monkeypatch.setattr(tracking, "_FIRST_WAIT", 0.02)

    with (
        running(command, MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false", **quiet),
        unreliable(port, requests) as relay,
    ):
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        wait_for(lambda: socket.create_connection(("127.0.0.1", port)).close() or True)
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{relay.server_port}")
        tracker = tracking.Tracker("study")
        for trial in contents.trials:
            tracker.log(trial.record, trial.cell)
        wait_for(lambda: requests["update"] >= len(contents.trials))  # while the sweep still runs
        tracker.send(finished_runs(contents, tables.results, tables.probes))
        error = tracker.wait()
        relay.shutdown()
        runs = MlflowClient(f"http://127.0.0.1:{port}").search_runs(["1"])

    assert error is None
    assert sorted(run.data.tags["tgsweep.trial"] for run in runs) == sorted(
        each.id for each in contents.trials
    )
    assert {run.info.status for run in runs} == {"FINISHED"}
    tested = [run for run in runs if "test.random.auroc" in run.data.metrics]
    assert len(tested) == sum(trial.selected for trial in contents.trials)
