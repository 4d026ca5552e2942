"""A user's model as source text and data files, which a sweep folder keeps and a job carries."""

from functools import cached_property
from importlib.metadata import EntryPoint, entry_points

from tgsweep.models.plugins.data_files import DataFile
from tgsweep.models.plugins.syntax import fingerprint
from tgsweep.settings import Settings, digest


class ModelSource(Settings):
    """The files of a user's model, and the module and name of its class."""

    module: str
    name: str
    files: dict[str, str]  # text by path from an import root: the module and what it imports
    installed: bool = False  # if so, it is imported as usual and must match these files
    origins: dict[str, str] | None = None  # each file's absolute path; None before format 3
    libraries: tuple[str, ...] = ()  # the other packages that it imports
    data: tuple[DataFile, ...] = ()

    @cached_property
    def id(self) -> str:
        """The model's name in a trial. It holds no path, so moving the files retrains nothing."""
        if self.origins is None:
            return f"{self.name}@{digest([self.module, self.name, self.files])}"
        data = sorted((file.name, file.checksum) for file in self.data)
        return f"{self.name}@{digest([self.module, self.name, fingerprints(self.files), data])}"


def fingerprints(files: dict[str, str]) -> dict[str, str]:
    return {name: fingerprint(text) for name, text in files.items()}


def installed_models() -> dict[str, EntryPoint]:
    return {point.name: point for point in entry_points(group="tgsweep.models")}
