"""What can be asked before a sweep: its plan, how its data reads, and whether a model is sound."""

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
    datasets: list[str]  # a line on each
    models: pd.DataFrame  # dataset, model, configurations, seeds, trials
    probes: pd.DataFrame  # probe, cases, trials

    @property
    def trials(self) -> int:
        return int(self.models["trials"].sum() + self.probes["trials"].sum())


def plan(config: ConfigSource, *, data: Data = (), overrides: Sequence[str] = ()) -> Plan:
    """Checks a config and its data, and counts the trials. It downloads nothing."""
    settings = load_config(config, data, overrides)[1]
    absent = [
        each.name
        for each in settings.datasets
        if isinstance(each, FileSource) and each.known and not find(each.known)
    ]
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

    return Plan(
        [describe(*loaded) for loaded in datasets]
        + [f"{name}: not checked, as it has yet to be downloaded" for name in absent],
        pd.DataFrame(models, columns=["dataset", "model", "configurations", "seeds", "trials"]),
        pd.DataFrame(
            [(*each, trials[each[0]]) for each in cases.items()],
            columns=["probe", "cases", "trials"],
        ),
    )


def estimate(
    config: ConfigSource,
    *,
    data: Data = (),
    overrides: Sequence[str] = (),
    epochs: int | None = None,
    on_timing: Callable[[str], None] = lambda _: None,
) -> Estimate:
    """How long the sweep would take on this machine, if no trial stopped early or, given `epochs`,
    if each stopped there. It times a few steps of each model on each dataset."""
    if epochs is not None and epochs < 1:
        raise InputError("epochs must be at least 1")
    settings = load_config(config, data, overrides)[1]
    datasets = list(load_datasets(settings))
    from tgsweep.sweep import estimating

    return estimating.estimate(settings, datasets, epochs, on_timing)


def inspect(data: Data, **options: Any) -> inspection.Inspection:
    """Reads a file, folder, known name or table. `options` are a dataset's keys in a config."""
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
    """Holds a model to the contract, on small random graphs. A row for each check, with its
    `verdict` (passed, failed or skipped) and a `detail` that explains a failure."""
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
