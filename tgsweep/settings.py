"""The base class of all settings, shared field types, and messages for rejected values."""

import hashlib
import json
import re
from collections.abc import Collection
from typing import Annotated, Any, TypeVar

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, ValidationError

from tgsweep.errors import unknown

Item = TypeVar("Item")
Scalar = bool | int | float | str | None


class Settings(pydantic.BaseModel):
    """A frozen group of options. Unknown keys are rejected, so that no typo is ignored."""

    model_config = pydantic.ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @pydantic.model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        given = cls.expand(given)
        if isinstance(given, dict):
            for key in given:
                if key not in cls.model_fields:
                    raise ValueError(unknown("key", key, cls.model_fields))
        return given

    @classmethod
    def expand(cls, given: Any) -> Any:
        """Turns a shorthand, such as a bare name, into the mapping that it stands for."""
        return given

    def reject_unused(self, used: Collection[str], by: str) -> None:
        """Raises ValueError if an option outside `used` is set, as it would have no effect."""
        for key, field in type(self).model_fields.items():
            if key not in used and getattr(self, key) != field.default:
                raise ValueError(f"{key} has no effect on {by}")


def _listed(given: Any) -> Any:
    return given if isinstance(given, list | tuple) else [given]


def _without_repeats[Entry](items: tuple[Entry, ...]) -> tuple[Entry, ...]:
    for position, item in enumerate(items):
        if item in items[:position]:
            raise ValueError(f"entry {position + 1} repeats an earlier one")
    return items


def _counted(given: Any) -> Any:
    if type(given) is not int:
        return given
    if not 1 <= given <= MAX_SEEDS:
        raise ValueError(f"give a count from 1 to {MAX_SEEDS:,}, or a list of seeds")
    return list(range(given))


MAX_SEEDS = 1000
Name = Annotated[str, Field(min_length=1, max_length=200)]
Seed = Annotated[int, Field(ge=0, lt=2**32, strict=True)]
AnyNumber = Annotated[
    tuple[Item, ...],
    Field(max_length=MAX_SEEDS),
    BeforeValidator(_listed),
    AfterValidator(_without_repeats),
]
OneOrMore = Annotated[AnyNumber[Item], Field(min_length=1)]
Seeds = Annotated[OneOrMore[Seed], BeforeValidator(_counted)]  # 3 stands for [0, 1, 2]


def explain(error: ValidationError) -> str:
    """Describes the first validation error, as `models[1].params: what is wrong`."""
    problem = error.errors()[0]
    given, message = problem["input"], problem["msg"]
    if problem["type"] == "value_error":
        message = str(problem["ctx"]["error"])
    elif problem["type"] == "missing":
        message = "this key is required"
    elif problem["type"] in {"model_type", "dict_type"}:
        message = "expected keys with values, as in {key: value}"
    elif problem["type"] == "too_short":
        message = "give at least one"
    elif problem["type"] == "literal_error" and isinstance(given, Scalar):
        message = unknown("value", given, re.findall(r"'(.*?)'", problem["ctx"]["expected"]))
    elif isinstance(given, Scalar):
        message = f"{message[0].lower()}{message[1:]}, not {given!r}"
    where = "".join(
        f"[{part}]" if isinstance(part, int) else f".{part}"
        for part in problem["loc"]
        if not str(part).startswith("<")  # the tag of a union's member
    )
    return f"{where.lstrip('.')}: {message}" if where else message


def digest(content: object) -> str:
    """Hashes JSON-like content to 16 hex digits that are the same in every process."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]
