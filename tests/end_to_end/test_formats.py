"""A sweep folder written by a release opens, whole, in every later one.

Each folder in `formats` was written by the last release of the format that begins its name, and is
never regenerated. A `predicted.csv` in it is what that release's `predict` gave.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tgsweep
from tgsweep.checks.harness import stepper_of
from tgsweep.evaluation.steps import run_to_end
from tgsweep.models.stream.recurrent import MemoryModel
from tgsweep.store.folder import SweepFolder
from tgsweep.store.job_results import JobResults
from tgsweep.store.schema import FORMAT, TABLES
from tgsweep.sweep.config.loading import stored_config
from tgsweep.sweep.launchers.cluster import Cluster
from tgsweep.sweep.planning.cells import upgrade_plan
from tgsweep.sweep.planning.repairing import repair
from tgsweep.sweep.planning.revising import as_it_was_trained
from tgsweep.sweep.progress import Progress
from tgsweep.sweep.search.cell_search import CellSearch
from tgsweep.trial.spec import Job

FORMATS = Path(__file__).parents[1] / "formats"


def copied(name):
    return Path(shutil.copytree(FORMATS / name, "sweep"))


@pytest.fixture(params=[*map(str, range(1, FORMAT + 1)), "2-every-model", "2-dyglib"])
def folder(request):
    return copied(request.param)


def format_of(folder):
    return json.loads((folder / "sweep.json").read_text())["format"]


def test_it_resumes_to_the_same_tables_with_nothing_to_run(folder, monkeypatch):
    names = [name for name in TABLES if (folder / f"{name}.csv").exists()]
    before = {name: pd.read_csv(folder / f"{name}.csv") for name in names}
    monkeypatch.setattr(Cluster, "connected", lambda _: pytest.fail("a trial would run again"))

    tgsweep.resume(folder)

    for name, table in before.items():
        after = pd.read_csv(folder / f"{name}.csv")
        # Tests of significance are computed afresh from the predictions, with today's method.
        columns = table.columns[:4] if name in ("comparisons", "variants") else table.columns
        pd.testing.assert_frame_equal(after[columns], table[columns])
    assert bool(tgsweep.status(folder).outdated) == (format_of(folder) < FORMAT)


def evaluate_as_its_release_did(folder, monkeypatch):
    """Before format 3, evaluation updated a memory in batches, as it does an adapting model."""
    if format_of(folder) < 3:
        monkeypatch.setattr(MemoryModel, "versioned", False)
        monkeypatch.setattr(MemoryModel, "adapts", True)


def test_its_data_and_checkpoints_give_its_predictions(folder, monkeypatch):
    evaluate_as_its_release_did(folder, monkeypatch)
    contents = tgsweep.status(folder)
    stored, tested = contents.folder, list(contents.tested())
    stored_config(stored)  # which loads a user's model from the folder

    for protocol, (run, *_) in tested:
        spec, data = run.record.spec, stored.dataset(run.record.spec.data)
        if spec.model == "tpnet":  # another function since 0.3.0
            continue
        job = Job(as_it_was_trained(spec), (protocol,), stored.checkpoint(run.id))
        [(evaluation, predictions)] = run_to_end(stepper_of(job, data)).evaluations

        assert data.checksum == spec.data
        if protocol.revision or spec.protocol == "dyglib" or protocol.negatives.sampler == "all":
            drawn = run.record.evaluations[protocol.key].negatives_checksum
            assert evaluation.negatives_checksum == drawn
        assert np.allclose(predictions.score, stored.predictions(run.id, protocol).score, atol=1e-4)
    assert len(tested) >= 4


@pytest.mark.parametrize("name", ["2-every-model", "2-dyglib"])
def test_it_predicts_what_its_release_did(name, monkeypatch):
    evaluate_as_its_release_did(folder := copied(name), monkeypatch)

    for model, expected in pd.read_csv(folder / "predicted.csv").groupby("model"):
        if model == "tpnet":
            with pytest.raises(tgsweep.InputError, match="its authors' function"):
                tgsweep.predict(folder, "n1", model=model)
            continue
        actual = tgsweep.predict(folder, ["n1", "n2"], k=3, model=model)

        assert actual["dst"].tolist() == expected["dst"].tolist(), model
        assert np.allclose(actual["score"], expected["score"], atol=1e-4), model


def test_a_paused_trial_goes_on_as_if_it_had_not_paused():
    contents = tgsweep.status(copied("2-every-model"))
    spec = next(run.record.spec for run in contents.trials if run.state == "pruned")
    data = contents.folder.dataset(spec.data)

    resumed, whole = (
        run_to_end(stepper_of(Job(spec, checkpoint=start), data)).training.curve
        for start in (contents.folder.paused_checkpoint(spec.id), None)
    )

    assert [each.loss for each in resumed] == pytest.approx([each.loss for each in whole], abs=1e-5)
    assert len(resumed) == 3


def test_an_unfinished_old_sweep_keeps_its_settings_and_retrains_only_what_changed():
    before = tgsweep.status(folder := copied("2"))

    messages = upgrade_plan(before.folder)

    after = tgsweep.status(folder)
    config, results = stored_config(after.folder), JobResults(after.folder)
    reused = {}
    for old, cell in zip(before.cells, after.cells, strict=True):
        search = CellSearch(cell, config, after.folder, results, Progress(0, 0))
        first = next(search.stages)
        reused[cell.heading, cell.model] = {job.spec.id for job in first} <= {
            trial for each in old.configurations for trial in each.trials
        }
        assert [each.negatives for each in cell.protocols] == [
            each.negatives for each in old.protocols
        ]
    assert all(reused["recurrence-break", model] for model in ("regcn", "dimnet", "tlogic"))
    assert not reused["recency probe", "edgebank"]
    assert "Training edgebank again, since negatives are drawn" in " ".join(messages)
    assert not after.outdated
    assert next(folder.glob("earlier/*/results.csv"))


def test_an_old_folder_is_not_mended_with_today_s_results(monkeypatch):
    folder, ran = copied("2"), []
    monkeypatch.setattr(Cluster, "run", lambda *_: ran.append(tgsweep.status(folder).outdated))
    before = (folder / "results.csv").read_bytes()
    next(folder.glob("checkpoints/*.pt")).write_bytes(b"")
    assert not repair(SweepFolder(folder))[1], "its tables need no checkpoint"

    for pattern in ("predictions/*/test*", "cells/*"):
        next(folder.glob(pattern)).write_bytes(b"")
    with pytest.raises(tgsweep.InputError, match=r"cells.*damaged; tgsweep 0.2.0 wrote it"):
        tgsweep.report(folder)
    after = tgsweep.resume(folder, mlflow=False)

    assert ran == [[]], "it was planned again before any job"
    assert after.tables.results.empty
    assert len(after.contents.cells) == len(tgsweep.status(FORMATS / "2").cells)
    assert next(folder.glob("earlier/*/results.csv")).read_bytes() == before


def test_the_dates_of_a_folder_without_clocks_stay_dates():
    folder = SweepFolder(copied("3"))
    manifest, entry = folder.manifest(), folder.manifest().datasets[0]
    folder.save_manifest(manifest.model_copy(update={"clocks": {}}))  # as 0.1.0 wrote it
    events = folder.dataset(entry.checksum).events
    dates = pd.to_datetime(events.time, unit="s").strftime("%Y-%m-%dT%H:%M:%S")
    table = pd.DataFrame({"src": events.src, "dst": events.dst, "time": dates})

    def asked(**options):
        return tgsweep.predict("sweep", "n1", model="edgebank", **options).attrs["time"]

    assert asked(time="1970-02-03") == "1970-02-03"
    assert asked(after=table[-1:].assign(time="1970-01-02 00:00:04")) == "1970-01-02 00:00:05"
    table.to_csv("events.csv", index=False)
    assert asked() == "1970-01-01 00:03:20"
    with pytest.raises(tgsweep.InputError, match="times are dates, not numbers"):
        asked(time=500)


def test_a_newer_format_or_a_damaged_file_is_named():
    folder = copied(str(FORMAT))
    next(folder.glob("trials/*.json")).write_text("{")
    with pytest.raises(tgsweep.InputError, match=r"trials.*damaged; .*tgsweep resume sweep"):
        tgsweep.status(folder)

    (folder / "sweep.json").write_text(json.dumps({"format": FORMAT + 1}))
    with pytest.raises(tgsweep.InputError, match="upgrade"):
        tgsweep.resume(folder)
