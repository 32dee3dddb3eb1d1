"""The values that the tables of a model file hold, and how a table is validated."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, TypeVar, get_args

import pydantic
from pydantic import BeforeValidator, Field

from ..support.errors import InputError, shorten, suggest
from ..symbolic.formula import NAME, first_order_advice, parse

MAX_STATES = 1_000
MAX_NAMES = 20_000


@contextmanager
def at(table: str, key: str) -> Iterator[None]:
    """Prefixes errors with the place in the model file."""
    try:
        yield
    except InputError as error:
        raise InputError(f"[{table}] {key}: {error}") from None


def as_formula(value: Any) -> str:
    if isinstance(value, str):
        return value
    if hasattr(value, "free_symbols"):
        from ..symbolic.sympy_bridge import to_formula  # SymPy is slow to import

        return to_formula(value)
    return repr(as_number(value))


def as_number(value: Any) -> float:
    if isinstance(value, str):
        return float(parse(value, {}).label)
    try:
        if not isinstance(value, bool) and math.isfinite(value):
            return float(value)
    except (TypeError, OverflowError):
        pass
    raise ValueError(f"expected a finite number or a formula, got {shorten(value)}.")


def as_range(value: Any) -> tuple[float, float]:
    if isinstance(value, str | dict) or not hasattr(value, "__len__") or len(value) != 2:
        raise ValueError(f"expected [low, high], got {shorten(value)}. Fixed values go in [constants].")
    low, high = map(as_number, value)
    if low > high:
        raise ValueError(f"the range runs backwards; write [{high:g}, {low:g}].")
    return low, high


def _name(value: Any) -> str:
    name = value if isinstance(value, str) else as_formula(value)
    if second := re.fullmatch(rf"({NAME})(?:''+|\"|\u2033)|d\^?[2-9\u00b2]({NAME}) */ *dt\^?[2-9\u00b2]", name):
        raise ValueError(first_order_advice(second[1] or second[2]))
    if first := re.fullmatch(rf"({NAME})'|d({NAME}) */ *dt", name):
        raise ValueError(f"in [equations], the key is the state itself: write {first[1] or first[2]} = its rate.")
    if not re.fullmatch(NAME, name) or len(name) > 100:
        raise ValueError("a name has up to 100 letters, digits and _, and starts with a letter.")
    return name


Name = Annotated[str, BeforeValidator(_name)]
Formula = Annotated[str, BeforeValidator(as_formula)]
Number = Annotated[float, BeforeValidator(as_number)]
Positive = Annotated[Number, Field(gt=0)]
Range = Annotated[tuple[float, float], BeforeValidator(as_range)]


class Table(pydantic.BaseModel):
    """Keys are read in any letter case, and an unknown one is an error."""

    model_config = pydantic.ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        lowered = {str(key).lower(): value for key, value in data.items()}
        if len(lowered) < len(data):
            raise ValueError("two keys differ only in letter case; merge them.")
        for key in lowered:
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {shorten(key)}. {suggest(key, cls.model_fields)}")
        return lowered


T = TypeVar("T", bound=pydantic.BaseModel)


def validated(schema: type[T], data: Any) -> T:
    """`data` as a `schema`, or an error that names the table and the key."""
    try:
        return schema.model_validate(data)
    except pydantic.ValidationError as failure:
        error = failure.errors()[0]
    path = [shorten(part).strip("'") for part in error["loc"] if part != "[key]"]
    message = error["msg"].removeprefix("Value error, ").rstrip(".")
    if error["type"] == "missing":
        message = "this is missing; add it"
    if len(path) == 2 and path[1] in schema.model_fields and not _is_table(schema, path[1]):
        message += f". To set the model's {path[1]}, put it above the first table"
    place = f"[{'.'.join(path[:-1])}] {path[-1]}: " if len(path) > 1 else "".join(f"{p}: " for p in path)
    raise InputError(place + message + ("" if message.endswith("?") else "."))


def _is_table(schema: type[pydantic.BaseModel], key: str) -> bool:
    return Name in get_args(schema.model_fields[key].annotation)
