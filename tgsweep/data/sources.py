"""Settings that describe a dataset in a config. The `loading` module acts on them."""

from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    PositiveFloat,
    StrictInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from tgsweep.data.public.known import KNOWN
from tgsweep.data.public.tgb import TGB_NAMES, edge_lists
from tgsweep.data.split_files import is_knowledge_graph
from tgsweep.data.tables.in_memory import InMemory
from tgsweep.data.tables.reading import matching
from tgsweep.errors import nearest, unknown
from tgsweep.settings import AnyNumber, Name, Seeds, Settings

MAX_GENERATED = 100_000_000


def _existing(path: Path, info: ValidationInfo) -> Path:
    """Resolve a path against the config's folder. A stored config has no context, and no check."""
    if not info.context:
        return path
    resolved: Path = (info.context["folder"] / path.expanduser()).absolute()
    if not matching(resolved):
        nearby = {other.name: str(other) for other in resolved.parent.glob("*")}
        guess = nearest(resolved.name, [*nearby, *KNOWN])
        hint = f"; did you mean {nearby.get(guess, guess)!r}?" if guess else ""
        raise ValueError(f"no such file: {resolved}{hint}")
    return resolved


def _file_or_table(given: Any, info: ValidationInfo) -> Path | InMemory:
    return _existing(Path(given), info) if isinstance(given, str | Path) else InMemory.of(given)


def _known_name(name: str) -> str:
    if name.lower() not in KNOWN:
        raise ValueError(unknown("dataset", name, KNOWN))
    return name.lower()


ExistingPath = Annotated[Path, AfterValidator(_existing)]
FileOrTable = Annotated[
    Path | InMemory,
    PlainValidator(_file_or_table),
    PlainSerializer(lambda given: str(given.path if isinstance(given, InMemory) else given)),
]
Column = Annotated[StrictInt, Field(ge=0)] | str  # a position from 0, or a header name
Moment = Annotated[  # written as in a data file
    str, BeforeValidator(lambda given: given.isoformat() if isinstance(given, date) else given)
]


class Columns(Settings):
    """The columns of a table that hold each part of an event. None looks for a usual name."""

    src: Column | None = None
    dst: Column | None = None
    time: Column | None = None
    rel: Column | None = None  # read only where it is named


