"""Small datasets, and trials run in this process."""

import csv
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter

from tgsweep.checks.harness import dataset_of, random_rows, small_params
from tgsweep.data.catalog import Source
from tgsweep.data.loading import load
from tgsweep.data.sampling_config import Negatives
from tgsweep.data.shards import Shard
from tgsweep.evaluation.protocol import Validation
from tgsweep.evaluation.steps import revealed_span
from tgsweep.models.catalog import MODELS, ORACLE
from tgsweep.trial.run import build_model
from tgsweep.trial.spec import TrialSpec

ALL = Negatives(sampler="all")
# Every registered model, and the settings that take another path through one.
VARIANTS = {
    **{name: (name, {}) for name in MODELS if name != ORACLE},  # which test_shifts checks
    "edgebank-window": ("edgebank", {"window": 0.2}),
    "tpnet": ("tpnet", {"layers": 1, "walk_length": 2}),
    "tgn-deep": ("tgn", {"layers": 2}),
    "tgat-uniform": ("tgat", {"sampling": "uniform"}),
    "graphmixer-uniform": ("graphmixer", {"sampling": "uniform"}),
    "cawn-interval": (
        "cawn",
        {"sampling": "time-interval-aware", "time_scale": 0.3, "walk_length": 1},
    ),
    "recurrency-window": ("recurrency", {"window": 6, "select": False}),
    "tlogic-window": ("tlogic", {"window": 4, "transition": "unif", "top_k": 3}),
    "dimnet": ("dimnet", {"history": 2, "layers": 2, "heads": 2, "top_k": 5}),
    "timetraveler-shaped": ("timetraveler", {"reward_shaping": True, "strictly_earlier": False}),
    "signalrank": ("signalrank", {"hops": 3}),
    "signalrank-adapting": ("signalrank", {"hops": 2, "adapt": True, "replace": "both"}),
    "cogntke": ("cogntke", {"window": 1, "global_window": 8}),
}


CAPTURABLE = [variant for variant, (name, _) in VARIANTS.items() if MODELS[name].load().capturable]


def knowledge_graph(seed=0, nodes=12, relations=2, step=1, **rows):
    """Noise with every fact in both directions, split at steps 28 and 34."""
    rows = random_rows(seed, nodes=nodes, relations=relations, **rows)
    plain = dataset_of(
        rows | {"time": rows["time"] * step}, nodes, (28 * step, 34 * step), relations
    )
    return replace(plain, stream=plain.stream.with_inverses())


def generated(generator, seed=0, **options):
    return load(TypeAdapter(Source).validate_python({"generator": generator, **options}), seed)


def fitted(variant, data, **params):
    """An untrained model that has seen the training split, and the shard."""
    shard = Shard.build(data)
    model = build_model(small_spec(variant, **params), shard)
    model.fit(revealed_span(shard.index, shard.spans["train"]))
    return model.eval(), shard


def small_spec(variant, seed=0, validation=None, **params):
    name, extra = VARIANTS[variant]
    return TrialSpec(
        data="",
        model=name,
        params=small_params(MODELS[name].config) | extra | params,
        seed=seed,
        validation=validation or Validation(),
    )


def listed(events):
    columns = (events.src, events.rel, events.dst, events.time)
    return list(zip(*(column.tolist() for column in columns), strict=True))


def write_events(path, seed=0, events=600, header="src,dst,time"):
    rows = random_rows(seed, events, nodes=25, times=200)
    lines = (
        f"n{u},n{v},{t}" for u, v, t in zip(rows["src"], rows["dst"], rows["time"], strict=True)
    )
    Path(path).write_text("\n".join([header, *lines]) + "\n")
    return Path(path)


def read_csv(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))
