"""The probes that a config can name, and the types that carry their tasks and results."""

from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field, SerializeAsAny

from tgsweep.data.sampling_config import Negatives
from tgsweep.errors import unknown
from tgsweep.evaluation.protocol import Validation
from tgsweep.probes.attachment import PreferentialAttachment
from tgsweep.probes.base import Probe
from tgsweep.probes.density import Density
from tgsweep.probes.direction import Direction
from tgsweep.probes.granularity import Granularity
from tgsweep.probes.homophily import Homophily
from tgsweep.probes.measurement import Measurement
from tgsweep.probes.recency import Recency
from tgsweep.probes.repetition import Periodicity, Persistence
from tgsweep.settings import Settings

PROBES: dict[str, type[Probe]] = {
    "granularity": Granularity,
    "direction": Direction,
    "density": Density,
    "persistence": Persistence,
    "periodicity": Periodicity,
    "recency": Recency,
    "homophily": Homophily,
    "preferential_attachment": PreferentialAttachment,
}
# As in the paper, a negative is any pair without an edge.
NEGATIVES = Negatives(replace="both")
TRAINING = {"replace": "both"}
VALIDATION = Validation(negatives=NEGATIVES)


def _by_name(given: Any) -> Any:
    name = given.get("name") if isinstance(given, dict) else given
    if isinstance(given, Probe):
        return given
    if not isinstance(name, str) or name not in PROBES:
        raise ValueError(unknown("probe", name, PROBES))
    return PROBES[name].model_validate(given)


ProbeEntry = Annotated[SerializeAsAny[Probe], BeforeValidator(_by_name)]


class ProbeTask(Settings):
    """The probe to run on a trained model. It replaces the evaluation setting in a probe's cell."""

    probe: str
    revision: int = Field(0, exclude_if=lambda revision: not revision)  # of the code that tests

    @property
    def key(self) -> str:
        return f"probe-{self.probe}" + f"-{self.revision}" * bool(self.revision)

    @property
    def negatives(self) -> Negatives | None:
        """The negatives of the test split, if the probe evaluates on that split."""
        return NEGATIVES if PROBES[self.probe] is Granularity else None


@dataclass(frozen=True)
class Measurements:
    """A probe's measurements as columns, which are stored in the same way as predictions."""

    measure: np.ndarray
    value: np.ndarray
    pairs: np.ndarray
    group: np.ndarray
    phase: np.ndarray

    @classmethod
    def of(cls, measurements: list[Measurement]) -> Self:
        kinds = enumerate((str, float, int, str, int))
        return cls(*(np.array([row[place] for row in measurements], kind) for place, kind in kinds))

    def listed(self) -> list[Measurement]:
        return list(map(Measurement, *(column.tolist() for column in vars(self).values())))
