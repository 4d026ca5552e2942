"""The names that users' programs, and the models stored in sweep folders, rely on."""

import inspect
import re
from pkgutil import resolve_name

import pytest

import tgsweep

SIGNATURES = {
    "available": "what",
    "check": "model params on_finding",
    "estimate": "config data overrides epochs on_timing",
    "inspect": "data options",
    "launch": "config out data overrides address mlflow listener",
    "plan": "config data overrides",
    "predict": "path sources k model dataset seed relation after time time_format only_new",
    "report": "path ties metric pdf",
    "resume": "path address mlflow listener",
    "status": "path",
}
CLASSES = """ClusterError GraphInfo History InputError Model ModelConfig OwnLossConfig
    PairwiseConfig Queries Range Revealed Sweep Tally""".split()
IMPORTED_BY_MODELS = """graph.events:GraphInfo graph.history:History graph.queries:Tally
    models.base:Model models.heuristics:EdgeBank models.layers.basic:TimeEncoder
    models.signalrank.model:SignalRank models.stream.recurrent:JODIE models.stream.recurrent:TGN
    models.tkg.regcn:REGCN""".split()


def test_every_public_name_exists_and_has_a_docstring():
    assert sorted(tgsweep.__all__) == sorted([*SIGNATURES, *CLASSES])
    assert [name for name in tgsweep.__all__ if not getattr(tgsweep, name).__doc__] == []


@pytest.mark.parametrize("name", SIGNATURES)
def test_a_public_function_keeps_its_arguments_and_documents_each(name):
    function = getattr(tgsweep, name)
    arguments = list(inspect.signature(function).parameters)

    assert arguments == SIGNATURES[name].split()
    documented = " ".join(re.findall(r"^ +([\w*, ]+):", inspect.getdoc(function), re.MULTILINE))
    assert set(arguments) <= set(re.findall(r"\w+", documented))


@pytest.mark.parametrize("place", IMPORTED_BY_MODELS)
def test_what_a_stored_model_may_import_stays_where_it_is(place):
    assert inspect.isclass(resolve_name(f"tgsweep.{place}"))
