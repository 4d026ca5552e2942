"""Every change to the built-in code that moves a result, so that no stale result is reused.

A part's revision is the length of its list. A trial's id covers the revisions of the parts that it
uses, so a `launch` retrains only what has changed. To change a result, append to the part's list.
"""

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import NamedTuple

from tgsweep.settings import Scalar

Revisions = dict[str, int]  # by part; one that has never changed is left out


class Change(NamedTuple):
    """One change to a part, and the release that made it."""

    version: str
    reason: str
    # Parameters with which today's model reads an earlier checkpoint; None if it cannot.
    earlier: Mapping[str, Scalar] | None = MappingProxyType({})


# The parts that are not a model.
GENERAL: dict[str, list[Change]] = {
    "trainer": [],  # of every model with weights
    "evaluator": [],  # of every model
    "memory": [Change("0.3.0", "a memory is evaluated on every earlier timestamp")],
    "negatives": [Change("0.3.0", "negatives are drawn without regard to the unit of time")],
    "tests": [Change("0.3.0", "tests mark the pairs that have never been seen")],
    "search": [Change("0.3.0", "TPE and halving choose other configurations")],
}
# By the name in the catalogue. A user's subclass has its parent's changes too.
MODELS: dict[str, list[Change]] = {
    "edgebank": [Change("0.3.0", "edgebank ignores relations", {"relations": True})],
    "recency": [Change("0.3.0", "recency chooses its direction", {"direction": "outgoing"})],
    "poptrack": [
        Change("0.3.0", "poptrack decays once a batch", {"decay_every": 1}),
        Change("0.3.0", "poptrack rounds its scores otherwise"),
    ],
    "recurrency": [Change("0.3.0", "recurrency tests the settings that it selected")],
    "cawn": [Change("0.3.0", "cawn trains in smaller blocks on a CPU")],
    "tpnet": [Change("0.3.0", "tpnet computes its authors' function", earlier=None)],
}
CHANGES = GENERAL | MODELS


def current(parts: Iterable[str] = CHANGES) -> Revisions:
    return {part: len(CHANGES[part]) for part in parts if CHANGES.get(part)}


def changes_between(old: Mapping[str, int], new: Mapping[str, int]) -> list[Change]:
    return [each for part, last in new.items() for each in CHANGES[part][old.get(part, 0) : last]]
