"""Which revisions of the code a cell depends on, and why its earlier trials are not reused."""

from collections.abc import Iterator

from tgsweep import revisions
from tgsweep.errors import InputError
from tgsweep.evaluation.protocol import Validation
from tgsweep.models.catalog import MODELS
from tgsweep.models.configs import TrainedConfig
from tgsweep.models.plugins.registry import entry_of
from tgsweep.protocols import ProtocolRules
from tgsweep.store.schema import Cell
from tgsweep.trial.spec import TrialSpec

_WITH_MEMORY = ("jodie", "dyrep", "tgn", "tpnet")


def revisions_of(model: str, validation: Validation, rules: ProtocolRules) -> revisions.Revisions:
    """The revisions of the parts that a trial's weights and validation value depend on."""
    entry, stateful = entry_of(model), model in _WITH_MEMORY
    if entry.code:
        stateful = sum("observe" in vars(each) for each in entry.load().__mro__) > 1  # `Model`'s
    drawn = validation.negatives.sampler not in ("all", "given") and rules.checks_negatives
    uses = {
        "evaluator": True,
        "trainer": issubclass(entry.config, TrainedConfig),
        "memory": stateful and validation.history == "online" and not rules.cuts_timestamps,
        "negatives": drawn,
    }
    return revisions.current([*_built_in(model), *(part for part, used in uses.items() if used)])


def as_it_was_trained(spec: TrialSpec) -> TrialSpec:
    """The spec with which today's code reads the trial's checkpoint, however old that is."""
    params = dict(spec.params)
    now = revisions.current(_built_in(spec.model))
    for change in reversed(revisions.changes_between(spec.revisions, now)):
        if change.earlier is None:
            since = f"since {change.version}, {change.reason}"
            raise InputError(f"this checkpoint is too old to use: {since}. Launch the sweep again")
        params |= change.earlier
    return TrialSpec.model_validate(spec.model_dump() | {"params": params})


def _built_in(model: str) -> list[str]:
    """The model's name or, for a user's, those of the built-in models that it inherits from."""
    if not (entry := entry_of(model)).code:
        return [model]
    places = {f"{each.__module__}:{each.__name__}" for each in entry.load().__mro__}
    return [name for name, each in MODELS.items() if f"tgsweep.models.{each.model}" in places]


def why_retrained(earlier: list[Cell], cells: list[Cell]) -> Iterator[str]:
    """Yields a message for each reason that the code gives, with the models that it affects."""
    before = {(cell.dataset.title, cell.model): cell for cell in earlier if cell.configurations}
    models: dict[str, list[str]] = {}  # by reason
    for cell in cells:
        if (old := before.get((cell.dataset.title, cell.model))) is None:
            continue
        reasons = [each.reason for each in revisions.changes_between(old.revisions, cell.revisions)]
        if old.validation not in (None, cell.validation):
            reasons.append("its validation has changed")
        if old.dataset.checksum != cell.dataset.checksum:
            reasons.append("its events, or the order of simultaneous ones, have changed")
        for reason in reasons:
            models.setdefault(reason, []).append(cell.model)
    for reason, labels in models.items():
        yield f"Training {', '.join(dict.fromkeys(labels))} again, since {reason}."
