"""The data that the report's sections share, and the parts that sections are made of."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd
from pydantic import TypeAdapter

from tgsweep.data.catalog import Source
from tgsweep.data.synthetic.configs import Shift
from tgsweep.models.catalog import ORACLE
from tgsweep.protocols import PROTOCOLS
from tgsweep.reduce.leaderboards import Leaderboard, boards
from tgsweep.reduce.oracle import oracles
from tgsweep.reduce.tables import Tables
from tgsweep.reporting.figures import Figure, Plotter
from tgsweep.reporting.typeset import Table
from tgsweep.store.contents import Contents, Trial

CHARTED_DATASETS = 12
_LINES = 7  # models in one chart: as many as there are colours


class Text(NamedTuple):
    """A paragraph of the report."""

    text: str
    style: str = ""  # or "lead", "note", "point" or "code"


class Group(NamedTuple):
    """A titled section of the report."""

    title: str
    parts: Sequence["Part"]
    folded: bool = False
    hidden: bool = False  # only written as files


Part = Table | Figure | Text | Group


def matching(table: pd.DataFrame, **values: object) -> pd.DataFrame:
    """The rows that have the given value in each named column."""
    return table[table[list(values)].eq(list(values.values())).all(axis=1)]


class ReportData:
    """A sweep's tables, leaderboards and trials, arranged for the report."""

    def __init__(self, contents: Contents, tables: Tables, metric: str | None, pdf: bool) -> None:
        self.contents, self.tables, self.config = contents, tables, contents.manifest.config
        self.rules = PROTOCOLS[self.config["protocol"]]
        self.plotter = Plotter(contents.models, oracles(contents), pdf)
        self.boards: dict[str, list[Leaderboard]] = {}  # by dataset, with the main board first
        for board in filter(lambda each: each.models, boards(contents, tables, metric)):
            self.boards.setdefault(board.dataset, []).append(board)
        for own in self.boards.values():
            own.sort(key=lambda each: each.metrics[0] != metric)
        self.trials: dict[str, list[Trial]] = defaultdict(list)  # by dataset, without the probes'
        self.heuristics: set[str] = set()
        for trial in contents.trials:
            if not trial.cell.case:
                self.trials[trial.cell.dataset.name].append(trial)
            record = trial.record
            if record and trial.seed is None and record.spec.model not in (ORACLE, "random"):
                self.heuristics.add(trial.cell.model)
        self._names: Counter[str] = Counter()

    def file_name(self, *parts: str) -> str:
        """Returns a file name that is safe on any system and in TeX, and new on every call."""
        name = "-".join(re.sub(r"[^a-z0-9]+", "-", part.lower())[:40].strip("-") for part in parts)
        self._names[name] += 1
        return name if self._names[name] == 1 else f"{name}.{self._names[name]}"

    def board_name(self, kind: str, board: Leaderboard) -> str:
        usual = ("online", "time-aware")
        unusual = [each for each in (board.history, board.filter) if each not in usual]
        return self.file_name(kind, board.dataset, board.negatives, *unusual)

    def strongest_heuristic(self, board: Leaderboard) -> str | None:
        return next((model for model in board.models if model in self.heuristics), None)

    def charted(self, board: Leaderboard) -> list[str]:
        """The models that line charts show: the leaders, the strongest heuristic and any oracle."""
        kept = {self.strongest_heuristic(board) or ""} & set(board.models)
        for model in board.competitors:
            kept |= {model} if len(kept) < _LINES else set()
        return [model for model in board.models if model in kept | board.references]

    def shift_marks(self, dataset: str) -> dict[str, float]:
        """The time at which a generated graph's mechanism begins to change, by its chart label."""
        given = self.contents.manifest.source(dataset)
        if given.get("regime", "persistent") == "persistent":
            return {}
        source: Source = TypeAdapter(Source).validate_python(given)
        assert isinstance(source, Shift)
        return {"break" if source.regime == "break" else "shift": source.shift_time}
