"""The options that `fit` and `sample` have in common, checked once."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from ...surrogate.support.errors import InputError, shorten, suggest

MAX_STARTS = MAX_BOOTSTRAP = 100_000
# With fewer repeats, no repeat lies outside the 2.5% quantile.
_FEWEST_BOOTSTRAP = 40
_READING = ("columns", "sheet", "decimal", "dates", "time_unit", "missing")


@dataclass(frozen=True)
class FitOptions:
    """See `fit` for the meaning of each. `reading` holds the keywords of `read_table`."""

    group: str | None = None
    shared: tuple[str, ...] = ()
    by: Mapping[str, str] = field(default_factory=dict)
    fixed: Mapping[str, float] = field(default_factory=dict)
    noise: str = "additive"
    sigma: Mapping[str, float] = field(default_factory=dict)
    objective: Callable[..., Any] | None = None
    classical: bool = False
    inputs: str = "hold"
    t0: Any = None
    steady_start: bool = False
    profile: bool = False
    bootstrap: int = 0
    solver: bool = False
    starts: int | None = None
    seed: int = 0
    progress: bool = True
    reading: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def from_keywords(cls, **keywords: Any) -> FitOptions:
        """From the keywords of `fit`, where None stands for the default."""
        if "column" in keywords:
            keywords["columns"] = keywords.pop("column")
        valid = [*(option.name for option in fields(cls) if option.name != "reading"), *_READING]
        for name in keywords:
            if name not in valid:
                raise InputError(f"{name}: there is no such option. {suggest(name, valid)}")
        given = {name: value for name, value in keywords.items() if value is not None}
        reading = {name: given.pop(name) for name in _READING if name in given}
        if not reading.get("columns"):
            reading.pop("columns", None)
        shared = given.pop("shared", ())
        return cls(**given, shared=(shared,) if isinstance(shared, str) else tuple(shared), reading=reading)

    def __post_init__(self) -> None:
        _require_whole("seed", self.seed, 0, 2**63)
        _require_whole("starts", 1 if self.starts is None else self.starts, 1, MAX_STARTS)
        _require_whole("bootstrap", self.bootstrap, 0, MAX_BOOTSTRAP)
        if 0 < self.bootstrap < _FEWEST_BOOTSTRAP:
            raise InputError(
                f"A 95% interval needs a bootstrap of at least {_FEWEST_BOOTSTRAP} repeats; 1000 is usual."
            )
        if self.inputs not in ("hold", "linear"):
            raise InputError(f"The option inputs takes hold or linear, not {shorten(self.inputs)}.")
        for name in ("by", "fixed", "sigma"):
            if not hasattr(getattr(self, name), "items"):
                raise InputError(f"The option {name} takes a dict by name, not {shorten(getattr(self, name))}.")
        if self.objective and (self.shared or self.profile or self.bootstrap or (self.by and self.group)):
            raise InputError("An objective of your own cannot be combined with shared, profile or bootstrap.")

    def changed(self) -> list[str]:
        """The names of the options that differ from their defaults."""
        defaults = vars(FitOptions())
        return [name for name, value in vars(self).items() if value != defaults[name]]


def _require_whole(name: str, value: Any, least: int, most: int) -> None:
    if not (isinstance(value, numbers.Integral) and least <= int(value) <= most):
        raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {shorten(value)}.")
