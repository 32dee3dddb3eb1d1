"""The shape of a saved fit, as far as forecasts and the controller read it."""

from __future__ import annotations

from typing import Any

from pydantic import BaseModel, ConfigDict, FiniteFloat, model_validator

FORMAT = "tmpinn-fit"
# Version 1 has neither of the keys "format" and "version", and nothing after `other_minima` below.
VERSION = 2

Matrix = dict[str, dict[str, float | None]]


class SavedFit(BaseModel):
    """One fit, or with `groups` a cohort. JSON has null for NaN. See the manual for the meaning of each key."""

    model_config = ConfigDict(defer_build=True)

    estimates: dict[str, FiniteFloat]
    covariance: Matrix
    status: str = "converged"
    fixed: dict[str, float] = {}
    initial_state: dict[str, float] = {}
    t0: float = 0.0
    duration: float = 0.0
    start_date: str | None = None
    noise: str = "additive"
    groups: dict[str, SavedFit] = {}
    other_minima: list[dict[str, Any]] = []

    data: dict[str, Any] = {}
    model: dict[str, Any] | None = None
    options: dict[str, Any] | None = None
    table: dict[str, list[Any]] | None = None
    outputs: list[str] = []
    linear_inputs: bool = False
    ranges: dict[str, tuple[float, float]] = {}
    aliases: dict[str, str] = {}
    scatter: dict[str, dict[str, float | None]] = {}
    noise_freedom: float | None = None
    precision: Matrix | None = None
    draws: dict[str, list[FiniteFloat]] | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> SavedFit:
        for columns in (self.table, self.draws):
            if columns and len({len(column) for column in columns.values()} - {0}) != 1:
                raise ValueError("The columns differ in length.")
        if self.table is not None and not {"t", *self.outputs} <= self.table.keys():
            raise ValueError("The table lacks a column.")
        return self
