"""Folders with train, valid and test files, and the split that these files give."""

import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from tgsweep.data.public.tgb import edge_lists
from tgsweep.data.tables.column_roles import ColumnSpec, Place, are_placeholders, time_of_day
from tgsweep.data.tables.columns import Column
from tgsweep.data.tables.formats import SUFFIXES, open_file
from tgsweep.data.tables.reading import readable
from tgsweep.errors import InputError

_TRAIN, _VALID, _TEST = ("train",), ("valid", "val", "validation", "dev"), ("test",)
_TRAINING_SHARE = 70 / 85  # of a train file that validation is cut from, as in the default split


def files_named(folder: Path, stems: tuple[str, ...]) -> list[Path]:
    """The folder's tables that have one of these stems, in any letter case. Text comes first."""
    for suffixes in (("", ".txt", ".tsv", ".csv"), (".dat", ".inter", *SUFFIXES)):
        name = rf"(?i)({'|'.join(stems)})({'|'.join(map(re.escape, suffixes))})(\.gz)?"
        files = [file for file in folder.glob("*") if re.fullmatch(name, file.name)]
        if files := sorted(filter(Path.is_file, files)):
            return files
    return []


def only_file(folder: Path, stems: tuple[str, ...]) -> Path | None:
    files = files_named(folder, stems)
    if len(files) > 1:
        raise InputError(f"there are both {files[0].name} and {files[1].name}; keep one")
    return files[0] if files else None


def has_split_files(path: Path) -> bool:
    """Whether the path is a folder with a train file. A TGB folder that has one does not count."""
    return bool(files_named(path, _TRAIN)) and not edge_lists(path)


def is_knowledge_graph(path: Path, columns: dict[str, Place | None]) -> bool:
    """Whether the path is a folder of split files with relations, going by its first rows."""
    if not has_split_files(path):
        return False
    if columns["rel"] is not None:
        return True
    spec = ColumnSpec(columns, facts=True)
    with suppress(InputError), readable():  # the reader will explain
        table = open_file(files_named(path, _TRAIN)[0], spec)
        layout = table.layout
        if layout.names and not are_placeholders(layout.names):
            found, in_stream = (
                each.candidates(layout.names) for each in (spec, ColumnSpec(columns))
            )
            return bool(found["rel"] or (found["dst"] and not in_stream["dst"]))
        filled = [place for place in range(layout.width) if table.head(place)]
        parts = sum(len(time_of_day(layout, table.head, place)) for place in filled)
        wide = max(filled, default=0) + 1 - parts > 3
        return wide and 1 not in columns.values() and not layout.weighted
    return True


def split_files(folder: Path) -> list[Path]:
    """The train file, the valid file if there is one, and the test file."""
    files = [only_file(folder, stems) for stems in (_TRAIN, _VALID, _TEST)]
    if files[-1] is None:
        raise InputError(
            "there is a train file, but no test.txt; to split it, give the file itself"
        )
    return [file for file in files if file]


def given_split(column: Column, time: np.ndarray, facts: bool) -> tuple[tuple[int, int], list[str]]:
    """The times at which validation and test start, and cautions where the files do not say it."""
    starts, cautions = [], []
    for name, stop in column.files[:-1]:
        last, first = time[:stop].max(), time[stop:].min()
        if first < last or (first == last and facts):
            order = ", and facts in the order subject, relation, object, time (or set `columns`)"
            raise column.error(
                stop + int(time[stop:].argmin()),
                f"is not after all times in {name}. Forecasting needs a split by time"
                f"{order * facts}. To split all the rows anew, set `split: events`",
            )
        if moved := int((time[:stop] == first).sum()):
            cautions.append(
                f"A timestamp is never divided, so the last {moved:,} events of {name} are in the "
                "next split"
            )
        starts.append(int(first))
    if len(starts) == 1:
        train = np.sort(time[time < starts[0]])
        later = train[train > train[int(_TRAINING_SHARE * (len(train) - 1))]] if len(train) else []
        starts.insert(0, int(later[0] if len(later) else train.max(initial=time.min())))
        cut = int((train >= starts[0]).sum())
        cautions.append(f"There is no valid file, so the last {cut:,} training rows are validation")
    return (starts[0], starts[1]), cautions
