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
from tgsweep.store.schema import FORMAT, TABLES
from tgsweep.sweep.config.loading import stored_config
from tgsweep.sweep.launchers.cluster import Cluster
from tgsweep.trial.spec import Job

FORMATS = Path(__file__).parents[1] / "formats"


def copied(name):
    return Path(shutil.copytree(FORMATS / name, "sweep"))


@pytest.fixture(params=[*map(str, range(1, FORMAT + 1)), "2-every-model", "2-dyglib"])
def folder(request):
    return copied(request.param)


def test_it_resumes_to_the_same_tables_with_nothing_to_run(folder, monkeypatch):
    names = [name for name in TABLES if (folder / f"{name}.csv").exists()]
    before = {name: pd.read_csv(folder / f"{name}.csv") for name in names}
    monkeypatch.setattr(Cluster, "connected", lambda _: pytest.fail("a trial would run again"))

    tgsweep.resume(folder)

    for name, table in before.items():
        pd.testing.assert_frame_equal(pd.read_csv(folder / f"{name}.csv")[table.columns], table)


def test_its_data_and_checkpoints_give_its_predictions(folder):
    contents = tgsweep.status(folder)
    stored, tested = contents.folder, list(contents.tested())
    stored_config(stored)  # which loads a user's model from the folder

    for protocol, (run, *_) in tested:
        data = stored.dataset(run.record.spec.data)
        job = Job(run.record.spec, (protocol,), stored.checkpoint(run.id))
        [(evaluation, predictions)] = run_to_end(stepper_of(job, data)).evaluations

        assert data.checksum == run.record.spec.data
        assert (
            evaluation.negatives_checksum == run.record.evaluations[protocol.key].negatives_checksum
        )
        assert np.allclose(predictions.score, stored.predictions(run.id, protocol).score, atol=1e-4)
    assert len(tested) >= 4


@pytest.mark.parametrize("name", ["2-every-model", "2-dyglib"])
def test_it_predicts_what_its_release_did(name):
    folder = copied(name)

    for model, expected in pd.read_csv(folder / "predicted.csv").groupby("model"):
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


def test_a_newer_format_or_a_damaged_file_is_named():
    folder = copied(str(FORMAT))
    next(folder.glob("trials/*.json")).write_text("{")
    with pytest.raises(tgsweep.InputError, match=r"trials.*damaged; delete it"):
        tgsweep.status(folder)

    (folder / "sweep.json").write_text(json.dumps({"format": FORMAT + 1}))
    with pytest.raises(tgsweep.InputError, match="upgrade"):
        tgsweep.resume(folder)
