"""The shape of a model file's `[control]` table."""

# ruff: noqa: RUF012  (pydantic copies defaults)

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainValidator

from .schema import Formula, Name, Number, Positive, Table, as_formula, as_number, as_range


def _noise(value: Any) -> Any:
    if isinstance(value, str) and value.strip().endswith("%"):
        return {"log": as_number(value.strip()[:-1]) / 100}
    return value if isinstance(value, dict | Noise) else {"additive": value}


def _range_or_formula(value: Any) -> tuple[float, float] | str:
    return as_range(value) if isinstance(value, list | tuple) else as_formula(value)


class Noise(Table):
    additive: Annotated[Number, Field(ge=0)] = 0.0
    log: Annotated[Number, Field(ge=0)] = 0.0


MAX_CONSTRAINTS = 100
# A single inequality needs no brackets.
Inequalities = Annotated[
    list[Formula], BeforeValidator(lambda v: [v] if isinstance(v, str) else v), Field(max_length=MAX_CONSTRAINTS)
]


class Control(Table):
    cost: Formula
    terminal_cost: Formula = "0"
    steps: int = Field(default=100, ge=1, le=1_000_000)
    lookahead: int = Field(default=20, ge=1, le=1_000)
    iterations: int | None = Field(default=None, ge=1, le=10_000)
    constraints: Inequalities = []
    soft: dict[Formula, Positive] = Field(default={}, max_length=MAX_CONSTRAINTS)
    terminal_constraints: Inequalities = []
    checks: int = Field(default=8, ge=1, le=100)
    risk: float = Field(default=0.05, gt=0, le=0.5)
    rate_limits: dict[Name, Positive] = {}
    levels: dict[Name, Annotated[list[Number], Field(min_length=1, max_length=100)]] = {}
    setpoints: dict[Name, Number] = {}
    start: dict[Name, Annotated[Any, PlainValidator(_range_or_formula)]] = {}
    noise: dict[Name, Annotated[Noise, BeforeValidator(_noise)]] = {}
    drift: dict[Name, Annotated[Number, Field(ge=0)]] = {}
    goal: Inequalities = []
    drawing: list[tuple[Formula, Formula]] = []
