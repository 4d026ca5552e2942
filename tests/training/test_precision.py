"""Lower precision reaches a stream model's training steps, and nothing else."""

import numpy as np
import pytest
import torch

from tests.support import small_spec
from tests.training.test_capture import train_with
from tgsweep.checks.harness import dataset_of, random_rows, trained
from tgsweep.checks.recording import record
from tgsweep.models.catalog import MODELS
from tgsweep.models.configs import StreamConfig
from tgsweep.models.static import Static
from tgsweep.models.stream.base import EmbeddingModel
from tgsweep.training.capture import CapturedPasses

STREAM = [name for name, entry in MODELS.items() if issubclass(entry.config, StreamConfig)]


def data():
    rows = random_rows(0, events=400, nodes=20, times=300, features=2)
    return dataset_of(rows | {"time": rows["time"] * 7919}, 20, (200 * 7919, 250 * 7919))


@pytest.mark.parametrize("name", STREAM)
def test_bf16_follows_the_losses_of_float32(name):
    full, half = (
        [
            each.loss
            for each in trained(small_spec(name, epochs=2, lr=1e-3, **more), data()).training.curve
        ]
        for more in ({}, {"precision": "bf16"})
    )

    assert half != full
    assert np.allclose(half, full, atol=5e-3)


@pytest.mark.parametrize("name", ["tgn", "tcl"])
def test_a_captured_bf16_step_passes_its_check(name):
    passes = CapturedPasses(record)

    train_with(passes, small_spec(name, epochs=2, lr=1e-3, precision="bf16"), data())

    assert passes.replays


@pytest.mark.parametrize(
    ("name", "params", "in_training"),
    [
        ("tgn", {}, (True, False)),
        ("tgn", {"precision": "bf16"}, (True, True)),
        ("tgn", {"precision": "float32"}, (False, False)),
        ("static", {}, (False, False)),
    ],
)
def test_evaluation_has_full_precision(name, params, in_training, monkeypatch):
    owner, seen = Static if name == "static" else EmbeddingModel, set()
    score = owner.score

    def watched(model, past, queries):
        lowered = torch.backends.cuda.matmul.allow_tf32, torch.is_autocast_enabled("cpu")
        seen.add((model.training, lowered))
        return score(model, past, queries)

    monkeypatch.setattr(owner, "score", watched)
    trained(small_spec(name, epochs=2, **params), data())

    assert seen == {(True, in_training), (False, (False, False))}
