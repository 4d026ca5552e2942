"""TGB folders, against py-tgb's own loader and evaluator."""

import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from tgb.linkproppred import dataset as tgb_dataset
from tgb.linkproppred.evaluate import Evaluator

from tests.support import listed, small_spec
from tgsweep import InputError
from tgsweep.checks.harness import predict, random_rows
from tgsweep.data.loading import load
from tgsweep.data.public import safe_pickle
from tgsweep.data.sources import FileSource
from tgsweep.evaluation.metrics import measure

ROWS = {
    "tgbl-wiki": "{u},{v},{t}.75,0,{x},{r}",
    "tgbl-coin": "{t},0x{u},0x{v},{r}",
    "tgbl-comment": "{t},u{u},u{v},{u},{r}",
    "tkgl-smallpedia": "{t},Q{u},Q{v},P{r}",
    "tkgl-yago": "{t},{u},{v},{r}",
    "thgl-forum": "{t},{u},{v},{r},{u},{v}",
}


def write_folder(name, monkeypatch, protocol=pickle.DEFAULT_PROTOCOL):
    """The folder, what py-tgb reads from it, and its negatives."""
    folder, version = Path(name.replace("-", "_")), "_v2" * (name in ("tgbl-wiki", "tgbl-coin"))
    folder.mkdir()
    rows = random_rows(0, 400, nodes=20, times=120, relations=3, features=1)
    columns = (rows["src"], rows["dst"], np.sort(rows["time"]), rows["rel"], rows["features"][:, 0])
    lines = [
        ROWS[name].format(u=u, v=v, t=t, r=r, x=x) for u, v, t, r, x in zip(*columns, strict=True)
    ]
    (folder / f"{name}_edgelist{version}.csv").write_text("\n".join(["a,b,c,d", *lines]) + "\n")
    (folder / f"{name}_nodetype.csv").write_text(
        "id,type\n" + "".join(f"{n},0\n" for n in range(20))
    )
    (folder / f"{name}_static_edgelist.csv").write_text("head,tail,relation\n")
    paths = {split: folder / f"{name}_{split}_ns{version}.pkl" for split in ("val", "test")}
    for path in paths.values():
        path.touch()
    monkeypatch.setattr(tgb_dataset, "PROJ_DIR", "")
    theirs = tgb_dataset.LinkPropPredDataset(name, str(Path.cwd()), download=False)

    full, random, negatives = theirs.full_data, np.random.default_rng(0), {}
    src, dst, time = full["sources"], full["destinations"], full["timestamps"]
    rel = full.get("edge_type", src * 0)
    for u, r, v, t in zip(src, rel, dst, time, strict=True):
        free = np.setdiff1d(dst, dst[(src == u) & (rel == r) & (time == t)])
        drawn = random.choice(free, random.integers(8, 14), replace=False)
        negatives[(t, u, r) if "edge_type" in full else (u, v, t)] = (
            drawn.astype(float) if t % 2 else drawn
        )
    for path in paths.values():
        path.write_bytes(pickle.dumps(negatives, protocol))
    return folder, theirs, negatives


def events_of(theirs, mask):
    full = theirs.full_data
    rel = full.get("edge_type", full["sources"] * 0)
    columns = (full["sources"], rel, full["destinations"], full["timestamps"])
    return list(zip(*(column[mask].tolist() for column in columns), strict=True))


@pytest.mark.parametrize("name", ROWS)
def test_ids_and_split_equal_py_tgb_s(name, monkeypatch):
    folder, theirs, _ = write_folder(name, monkeypatch)

    data = load(FileSource(path=folder))

    for split in ("train", "val", "test"):
        expected = events_of(theirs, getattr(theirs, f"{split}_mask"))
        assert sorted(listed(data.events)[data.span(split).rows]) == sorted(expected)
    assert data.official.sampler == ("all" if name.startswith("tkgl") else "given")
    if data.events.features.size:  # tgbl-comment has its word count twice there
        features = theirs.edge_feat[:, -data.events.features.shape[1] :]
        assert np.allclose(np.sort(data.events.features, 0), np.sort(features, 0), atol=1e-6)


@pytest.mark.parametrize("name", ["tgbl-wiki", "tgbl-coin", "thgl-forum"])
@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_edgebank_s_official_mrr_equals_py_tgb_s(name, protocol, monkeypatch):
    folder, theirs, negatives = write_folder(name, monkeypatch, protocol)
    data = load(FileSource(path=folder))

    predictions = predict(small_spec("edgebank-rx"), data, negatives=data.official)

    everything, expected = events_of(theirs, slice(None)), []
    for u, r, v, t in events_of(theirs, theirs.test_mask):
        met = {event[2] for event in everything if event[:2] == (u, r) and event[3] < t}
        rivals = negatives[(t, u, r) if name.startswith("thgl") else (u, v, t)]
        scores = np.array([node in met for node in (v, *rivals)], float)
        asked = {"y_pred_pos": scores[:1], "y_pred_neg": scores[1:], "eval_metric": ["mrr"]}
        expected.append(Evaluator(name).eval(asked)["mrr"])
    assert measure(predictions, "mrr", "mean") == pytest.approx(np.mean(expected), abs=1e-6)


def test_negatives_of_another_version_are_refused(monkeypatch):
    folder, _, negatives = write_folder("tgbl-coin", monkeypatch)
    negatives.popitem()
    (folder / "tgbl-coin_test_ns_v2.pkl").write_bytes(pickle.dumps(negatives))

    with pytest.raises(InputError, match=r"test_ns_v2\.pkl has no negatives for the event"):
        load(FileSource(path=folder))


class MakesFolder:
    def __reduce__(self):
        return os.mkdir, ("made",)


@pytest.mark.parametrize(
    "content", [pickle.dumps(MakesFolder()), pickle.dumps(np.array([{}])), b"", b"not a pickle"]
)
def test_a_pickle_may_hold_only_numbers(content):
    Path("file.pkl").write_bytes(content)

    with pytest.raises(InputError, match="not a pickle of plain numbers"):
        safe_pickle.load(Path("file.pkl"))
    assert not Path("made").exists()
