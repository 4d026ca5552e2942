from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from tests.support import listed, small_spec
from tgsweep.checks.harness import predict, random_rows, trained
from tgsweep.data.loading import load
from tgsweep.data.sampling_config import Negatives
from tgsweep.data.shards import EvalSet, Shard
from tgsweep.data.sources import FileSource
from tgsweep.evaluation.metrics import measure
from tgsweep.evaluation.steps import run_to_end
from tgsweep.protocols import DYGLIB
from tgsweep.training.pairwise import PairwiseTrainer
from tgsweep.trial.run import build_model


def write(order=slice(None)):
    """3,000 events, 100 a timestamp. Nodes 60 to 69 only ever send."""
    rows = random_rows(0, 3000, nodes=70, times=30)
    lines = [
        f"{u:02} {v % 60:02} {t}"
        for u, v, t in zip(rows["src"], rows["dst"], np.sort(rows["time"]), strict=True)
    ]
    Path("events.txt").write_text("\n".join(lines[order]))
    return lines


@pytest.fixture
def data():
    write()
    return load(FileSource(path="events.txt"), rules=DYGLIB)


def test_file_order_is_kept_and_enters_the_checksum(data):
    assert [f"{u:02} {v:02} {t}" for u, _, v, t in listed(data.events)] == write()
    write(slice(None, None, -1))
    assert load(FileSource(path="events.txt"), rules=DYGLIB).checksum != data.checksum


def test_training_sees_no_masked_node_and_cuts_batches_of_200(data):
    shard = Shard.build(data).without_held_out()
    model = build_model(small_spec("tgn", batch_size=200), shard)
    trainer = PairwiseTrainer(model, model.config, shard, 0)

    run_to_end(trainer.epoch())

    masked = set(np.flatnonzero(data.held_out))
    kept = [e for e in listed(data.events)[data.span("train").rows] if not {e[0], e[2]} & masked]
    assert len(masked) == 7
    assert listed(shard.index) == kept
    assert [step.score.size for step in trainer.steps] == [200] * (len(kept) // 200) + [
        len(kept) % 200
    ]
    assert not model.memory.pending[list(masked)].any()
    eval_set = EvalSet.build(Shard.build(data), "test", Negatives())
    assert eval_set.new_node.tolist() == [
        bool({e[0], e[2]} & masked) for e in listed(eval_set.facts)
    ]


def negatives_of(data, sampler):
    eval_set = EvalSet.build(Shard.build(data), "test", Negatives(sampler=sampler))
    triples = eval_set.candidates.triples[eval_set.candidates.rival].tolist()
    return (
        listed(eval_set.facts),
        [data.stream.graph.unpack(triple) for triple in triples],
        eval_set.filled,
    )


def test_random_negatives_are_any_destination_unchecked(data):
    facts, negatives, _ = negatives_of(data, "random")

    assert [each[0] for each in negatives] == [each[0] for each in facts]
    assert max(dst for _, _, dst in negatives) == 59
    assert {(*negative, fact[3]) for negative, fact in zip(negatives, facts, strict=True)} & set(
        facts
    )


@pytest.mark.parametrize("sampler", ["historical", "inductive"])
def test_hard_negatives_are_drawn_per_batch(data, sampler):
    facts, negatives, filled = negatives_of(data, sampler)

    events, random = listed(data.events), 0
    for start in range(0, len(facts), 200):
        batch, drawn = facts[start : start + 200], negatives[start : start + 200]
        pool = {e[:3] for e in events if e[3] < batch[0][3]} - {e[:3] for e in batch}
        if sampler == "inductive":
            pool -= {e[:3] for e in events[: data.span("test").start]}
        assert len(set(drawn)) == len(batch)
        assert not set(drawn) & {e[:3] for e in batch}
        assert len(set(drawn) & pool) == min(len(batch), len(pool))
        random += len(set(drawn) - pool)
    assert filled == pytest.approx(random / len(facts))
    assert (filled > 0) == (sampler == "inductive")


def test_metrics_are_means_over_batches_and_edgebank_updates_between_them(data):
    predictions = predict(small_spec("edgebank"), data)

    events, facts, values = listed(data.events), listed(predictions), []
    for start in range(0, len(facts), 200):
        batch = predictions.select(slice(start, start + 200))
        known = {e[:3] for e in events if e[3] < facts[start][3]}
        assert batch.score.tolist() == [fact[:3] in known for fact in listed(batch)]
        labels = [1] * len(batch) + [0] * len(batch)
        values.append(roc_auc_score(labels, np.concatenate(batch.labelled_scores())))
    assert measure(predictions, "auroc", averaging="batch") == pytest.approx(np.mean(values))


def test_an_epoch_is_best_only_if_neither_ap_nor_auroc_falls(data):
    spec = small_spec("jodie", epochs=12, batch_size=200)

    training = trained(spec, data).training

    best = training.curve[0]
    for epoch in training.curve:
        best = epoch if epoch.validation >= best.validation and epoch.auroc >= best.auroc else best
    assert training.curve[training.best_epoch - 1] == best
    assert measure(predict(spec, data, "val"), "ap", averaging="batch") == training.validation
