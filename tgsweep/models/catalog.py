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
    "jodie": Entry(configs.StreamConfig, "stream.recurrent:JODIE"),
    "dyrep": Entry(configs.AttentionConfig, "stream.recurrent:DyRep"),
    "tgn": Entry(configs.AttentionConfig, "stream.recurrent:TGN"),
    "tgat": Entry(configs.TGATConfig, "stream.tgat:TGAT"),
    "cawn": Entry(configs.CAWNConfig, "stream.cawn:CAWN"),
    "tcl": Entry(configs.TCLConfig, "stream.tcl:TCL"),
    "graphmixer": Entry(configs.GraphMixerConfig, "stream.graphmixer:GraphMixer"),
    "dygformer": Entry(configs.DyGFormerConfig, "stream.dygformer:DyGFormer"),
}
