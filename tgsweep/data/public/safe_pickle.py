"""A pickle reader that accepts only plain containers and NumPy numbers.

Even NumPy's own constructors are not called, since a crafted dtype can make them treat bytes as
pointers. Stand-ins rebuild arrays from their raw bytes.
"""

import pickle
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tgsweep.errors import InputError


class _DType:
    def __init__(self, code: str, *_: object) -> None:
        if not re.fullmatch(r"[iuf][1248]", code):
            raise pickle.UnpicklingError(f"it holds data of type {code!r}")
        self.dtype = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


def _from_buffer(content: bytes, kind: _DType, *_: object) -> np.ndarray:
    return np.frombuffer(content, kind.dtype)


def _scalar(kind: _DType, content: bytes) -> int | float:
    return _from_buffer(content, kind).item()


class _Array:
    """A stand-in for an array, always flat. `np.asarray` unwraps it."""

    def __init__(self, *_: object) -> None:
        self.values = np.empty(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        *_, kind, _fortran, content = state
        self.values = _from_buffer(content, kind)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype, copy=copy)


_STAND_INS: dict[str, Callable[..., Any]] = {
    "dtype": _DType,
    "scalar": _scalar,
    "ndarray": _Array,
    "_reconstruct": _Array,
    "_frombuffer": _from_buffer,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in _STAND_INS:
            # A fresh wrapper, so that the pickle cannot set attributes on the stand-in itself.
            return lambda *arguments: _STAND_INS[name](*arguments)
        raise pickle.UnpicklingError(f"it would call {module}.{name}")


def load(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            return _Unpickler(file).load()
    except Exception as error:  # a damaged pickle raises almost anything
        raise InputError(f"{path.name} is not a pickle of plain numbers: {error}") from error
