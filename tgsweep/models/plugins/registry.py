"""Looks up a model by name, among the built-in ones and the users' own in this process."""

from tgsweep.models.catalog import MODELS, Entry
from tgsweep.models.plugins.source import ModelSource

_USER_MODELS: dict[str, Entry] = {}  # by the id of their source


def entry_of(model: str) -> Entry:
    return MODELS.get(model) or _USER_MODELS[model]


def register(code: ModelSource) -> str:
    """Imports a user's model, once, and returns its name for `entry_of`."""
    if code.id not in _USER_MODELS:
        from tgsweep.models.plugins.user_models import load_user_model  # which imports PyTorch

        _USER_MODELS[code.id] = load_user_model(code)
    return code.id
