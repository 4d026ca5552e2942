"""The models that a config can name."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple

from tgsweep.models import configs
from tgsweep.models.signalrank.config import SignalRankConfig
from tgsweep.models.stream.tpnet_config import TPNetConfig
from tgsweep.models.tkg import configs as tkg

if TYPE_CHECKING:
    from tgsweep.models.base import Model
    from tgsweep.models.plugins.source import ModelSource


class Entry(NamedTuple):
    """A model's class and config class, as the catalogue lists them."""

    config: type[configs.ModelConfig]
    model: "str | type[Model]"  # a built-in one is `module:Class`, to list it without PyTorch
    counts: bool = False  # has a `tally`, so that all nodes cost little more than one
    code: "ModelSource | None" = None  # the source of a user's model

    def load(self) -> type["Model"]:
        if isinstance(self.model, str):
            return resolve_name(f"tgsweep.models.{self.model}")
        return self.model


ORACLE = "oracle"  # the one model that is given the generator
MODELS = {
    "random": Entry(configs.ModelConfig, "heuristics:Random", counts=True),
    ORACLE: Entry(configs.ModelConfig, "tkg.oracle:Oracle"),
    "edgebank": Entry(configs.EdgeBankConfig, "heuristics:EdgeBank", counts=True),
    "edgebank-rx": Entry(configs.EdgeBankRXConfig, "heuristics:EdgeBankRX", counts=True),
    "recency": Entry(configs.RecencyConfig, "heuristics:Recency", counts=True),
    "poptrack": Entry(configs.PopTrackConfig, "heuristics:PopTrack", counts=True),
    "static": Entry(configs.StaticConfig, "static:Static"),
    "jodie": Entry(configs.StreamConfig, "stream.recurrent:JODIE"),
    "dyrep": Entry(configs.AttentionConfig, "stream.recurrent:DyRep"),
    "tgn": Entry(configs.AttentionConfig, "stream.recurrent:TGN"),
    "tgat": Entry(configs.TGATConfig, "stream.tgat:TGAT"),
    "cawn": Entry(configs.CAWNConfig, "stream.cawn:CAWN"),
    "tcl": Entry(configs.TCLConfig, "stream.tcl:TCL"),
    "graphmixer": Entry(configs.GraphMixerConfig, "stream.graphmixer:GraphMixer"),
    "dygformer": Entry(configs.DyGFormerConfig, "stream.dygformer:DyGFormer"),
    "tpnet": Entry(TPNetConfig, "stream.tpnet:TPNet"),
    "recurrency": Entry(tkg.RecurrencyConfig, "tkg.recurrency:Recurrency", counts=True),
    "tlogic": Entry(tkg.TLogicConfig, "tkg.tlogic.model:TLogic"),
    "regcn": Entry(tkg.REGCNConfig, "tkg.regcn:REGCN"),
    "timetraveler": Entry(tkg.TimeTravelerConfig, "tkg.timetraveler:TimeTraveler"),
    "dimnet": Entry(tkg.DiMNetConfig, "tkg.dimnet:DiMNet"),
    "cogntke": Entry(tkg.CognTKEConfig, "tkg.cogntke:CognTKE"),
    "signalrank": Entry(SignalRankConfig, "signalrank.model:SignalRank"),
}
