"""Finding the files of a sweep folder that are damaged or missing."""

from collections.abc import Iterator

from tgsweep.errors import DamagedFileError
from tgsweep.store import checksums
from tgsweep.store.contents import Contents
from tgsweep.store.folder import SweepFolder, checkpoint_name, predictions_name

_STORED = (
    *("cells/*.json", "trials/*.json", "models/*.json"),
    *("checkpoints/*.pt", "predictions/*/*.parquet", "data/*/*"),
)
_SMALL = 256 * 1024  # bytes, which take about as long to read as the file takes to open
_ZIP_END = b"PK\x05\x06"


def damaged_files(folder: SweepFolder, thorough: bool = False) -> Iterator[str]:
    """Yields the names of the stored files that are not as they were written.

    A large file is judged by its end, and so is one without a checksum. With `thorough`, all that
    is left of those is the checkpoints of untested trials, which are checked when they are read.
    """
    tested = set(folder.names("predictions/*"))
    for name in (name for pattern in _STORED for name in folder.names(pattern)):
        kind, _, rest = name.partition("/")
        needed = kind != "checkpoints" or f"predictions/{rest.removesuffix('.pt')}" in tested
        if not _is_intact(folder, name, thorough and needed):
            yield name


def missing_files(contents: Contents) -> Iterator[str]:
    """Yields the names of the files that the manifest, a cell or a record counts on, in vain."""
    folder, models = contents.folder, contents.manifest.config["models"]
    stored = {name for pattern in _STORED for name in folder.names(pattern)}
    expected = [f"models/{model['code']}.json" for model in models if model.get("code")]
    for checksum in {cell.dataset.checksum for cell in contents.cells}:
        expected += folder.dataset_files(checksum)
    for trial in contents.trials:
        if (record := trial.record) and record.reaches(None):
            protocols = filter(record.is_evaluated, trial.cell.protocols if trial.selected else ())
            expected.append(checkpoint_name(trial.id))
            expected += (predictions_name(trial.id, protocol) for protocol in protocols)
    yield from contents.missing_records
    yield from (name for name in dict.fromkeys(expected) if name not in stored)


def _is_intact(folder: SweepFolder, name: str, thorough: bool) -> bool:
    try:
        with open(f"{folder.path}/{name}", "rb", buffering=0) as file:
            size = file.seek(0, 2)
            file.seek(0 if (whole := thorough or size <= _SMALL) else size - 64)
            content = file.readall()
    except OSError:  # replaced meanwhile, or unreadable, which reading it reports
        return True
    if whole and (verdict := checksums.matches(content)) is not None:
        return verdict
    if not thorough:
        return content.rstrip().endswith((b"}", b"PAR1")) or _ZIP_END in content[-64:]
    try:
        folder.parse(name)
    except DamagedFileError:
        return False
    return True
