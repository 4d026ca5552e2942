"""The functions to call before a sweep: `plan`, `estimate`, `inspect` and `check`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tgsweep.data import inspection
from tgsweep.data.catalog import Source
from tgsweep.data.public.downloads import find
from tgsweep.data.sources import FileSource
from tgsweep.errors import InputError
from tgsweep.models.catalog import ORACLE
from tgsweep.models.plugins.importing import refuse_within_a_model_file
from tgsweep.probes.base import OnGraphs
from tgsweep.settings import Scalar
from tgsweep.sweep.config.loading import ConfigSource, Data, load_config, validated
from tgsweep.sweep.config.model_entry import ModelEntry
from tgsweep.sweep.planning.cells import describe, load_datasets
from tgsweep.sweep.planning.probe_cases import plan_probes, trials_of
from tgsweep.trial.spec import TrialSpec

if TYPE_CHECKING:
    import pandas as pd

    from tgsweep.checks.contract import CheckResult
    from tgsweep.sweep.estimating import Estimate


@dataclass(frozen=True)
class Plan:
    """The datasets and trials of a sweep that has not run yet."""

    datasets: list[str]  # a one-line description of each
    models: pd.DataFrame  # dataset, model, configurations, seeds, trials
    probes: pd.DataFrame  # probe, cases, trials

    @property
    def trials(self) -> int:
        return int(self.models["trials"].sum() + self.probes["trials"].sum())


def plan(config: ConfigSource, *, data: Data = (), overrides: Sequence[str] = ()) -> Plan:
    """Checks a config and its data, and counts the trials. Nothing is downloaded or trained.

    Args:
        config: The path of a YAML file, the name of a bundled config, or a mapping.
        data: Paths, known names or tables that replace the config's datasets.
        overrides: Changes to the config, each as `KEY=VALUE`.

    Returns:
        A description of each dataset, and the number of trials by model and by probe.

    Raises:
        InputError: The config or the data is bad.
    """
    settings = load_config(config, data, overrides)[1]
    files = [each for each in settings.datasets if isinstance(each, FileSource)]
    absent = [each.name for each in files if each.known and not find(each.known)]
    present = tuple(each for each in settings.datasets if each.name not in absent)
    datasets = list(load_datasets(settings.model_copy(update={"datasets": present})))
    models = [
        (
            source.name + f" ({len(source.data_seeds)} seeds)" * (len(source.data_seeds) > 1),
            model.label,
            settings.search.configurations(model),
            len(settings.seeds_of(model)),
            len(source.data_seeds) * settings.trials_of(model),
        )
        for source in settings.datasets
        for model in settings.models_for(source)
    ]
    cases, trials = Counter[str](), Counter[str]()
    for planned in plan_probes(settings, datasets):
        if isinstance(planned.probe, OnGraphs) and planned.case.dataset not in absent:
            planned.build(settings)  # so that a graph that cannot be made is refused now
        cases[planned.probe.name] += 1
        trials[planned.probe.name] += sum(trials_of(settings, each) for each in planned.case_models)
    import pandas as pd

    lines = [describe(*loaded) for loaded in datasets]
    lines += [f"{name}: not checked, as it has yet to be downloaded" for name in absent]
    by_model = pd.DataFrame(models, columns="dataset model configurations seeds trials".split())
    probes = [(name, count, trials[name]) for name, count in cases.items()]
    return Plan(lines, by_model, pd.DataFrame(probes, columns=["probe", "cases", "trials"]))


def estimate(
    config: ConfigSource,
    *,
    data: Data = (),
    overrides: Sequence[str] = (),
    epochs: int | None = None,
    on_timing: Callable[[str], None] = lambda _: None,
) -> Estimate:
    """Estimates a sweep's duration on this machine, by timing a few steps of each model.

    Args:
        config, data, overrides: As for `plan`.
        epochs: The epoch at which trials are assumed to stop. By default none stops early.
        on_timing: Called with a description of each model and dataset as it is timed.

    Returns:
        The total `seconds`, the `workers` assumed, and a `table` of work by dataset and model.

    Raises:
        InputError: The config or the data is bad, or `epochs` is below 1.
    """
    if epochs is not None and epochs < 1:
        raise InputError("epochs must be at least 1")
    settings = load_config(config, data, overrides)[1]
    datasets = list(load_datasets(settings))
    from tgsweep.sweep import estimating

    return estimating.estimate(settings, datasets, epochs, on_timing)


def inspect(data: Data, **options: Any) -> inspection.Inspection:
    """Reads a dataset, and reports how it was read and what it holds.

    Args:
        data: A file, folder, known name or table, or a dataset's entry as in a config.
        **options: Keys of a dataset's entry, such as `columns` or `bipartite`.

    Returns:
        The dataset's counts, time span, splits and first events, with any cautions.

    Raises:
        InputError: The data cannot be read, an option is bad, or the entry is a generator.
    """
    if not isinstance(data, Mapping):
        data = {"path": str(data)} if isinstance(data, str | Path) else {"table": data}
    source: Source = validated(Source, {**data, **options})
    if not isinstance(source, FileSource):
        raise InputError("a generator has no file to inspect; see `tgsweep launch --dry-run`")
    return inspection.inspect(source)


def check(
    model: str | type,
    params: Mapping[str, Scalar] | None = None,
    *,
    on_finding: Callable[[CheckResult], None] = lambda _: None,
) -> pd.DataFrame:
    """Tests a model for leaks, batch independence, state and seeds, on small random graphs.

    Args:
        model: A model's name, `file.py:Class`, or a model class.
        params: One value for each parameter to set. Built-in sizes default to small values.
        on_finding: Called with each check's result as soon as it is known.

    Returns:
        A row for each `check`, with its `verdict` (passed, failed or skipped) and a `detail`.

    Raises:
        InputError: The model cannot be loaded or is the oracle, or a parameter is bad.
    """
    refuse_within_a_model_file()
    entry: ModelEntry = validated(ModelEntry, {"name": model})
    if entry.name == ORACLE:
        raise InputError("the oracle is given the generator, so it is not held to the contract")
    import pandas as pd

    from tgsweep.checks.contract import run_checks
    from tgsweep.checks.harness import ModelUnderTest, small_params
    from tgsweep.trial.device import seeded_apart

    given = small_params(entry.config) | dict(params or {})
    entry = validated(ModelEntry, {"name": model, "params": given})
    if entry.space:
        raise InputError("give one value for each parameter")
    spec = TrialSpec(data="", model=entry.key, params=entry.resolve({}), seed=0)
    results = []
    with seeded_apart(threads=1):  # as in a worker; more would round differently from run to run
        for result in run_checks(ModelUnderTest(spec, rounding=1e-5)):
            on_finding(result)
            results.append(result)
    return pd.DataFrame(results)
