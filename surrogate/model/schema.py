"""The shape of a model file: which tables it has, and what their values look like."""

import datetime
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, TypeVar, get_args

import pydantic
from pydantic import BeforeValidator, Field, PlainValidator

from ..support.errors import InputError, shorten, suggest
from ..symbolic.formula import NAME, parse

MAX_STATES = 200
MAX_NAMES = 2_000


@contextmanager
def at(table: str, key: str) -> Iterator[None]:
    """Prefixes errors with the place in the model file."""
    try:
        yield
    except InputError as error:
        raise InputError(f"[{table}] {key}: {error}") from None


def _formula(value: Any) -> str:
    if isinstance(value, str):
        return value
    if hasattr(value, "free_symbols"):
        from ..symbolic.sympy_bridge import to_formula  # SymPy is slow to import

        return to_formula(value)
    return repr(_number(value))


def _number(value: Any) -> float:
    if isinstance(value, str):
        return float(parse(value, {}).label)
    try:
        if not isinstance(value, bool) and math.isfinite(value):
            return float(value)
    except (TypeError, OverflowError):
        pass
    raise ValueError(f"expected a finite number or a formula, got {shorten(value)}.")


def _range(value: Any) -> tuple[float, float]:
    if isinstance(value, str | dict) or not hasattr(value, "__len__") or len(value) != 2:
        raise ValueError(f"expected [low, high], got {shorten(value)}. Fixed values go in [constants].")
    low, high = map(_number, value)
    if low > high:
        raise ValueError(f"the range runs backwards; write [{high:g}, {low:g}].")
    return low, high


def _name(value: Any) -> str:
    name = value if isinstance(value, str) else _formula(value)
    if not re.fullmatch(NAME, name) or len(name) > 100:
        raise ValueError("a name has up to 100 letters, digits and _, and starts with a letter.")
    return name


def _instant(value: Any) -> float | str:
    """A number, or a date as ISO text."""
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, str) and re.match(r"\d{4}-\d\d-\d\d", value):
        datetime.datetime.fromisoformat(value)
        return value
    if isinstance(value, str) and re.search(r"\d[-/.]\d+[-/.]\d", value):
        raise ValueError("write a date as year-month-day, such as 1978-01-21.")
    return _number(value)


def _noise(value: Any) -> Any:
    if isinstance(value, str) and value.strip().endswith("%"):
        return {"log": _number(value.strip()[:-1]) / 100}
    return value if isinstance(value, dict | Noise) else {"additive": value}


def _range_or_formula(value: Any) -> tuple[float, float] | str:
    return _range(value) if isinstance(value, list | tuple) else _formula(value)


Name = Annotated[str, BeforeValidator(_name)]
Formula = Annotated[str, BeforeValidator(_formula)]
Number = Annotated[float, BeforeValidator(_number)]
Positive = Annotated[Number, Field(gt=0)]
Range = Annotated[tuple[float, float], BeforeValidator(_range)]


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


class Noise(Table):
    additive: Annotated[Number, Field(ge=0)] = 0.0
    log: Annotated[Number, Field(ge=0)] = 0.0


class Control(Table):
    cost: Formula
    terminal_cost: Formula = "0"
    steps: int = Field(default=100, ge=1, le=1_000_000)
    lookahead: int = Field(default=20, ge=1, le=1_000)
    constraints: Annotated[
        list[Formula], BeforeValidator(lambda v: [v] if isinstance(v, str) else v), Field(max_length=100)
    ] = []
    checks: int = Field(default=8, ge=1, le=100)
    risk: float = Field(default=0.05, gt=0, le=0.5)
    rate_limits: dict[Name, Positive] = {}
    setpoints: dict[Name, Number] = {}
    start: dict[Name, Annotated[Any, PlainValidator(_range_or_formula)]] = {}
    noise: dict[Name, Annotated[Noise, BeforeValidator(_noise)]] = {}
    goal: Annotated[list[Formula], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)] = []
    drawing: list[tuple[Formula, Formula]] = []


class ModelFile(Table):
    description: str = ""
    horizon: Positive | None = None
    t0: Annotated[Any, PlainValidator(lambda v: None if v is None else _instant(v))] = None
    clock: Range | None = None
    equations: dict[Name, Formula] = Field(min_length=1, max_length=MAX_STATES)
    states: dict[Name, Range] = Field(default={}, max_length=MAX_STATES)
    parameters: dict[Name, Range] = Field(default={}, max_length=MAX_STATES)
    inputs: dict[Name, Range] = Field(default={}, max_length=MAX_STATES)
    constants: dict[Name, Formula] = Field(default={}, max_length=MAX_NAMES)
    definitions: dict[Name, Formula] = Field(default={}, max_length=MAX_NAMES)
    initial: dict[Name, Formula] = Field(default={}, max_length=MAX_STATES)
    outputs: dict[Name, Formula] = Field(default={}, max_length=MAX_STATES)
    control: Control | None = None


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
