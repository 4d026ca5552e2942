"""Predicting the next destinations of given sources from a sweep folder, in the user's ids."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tgsweep.data.catalog import Source
from tgsweep.data.dataset import Stream
from tgsweep.data.loading import with_node_features
from tgsweep.data.readers.events import read_stream
from tgsweep.data.sources import FileSource
from tgsweep.data.tables.columns import as_labels
from tgsweep.data.tables.times import Clock, Times, parse_moment
from tgsweep.errors import InputError, about, nearest, unknown
from tgsweep.evaluation.metrics import measure
from tgsweep.evaluation.protocol import EvalProtocol
from tgsweep.models.catalog import ORACLE
from tgsweep.serving.clocks import stored_clock
from tgsweep.serving.new_events import AppendedEvents, append_events, in_ticks_of, to_model_time
from tgsweep.store.contents import Contents, Trial
from tgsweep.store.folder import SweepFolder
from tgsweep.sweep.config.loading import stored_config, validated
from tgsweep.sweep.planning.revising import as_it_was_trained

Id = str | int


def predict(
    path: str | Path,
    sources: Id | Sequence[Id] | None = None,
    *,
    k: int = 10,
    model: str | None = None,
    dataset: str | None = None,
    seed: int | None = None,
    relation: Id | None = None,
    after: Any = None,
    time: object = None,
    time_format: str | None = None,
    only_new: bool = False,
) -> pd.DataFrame:
    """Predict each source's next destinations with a model that a sweep has selected.

    Args:
        path: The sweep folder.
        sources: One id or several, as in your data. By default, every node that has been a source.
        k: The most rows for each source.
        model: A model's label. By default, the best on validation, averaged over its seeds.
        dataset: A dataset's name. It is required if the sweep has several.
        seed: A training seed. By default, the best on validation.
        relation: The relation to predict. It is required if the dataset has several.
        after: A file or table of events after the dataset's last, laid out as the dataset is.
            The model observes them first, with its weights fixed.
        time: A number or an ISO date to predict at. By default, one step after the last event.
        time_format: The `strptime` format of the times in `after`. By default, the dataset's.
        only_new: Whether to leave out destinations that the source has had before.

    Returns:
        A DataFrame of `src`, `rank` (from 1), `dst`, `score`, `tied` (the number of other
        candidates with that score) and `seen_before`, with `rel` if there are several relations.
        Its `attrs` give the `dataset`, `model`, `seed`, `trial` and `time` that were used.

    Raises:
        InputError: If `path` is not a sweep folder with a selected model, an argument is missing
            or names nothing in the sweep, `k` is below 1, `after` cannot be read, or a given
            time is not after the last event.
    """
    if k < 1:
        raise InputError("k must be at least 1")
    folder = SweepFolder.open(Path(path))
    run = choose_run(Contents(folder), dataset, model, seed)
    assert run.record
    entry = run.cell.dataset
    source, data = stored_config(folder).source(entry.name), folder.dataset(entry.checksum)
    stream, spec = data.stream, as_it_was_trained(run.record.spec)
    newer = None if after is None else _newer(after, stream, source, time_format)
    with about("time"):
        moment = None if time is None else parse_moment(str(time))
    clock = stored_clock(folder, entry) or _assumed_clock(stream, source, newer or moment)
    moved = np.arange(len(stream.labels))
    if newer:
        with about(after if isinstance(after, str | Path) else "table"):
            appended = append_events(stream, clock, source, newer)
        stream, clock, moved = _with_features(appended, stream, source)

    latest = int(stream.events.time[-1])
    asked = latest + data.stream.graph.step
    if moment:
        with about("time"):
            ticks = to_model_time(in_ticks_of(clock, moment), clock, source)
            if (asked := int(ticks[0])) <= latest:
                raise InputError("it falls in the same step as the last event")
    src, rel = _source_ids(stream, sources), _relation_id(stream, relation)

    from tgsweep.serving.predictor import Predictor  # which imports PyTorch

    predictor = Predictor(spec, folder.checkpoint(run.id), data, stream, moved)
    found = list(predictor.partners(src, rel, asked, k, only_new))
    node, score, tied, seen = map(np.concatenate, zip(*found, strict=True))
    table = pd.DataFrame(
        {
            "src": stream.labels[src].repeat([len(each.node) for each in found]),
            **({"rel": stream.relation_labels[rel]} if stream.graph.relations > 1 else {}),
            "rank": np.concatenate([1 + np.arange(len(each.node)) for each in found]),
            "dst": stream.labels[node],
            "score": score,
            "tied": tied,
            "seen_before": seen,
        }
    )
    stepped = source.discretise is not None or source.flatten
    table.attrs = {
        "dataset": entry.title,
        "model": run.cell.model,
        "seed": run.seed,
        "trial": run.id,
        "time": f"step {asked}" if stepped else clock.format(asked),
    }
    return table


def choose_run(
    contents: Contents, dataset: str | None, model: str | None, seed: int | None
) -> Trial:
    """Choose a trial of a selected configuration. Validation scores decide what is not given."""
    contents.require_records()
    selected = (trial for trial in contents.trials if trial.selected and not trial.cell.case)
    runs = [trial for trial in selected if trial.record and trial.record.spec.model != ORACLE]
    if not runs:
        raise InputError("no model has been selected on a dataset yet; see `tgsweep status`")
    titles = list(dict.fromkeys(run.cell.dataset.title for run in runs))
    if dataset is None and len(titles) > 1:
        raise InputError(f"choose a dataset: {', '.join(titles)}")
    if dataset is not None:
        named = [run for run in runs if dataset in (run.cell.dataset.title, run.cell.dataset.name)]
        if len({run.cell.dataset.title for run in named}) != 1:
            raise InputError(unknown("dataset", dataset, titles))
        runs = named

    # Models are selected on samples of different sizes, so they are compared on one protocol.
    asked = [each for each in runs[0].cell.protocols if isinstance(each, EvalProtocol)]
    shared = [each for each in asked if all(contents.runs(run.cell, each) for run in runs)]
    alike = len({run.cell.validation for run in runs}) == 1

    def value(run: Trial) -> float:
        if alike or not shared or shared[0].split != "val":
            return (run.record and run.record.validation) or 0
        predictions = contents.folder.predictions(run.id, shared[0]).contested()
        return measure(predictions, shared[0].headline) or 0

    models = {run.cell.model: [each for each in runs if each.cell is run.cell] for run in runs}
    model = model or max(models, key=lambda label: fmean(map(value, models[label])))
    if model not in models:
        raise InputError(unknown("model", model, models))
    chosen = [run for run in models[model] if seed in (None, run.seed) or run.seed is None]
    if not chosen:
        raise InputError(unknown("seed", seed, [str(run.seed) for run in models[model]]))
    return max(chosen, key=value)


def _assumed_clock(stream: Stream, source: Source, later: Stream | Times | None) -> Clock:
    """The clock of a dataset that has none. Its times are of the kind that `later` ones are."""
    if later and source.discretise:
        raise InputError(
            "this folder does not say where its steps begin; put its data file back, "
            "or launch the sweep again"
        )
    dated = bool(getattr(source, "time_format", None) or (later and later.dated))
    first, last = map(int, stream.events.time[[0, -1]])
    return Clock(first, last, stream.ticks_per_unit, dated)


def _newer(given: Any, stream: Stream, source: Source, time_format: str | None) -> Stream:
    """Read the newer events with the dataset's own options."""
    usual = {"columns", "time_format", "first_year", "skip_incomplete", "features"}
    options = source.model_dump(include=usual) if isinstance(source, FileSource) else {}
    options |= {"time_format": time_format} if time_format else {}
    options |= {"path" if isinstance(given, str | Path) else "table": given}
    options |= {"bipartite": bool(stream.first_destination)}
    newer: FileSource = validated(FileSource, options)
    with about(newer.path):
        facts = stream.relation_labels[0] != "" and newer.columns.rel is None
        return read_stream(newer, facts=facts)


