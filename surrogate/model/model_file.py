"""The shape of a model file: which keys and tables it has."""

# ruff: noqa: RUF012  (pydantic copies defaults)

import datetime
import re
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import BeforeValidator, Field, PlainValidator

from .schema import MAX_NAMES, MAX_STATES, Formula, Name, Positive, Range, Table, as_number
from .task_schema import Control

MAX_EVENTS = 200
MAX_EVENT_TIMES = 1_000


def _instant(value: Any) -> float | str:
    """A number, or a date as ISO text."""
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, str) and re.match(r"\d{4}-\d\d-\d\d", value):
        datetime.datetime.fromisoformat(value)
        return value
    if isinstance(value, str) and re.search(r"\d[-/.]\d+[-/.]\d", value):
        raise ValueError("write a date as year-month-day, such as 1978-01-21.")
    return as_number(value)


def _listed(value: Any) -> Any:
    """A list, from a list, an array or a single value."""
    if isinstance(value, str | dict) or not hasattr(value, "__iter__"):
        return [value]
    return list(value)


class EventTable(Table):
    when: Formula | None = None
    at: Annotated[list[Formula], BeforeValidator(_listed), Field(max_length=MAX_EVENT_TIMES)] = []
    every: Formula | None = None
    until: Formula | None = None
    set: dict[Name, Formula] = Field(min_length=1, max_length=MAX_STATES)

    @pydantic.model_validator(mode="after")
    def _has_one_trigger(self) -> Self:
        if (self.when is None) == (not self.at):
            raise ValueError('give either a condition, as in when = "h <= 0", or a time, as in at = 24.')
        if self.every is not None and not self.at:
            raise ValueError("`every` repeats an event at a time; give the first time as `at`.")
        if self.until is not None and self.every is None:
            raise ValueError("`until` ends an event that repeats; give `every` as well.")
        return self


class ModelFile(Table):
    description: str = ""
    horizon: Positive | None = None
    t0: Annotated[Any, PlainValidator(lambda v: None if v is None else _instant(v))] = None
    time_unit: Literal["ms", "s", "min", "h", "day", "week"] | None = None
    clock: Range | None = None
    columns: Annotated[list[Name], BeforeValidator(_listed), Field(max_length=MAX_NAMES)] = []
    equations: dict[Name, Formula] = Field(min_length=1, max_length=MAX_STATES)
    states: dict[Name, Range] = Field(default={}, max_length=MAX_STATES)
    parameters: dict[Name, Range] = Field(default={}, max_length=MAX_NAMES)
    inputs: dict[Name, Range] = Field(default={}, max_length=MAX_STATES)
    disturbances: dict[Name, Range] = Field(default={}, max_length=MAX_STATES)
    constants: dict[Name, Formula] = Field(default={}, max_length=MAX_NAMES)
    definitions: dict[Name, Formula] = Field(default={}, max_length=MAX_NAMES)
    events: Annotated[list[EventTable], BeforeValidator(_listed), Field(max_length=MAX_EVENTS)] = []
    initial: dict[Name, Formula] = Field(default={}, max_length=MAX_STATES)
    doses: dict[Name, Formula] = Field(default={}, max_length=MAX_STATES)
    delays: dict[Name, Formula] = Field(default={}, max_length=MAX_STATES)
    outputs: dict[Name, Formula] = Field(default={}, max_length=MAX_NAMES)
    noise: dict[Name, str] = Field(default={}, max_length=MAX_NAMES)
    priors: dict[str, str] = Field(default={}, max_length=MAX_NAMES)
    control: Control | None = None