class SplitRule(Settings):
    """A split by shares of the events or time steps, or by the times where val and test start."""

    by: Literal["events", "steps", "time", "given"] = "events"
    shares: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (0.7, 0.15, 0.15)
    step: PositiveFloat | None = None  # a step's width; by default each timestamp is one
    val: Moment | None = None
    test: Moment | None = None

    @classmethod
    def expand(cls, given: Any) -> Any:
        return {"by": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        used = {"events": ["shares"], "steps": ["shares", "step"], "time": ["val", "test"]}
        self.reject_unused(["by", *used.get(self.by, [])], f"a split by {self.by}")
        if self.by == "time" and None in (self.val, self.test):
            raise ValueError("a split by time needs both val and test")
        if abs(sum(self.shares) - 1) > 1e-9:
            raise ValueError("the three shares must add up to 1")
        return self


class DatasetConfig(Settings):
    """The settings that all datasets have, whether read or generated."""

    name: Name
    split: SplitRule | None = None  # by default the source's own, or else by events
    discretise: PositiveFloat | None = None  # the width of a time step
    flatten: bool = False
    deduplicate: bool = False
    probe_step: PositiveFloat | None = None  # the width of the probes' time steps

    @property
    def transformed(self) -> bool:
        return self.discretise is not None or self.flatten or self.deduplicate

    @property
    def data_seeds(self) -> tuple[int | None, ...]:
        """The `seeds` of a generator. A dataset that is read has the one seed None."""
        return getattr(self, "seeds", (None,))

    @property
    def generated_events(self) -> int:
        """The number of events that are generated for each data seed."""
        return 0

    @property
    def asked_both_ways(self) -> bool:
        """Whether inverse facts are queries too. The default is then to rank against all nodes."""
        return False


class FileSource(DatasetConfig):
    """A dataset that is read from a `path`, a `known` dataset's files or a `table` in memory."""

    known: Annotated[str, AfterValidator(_known_name)] | None = None
    table: Annotated[InMemory, PlainValidator(InMemory.of)] | None = Field(None, exclude=True)
    path: Path  # only a name, for a known dataset or a table
    columns: Columns = Columns()
    time_format: str | None = None  # as for strptime, or "unix"
    first_year: Annotated[int, Field(ge=1700, le=2100)] | None = None  # for years of two digits
    skip_incomplete: bool = False  # leaves out rows that lack an id or a time
    bipartite: bool | None = None  # by default these three are what the format says
    undirected: bool | None = None
    features: AnyNumber[Column] | None = None
    node_features: AnyNumber[FileOrTable] = ()
    negatives: ExistingPath | None = None  # a table of given negatives
    inverse: bool | None = Field(None, validate_default=True)  # adds each fact in reverse

    @field_validator("path")
    @classmethod
    def _on_disk(cls, path: Path, info: ValidationInfo) -> Path:
        return path if info.data.get("known") or info.data.get("table") else _existing(path, info)

    @field_validator("inverse")
    @classmethod
    def _usual_for_a_folder(cls, given: bool | None, info: ValidationInfo) -> bool:
        if given is not None:
            return given
        path = None if info.data.get("known") else info.data.get("path")
        columns = info.data.get("columns", Columns())
        return path is not None and is_knowledge_graph(path, columns.model_dump())

    @property
    def holds_facts(self) -> bool:
        """Whether the path is a knowledge graph's folder."""
        return is_knowledge_graph(self.path, self.columns.model_dump())

    @property
    def asked_both_ways(self) -> bool:
        return bool(self.inverse)

    @classmethod
    def expand(cls, given: Any) -> Any:
        given = {"path": given} if isinstance(given, str | Path) else given
        given = {"table": given} if InMemory.accepts(given) else given
        if isinstance(given, dict) and given.get("table") is not None:
            if "path" in given or "known" in given:
                raise ValueError("give one of `path`, `known` and `table`")
            table = InMemory.of(given["table"])
            if table.rel and isinstance(columns := given.get("columns", {}), dict):
                given = {**given, "columns": {"rel": table.rel, **columns}}
            return {"name": "table", **given, "table": table, "path": table.path}
        if isinstance(given, dict) and (name := given.get("known")) is not None:
            name = _known_name(str(name))
            if str(given.get("path", name)) != name:
                raise ValueError("give one of `path`, `known` and `table`")
            return {"name": name, **KNOWN[name].options, **given, "path": name}
        if isinstance(given, dict) and isinstance(given.get("path"), str | Path):
            return {"name": Path(Path(given["path"]).name.removesuffix(".gz")).stem, **given}
        return given

    @model_validator(mode="after")
    def _options_apply(self) -> Self:
        if self.negatives and (self.discretise is not None or self.flatten):
            raise ValueError("given negatives have times, so these cannot be coarsened")
        if self.bipartite and (self.inverse or self.holds_facts):
            raise ValueError(
                "in a knowledge graph, or with inverses, any node may be a destination. "
                "If the files hold users and items, give their `columns`"
            )
        if self.undirected and (self.bipartite or self.inverse):
            raise ValueError("an undirected graph has no two sides, and no inverse relations")
        if self.known in TGB_NAMES or (not self.known and edge_lists(self.path)):
            used = {*DatasetConfig.model_fields, "known", "path", "negatives", "node_features"}
            off = [key for key in ("bipartite", "inverse") if not getattr(self, key)]
            self.reject_unused([*used, *off], "a TGB folder")
        return self


class Conversations(DatasetConfig):
    """Settings of the generator in `synthetic.conversations`. Times are in seconds."""

    generator: Literal["conversations"]
    seeds: Seeds = (0,)
    nodes: int = Field(200, ge=10, le=MAX_GENERATED)
    events: int = Field(4000, ge=100, le=MAX_GENERATED)
    duration: int = Field(30 * 86_400, ge=100, le=2**40)
    active_share: float = Field(0.3, gt=0, le=1)  # of the nodes, at any one time
    loyalty: float = Field(0.7, ge=0, le=1)  # the chance that a conversation is with a friend
    length: float = Field(3.0, ge=1, le=1000)  # mean messages in a conversation
    pause: float = Field(600.0, gt=0, le=2**30)  # mean gap between them

    @classmethod
    def expand(cls, given: Any) -> Any:
        return {"name": "conversations", **given} if isinstance(given, dict) else given

    @property
    def generated_events(self) -> int:
        return max(self.events, self.nodes)
