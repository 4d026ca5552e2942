"""The models that a config can name."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple

from tgsweep.models import configs

if TYPE_CHECKING:
    from tgsweep.models.base import Model


class Entry(NamedTuple):
    config: type[configs.ModelConfig]
    location: str
    counts: bool = False  # has a `tally`, so that all nodes cost little more than one

    def load(self) -> type["Model"]:
        return resolve_name(f"tgsweep.models.{self.location}")


MODELS = {
    "random": Entry(configs.ModelConfig, "heuristics:Random", counts=True),
    "edgebank": Entry(configs.EdgeBankConfig, "heuristics:EdgeBank", counts=True),
    "static": Entry(configs.StaticConfig, "static:Static"),
    "tgn": Entry(configs.TGNConfig, "stream.tgn:TGN"),
    "graphmixer": Entry(configs.GraphMixerConfig, "stream.graphmixer:GraphMixer"),
}
