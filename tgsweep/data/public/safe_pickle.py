"""A pickle reader that accepts only plain containers and NumPy numbers.

Even NumPy's own constructors are not called, since a crafted dtype can make them treat bytes as
pointers. Stand-ins rebuild arrays from their raw bytes.
"""

import gc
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

    __slots__ = ("content", "kind")  # a file holds millions

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        *_, self.kind, _fortran, self.content = state

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(_from_buffer(self.content, self.kind), dtype, copy=copy)


_STAND_INS: dict[str, Callable[..., Any]] = {
    "dtype": _DType,
    "scalar": _scalar,
    "ndarray": lambda *_: _Array(),
    "_reconstruct": lambda *_: _Array(),
    "_frombuffer": _from_buffer,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in _STAND_INS:
            # A fresh wrapper, so that the pickle cannot set attributes on the stand-in itself.
            return lambda *arguments: _STAND_INS[name](*arguments)
        raise pickle.UnpicklingError(f"it would call {module}.{name}")


def load(path: Path) -> Any:
    gc.disable()  # it would walk the growing table again and again
    try:
        with path.open("rb") as file:
            return _Unpickler(file).load()
    except Exception as error:  # a damaged pickle raises almost anything
        raise InputError(f"{path.name} is not a pickle of plain numbers: {error}") from error
    finally:
        gc.enable()
