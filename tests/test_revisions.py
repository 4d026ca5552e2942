"""A change that moves a built-in model's results must come with a revision.

`revisions.json` holds a small trial of each model. After adding to `tgsweep/revisions.py`, record
it again with `python -m tests.test_revisions`, which replaces only entries whose revision changed.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.support import small_spec
from tgsweep import revisions
from tgsweep.checks.harness import dataset_of, predict, random_rows, trained
from tgsweep.data.sampling_config import Negatives
from tgsweep.evaluation.protocol import Validation
from tgsweep.models.catalog import MODELS, ORACLE
from tgsweep.protocols import STRICT
from tgsweep.sweep.config.model_entry import ModelEntry
from tgsweep.sweep.planning.revising import revisions_of
from tgsweep.trial.spec import TrialSpec

RECORDED = Path(__file__).with_name("revisions.json")
NAMES = sorted(MODELS.keys() - {ORACLE})


def outputs(name):
    rows = random_rows(3, events=500, nodes=25, times=120, relations=2, features=2)
    data = dataset_of(rows | {"time": 7 * rows["time"]}, 25, (7 * 84, 7 * 102), relations=2)
    slow = {"epochs": 1, "lr": 1e-3} if "lr" in small_spec(name).params else {}
    outcome = trained(spec := small_spec(name, **slow), data)
    tested = predict(spec, data, checkpoint=outcome.checkpoint, negatives=Negatives(count=2))
    scores = (tested.score[::10], tested.rival_scores[::20, 0])
    defaults = ModelEntry.model_validate(name).resolve({})
    return {
        "revisions": revisions_of(name, Validation(), STRICT),
        "id": TrialSpec(data="", model=name, params=defaults, seed=0).id,
        "values": [*(each.loss for each in outcome.training.curve), *np.concatenate(scores)],
    }


@pytest.mark.parametrize("name", NAMES)
def test_results_change_only_with_a_revision(name):
    recorded, now = json.loads(RECORDED.read_text())[name], outputs(name)

    assert now["revisions"] == recorded["revisions"], "run `python -m tests.test_revisions`"
    assert now["id"] == recorded["id"], "mark a new parameter as ADDED, or add a revision"
    expected = pytest.approx(recorded["values"], rel=2e-4, abs=2e-4)
    assert now["values"] == expected, "add a change to tgsweep/revisions.py"


def test_a_revision_changes_the_ids_of_the_trials_that_use_its_part_alone(monkeypatch):
    def used():
        ranking = Validation(metric="mrr", negatives=Negatives(sampler="all"))
        return [revisions_of(name, ranking, STRICT) for name in ("edgebank", "tgat", "tgn")]

    before = used()
    monkeypatch.setitem(revisions.CHANGES, "trainer", [revisions.Change("9", "of a reason")])

    assert before == [{"edgebank": 1}, {}, {"memory": 1}]
    assert [old == new for old, new in zip(before, used(), strict=True)] == [True, False, False]
    assert set(revisions.MODELS) <= set(MODELS)


if __name__ == "__main__":
    entries = json.loads(RECORDED.read_text()) if RECORDED.exists() else {}
    for model in NAMES:
        if (new := outputs(model))["revisions"] != entries.get(model, {}).get("revisions"):
            entries[model] = new | {"values": [float(f"{each:.7g}") for each in new["values"]]}
    lines = (f' "{model}": {json.dumps(entries[model])}' for model in NAMES)
    RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
