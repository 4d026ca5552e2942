"""The kinds of dataset that a config can name."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Discriminator, Tag, ValidationInfo

from tgsweep.data.public.known import KNOWN
from tgsweep.data.public.tgb import edge_lists
from tgsweep.data.sources import Conversations, FileSource
from tgsweep.data.split_files import has_split_files
from tgsweep.data.synthetic.configs import Burst, Degree, Homophily, Periodicity, Recurrence, Shift
from tgsweep.errors import nearest, unknown
from tgsweep.settings import Settings

GENERATORS = "conversations null recurrence homophily periodicity degree burst".split()


def is_known(given: object, folder: Path) -> bool:
    """Whether a word names a known dataset. A local file or dataset of that name comes first."""
    if not (isinstance(given, str) and given.lower() in KNOWN):
        return False
    path = folder / given
    return not (path.is_file() or has_split_files(path) or edge_lists(path))


def _resolve_names(given: Any, info: ValidationInfo) -> Any:
    folder = info.context["folder"] if info.context else Path()
    if is_known(given, folder):
        return {"known": given}
    if not isinstance(given, dict) or given.keys() & {"known", "table"}:
        return given
    if "path" in given:
        if info.context and is_known(given["path"], folder):  # as `--set` expands a bare word
            return {**given, "known": given["path"], "path": given["path"].lower()}
        return given
    if "generator" in given:
        if (given["generator"] or "null") not in GENERATORS:
            raise ValueError(unknown("generator", given["generator"], GENERATORS))
    elif key := nearest("generator", map(str, given)):
        raise ValueError(unknown("key", key, ["generator", "path"]))
    elif str(given.get("name")).lower() in KNOWN:
        return {**given, "known": given["name"]}
    return given


def _kind(given: Any) -> str:
    keys = given if isinstance(given, dict) else vars(given) if isinstance(given, Settings) else {}
    generated = "generator" in keys and "path" not in keys
    return f"<{keys['generator'] or 'null'}>" if generated else "<file>"


Source = Annotated[
    Annotated[FileSource, Tag("<file>")]
    | Annotated[Conversations, Tag("<conversations>")]
    | Annotated[Shift, Tag("<null>")]
    | Annotated[Recurrence, Tag("<recurrence>")]
    | Annotated[Homophily, Tag("<homophily>")]
    | Annotated[Periodicity, Tag("<periodicity>")]
    | Annotated[Degree, Tag("<degree>")]
    | Annotated[Burst, Tag("<burst>")],
    Discriminator(_kind),
    BeforeValidator(_resolve_names),
]