def _with_features(result: AppendedEvents, stream: Stream, source: Source) -> AppendedEvents:
    """Give any nodes that `stream` lacks their features."""
    if len(result.stream.labels) == len(stream.labels):
        return result
    grown = replace(result.stream, node_features=None)
    if stream.graph.node_features and isinstance(source, FileSource):
        with about("there are new nodes, so the node features are read again"):
            grown = with_node_features(source, grown)
            earlier = grown.node_feature_table[result.moved]
            if not np.array_equal(earlier, stream.node_feature_table):
                raise InputError("those of the earlier nodes have changed")
    return result._replace(stream=grown)


def _source_ids(stream: Stream, sources: Id | Sequence[Id] | None) -> np.ndarray:
    if sources is None:
        return np.unique(stream.events.src)
    listed = [sources] if isinstance(sources, str | int | np.integer) else sources
    names = as_labels(pa.chunked_array([list(map(str, listed))], pa.string())).to_pylist()
    ids = {label: place for place, label in enumerate(stream.sides[0])}
    for name in names:
        if name not in ids:
            guess = nearest(name, list(ids)[:20_000])
            hint = f"; did you mean {guess!r}?" if guess else ""
            raise InputError(f"no source is called {name!r}{hint}")
    if not names:
        raise InputError("give at least one source")
    return np.array([ids[name] for name in dict.fromkeys(names)])


def _relation_id(stream: Stream, relation: Id | None) -> int:
    labels = stream.relation_labels
    if relation is None and (len(labels) == 1 or labels[0] == ""):
        return 0
    if labels == ("",):
        raise InputError("this dataset has no relations")
    if str(relation) not in labels:
        example = (relation is not None and nearest(relation, labels)) or labels[0]
        raise InputError(f"choose one of its {len(labels):,} relations, such as {example!r}")
    return labels.index(str(relation))
