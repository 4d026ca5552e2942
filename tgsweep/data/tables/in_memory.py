"""Tables that a Python program passes in place of a file."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

_RELATIONS = ("edge_type", "rel")  # as a TemporalData may name them


@dataclass(frozen=True, eq=False)
class InMemory:
    """A pandas table, an Arrow table or a TemporalData, converted to Arrow."""

    table: pa.Table
    kind: str  # the name of the original's type
    features: tuple[str, ...] = ()  # the columns that are features by default
    rel: str | None = None  # the column that is the relation by default

    @staticmethod
    def accepts(given: object) -> bool:
        return isinstance(given, InMemory) or _is_frame(given) or _is_arrow(given) or _is_pyg(given)

    @classmethod
    def of(cls, given: Any) -> Self:
        if isinstance(given, cls):
            return given
        kind = type(given).__name__
        if _is_frame(given):
            frame = given.reset_index(allow_duplicates=True) if any(given.index.names) else given
            columns = [_from_pandas(column) for _, column in frame.items()]
            return cls(pa.Table.from_arrays(columns, list(map(str, frame.columns))), kind)
        if _is_arrow(given):
            return cls(pa.table(given), kind)
        if not _is_pyg(given):
            raise ValueError(f"expected a pandas or Arrow table, or a TemporalData, not a {kind}")
        rel = next((name for name in _RELATIONS if getattr(given, name, None) is not None), None)
        found = {key: getattr(given, key, None) for key in ("src", "dst", "t", *_RELATIONS, "msg")}
        arrays = {name: each.numpy(force=True) for name, each in found.items() if each is not None}
        if (messages := arrays.pop("msg", np.empty(0))).size:
            width = messages.size // len(messages)
            arrays["msg"] = pa.FixedSizeListArray.from_arrays(messages.reshape(-1), width)
        return cls(pa.table(arrays), kind, ("msg",) * ("msg" in arrays), rel)

    @property
    def path(self) -> Path:
        """The name that stands for the table in messages and in the stored config."""
        return Path(f"<{self.kind}>")


def _is_frame(given: object) -> bool:
    return "pandas" in sys.modules and isinstance(given, sys.modules["pandas"].DataFrame)


def _is_arrow(given: object) -> bool:
    return hasattr(type(given), "__arrow_c_stream__") and hasattr(given, "schema")


def _is_pyg(given: object) -> bool:
    """Recognise a TemporalData by its attributes, as importing torch-geometric takes seconds."""
    return all(hasattr(getattr(given, name, None), "numpy") for name in ("src", "dst", "t"))


def _from_pandas(column: Any) -> pa.Array:
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # such as ids that mix numbers and names
        return pa.array(column.astype("string"))
