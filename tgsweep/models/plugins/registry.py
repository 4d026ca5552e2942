"""Looks up a model by name, among the built-in ones and the users' own in this process."""

from tgsweep.models.catalog import MODELS, Entry
from tgsweep.models.plugins.data_files import require_unchanged
from tgsweep.models.plugins.importing import run
from tgsweep.models.plugins.source import ModelSource

_USER_MODELS: dict[str, Entry] = {}  # by the id of their source


def entry_of(model: str) -> Entry:
    return MODELS.get(model) or _USER_MODELS[model]


def register(code: ModelSource, loaded: Entry | None = None) -> str:
    """Imports a user's model, unless it is `loaded`, and returns its name for `entry_of`."""
    require_unchanged(code.data)
    if code.id not in _USER_MODELS or _USER_MODELS[code.id].code != code:
        from tgsweep.models.plugins.user_models import load_user_model  # which imports PyTorch

        entry = loaded or load_user_model(lambda: run(code), code.name)
        _USER_MODELS[code.id] = entry._replace(code=code)
    return code.id
