"""A sweep as the report's sections ask about it, and the parts that they are made of."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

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
_METRICS = {"mrr": "MRR", "auroc": "AUROC", "ap": "AP"}


class Text(NamedTuple):
    text: str
    style: str = ""  # or "lead", "note", "point" or "code"


class Group(NamedTuple):
    title: str
    parts: Sequence["Part"]
    folded: bool = False
    hidden: bool = False  # only written as files


Part = Table | Figure | Text | Group


def metric_name(metric: str) -> str:
    return _METRICS.get(metric, metric.capitalize())


def listed(names: Sequence[str], most: int = 6) -> str:
    shown = [*names[:most], *[f"{len(names) - most:,} more"] * (len(names) > most)]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def protocol_of(board: Leaderboard) -> str:
    rivals = "all nodes" if board.negatives == "all" else f"{board.negatives} negatives"
    return ", ".join([f"against {rivals}", *board.conditions])


class ReportData:
    def __init__(self, contents: Contents, tables: Tables, metric: str | None, pdf: bool) -> None:
        self.contents, self.tables, self.config = contents, tables, contents.manifest.config
        self.rules = PROTOCOLS[self.config["protocol"]]
        self.plotter = Plotter(contents.models, oracles(contents), pdf)
        self.boards: dict[
            str, list[Leaderboard]
        ] = {}  # by dataset; the one with the most models first
        for board in filter(lambda each: each.models, boards(contents, tables, metric)):
            self.boards.setdefault(board.dataset, []).append(board)
        for own in self.boards.values():
            own.sort(key=lambda each: (-len(each.models), each.metrics[0] != metric))
        self.trials: dict[str, list[Trial]] = defaultdict(list)  # by dataset, without the probes'
        for trial in contents.trials:
            if not trial.cell.case:
                self.trials[trial.cell.dataset.name].append(trial)
        self.heuristics = {
            trial.cell.model
            for trial in contents.trials
            if trial.record
            and trial.seed is None
            and trial.record.spec.model not in (ORACLE, "random")
        }
        self._names: Counter[str] = Counter()

    def file_name(self, *parts: str) -> str:
        """Safe on any system and in TeX, and unlike every earlier one."""
        name = "-".join(re.sub(r"[^a-z0-9]+", "-", part.lower())[:40].strip("-") for part in parts)
        self._names[name] += 1
        return name if self._names[name] == 1 else f"{name}.{self._names[name]}"

    def board_name(self, kind: str, board: Leaderboard) -> str:
        unusual = [
            each for each in (board.history, board.filter) if each not in ("online", "time-aware")
        ]
        return self.file_name(kind, board.dataset, board.negatives, *unusual)

    def strongest_heuristic(self, board: Leaderboard) -> str | None:
        return next((model for model in board.models if model in self.heuristics), None)

    def charted(self, board: Leaderboard) -> list[str]:
        """The leaders, the strongest heuristic and any oracle."""
        kept = {self.strongest_heuristic(board) or ""} & set(board.models)
        for model in board.competitors:
            kept |= {model} if len(kept) < _LINES else set()
        return [model for model in board.models if model in kept | board.references]

    def shift_marks(self, dataset: str) -> dict[str, float]:
        """When a generated graph's mechanism begins to change."""
        given = next(each for each in self.config["datasets"] if each["name"] == dataset)
        if given.get("regime", "persistent") == "persistent":
            return {}
        source: Source = TypeAdapter(Source).validate_python(given)
        assert isinstance(source, Shift)
        return {"break" if source.regime == "break" else "shift": source.shift_time}
