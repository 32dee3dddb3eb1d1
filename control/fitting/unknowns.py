"""The unknowns of a fit: their bounds, their scales, and where a search starts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from ...surrogate.model.ranges import is_wide, latin_hypercube
from ...surrogate.model.scope import require_known
from ...surrogate.model.system import System
from ...surrogate.support.errors import InputError

MAX_UNKNOWNS = 1_000
# How far below its upper end a range from zero is searched on a log scale.
_DECADES_ABOVE_ZERO = 5


class Unknowns:
    """Named values between bounds. An unknown whose bounds are equal is fixed.

    The search sees each in a unit interval, which by default is logarithmic if its range is wide.
    """

    def __init__(
        self, names: Sequence[str], low: ArrayLike, high: ArrayLike, logarithmic: ArrayLike | None = None
    ) -> None:
        self.names = tuple(names)
        self.low, self.high = np.asarray(low, float), np.asarray(high, float)
        self.free = self.low < self.high
        wanted = is_wide(self.low, self.high) if logarithmic is None else np.asarray(logarithmic, bool)
        self.logarithmic = wanted & (self.low > 0)
        self.origin = self._warped(self.low)
        self.span = np.where(self.free, self._warped(self.high) - self.origin, 1)

    def require_free(self) -> None:
        if not self.free.any():
            raise InputError("There is nothing to estimate; give a range in [parameters] or [states], or fix less.")

    def _warped(self, values: np.ndarray) -> np.ndarray:
        return np.log(values, out=np.array(values, float), where=self.logarithmic)

    def clip(self, values: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(values, self.low), self.high)

    def to_unit(self, values: np.ndarray) -> np.ndarray:
        return (self._warped(self.clip(values)) - self.origin) / self.span

    def from_unit(self, unit: np.ndarray) -> np.ndarray:
        values = self.origin + np.minimum(unit, 1) * self.span
        np.exp(values, out=values, where=self.logarithmic)
        return np.where(unit <= 0, self.low, np.where(unit >= 1, self.high, np.minimum(values, self.high)))

    def slope(self, values: np.ndarray) -> np.ndarray:
        """d value / d unit."""
        return np.where(self.logarithmic, values, 1) * self.span

    def starts(self, count: int, seed: int | Sequence[int] | np.random.Generator) -> np.ndarray:
        """A Latin hypercube. A range from zero gives no hint of scale, so half its starts spread over decades."""
        unit = latin_hypercube(np.random.default_rng(seed), count, len(self.names))
        if not self.low.all():
            unit[1::2] = np.where(self.low == 0, 10 ** (_DECADES_ABOVE_ZERO * (unit[1::2] - 1)), unit[1::2])
        return self.from_unit(unit)


def slot_names(system: System) -> tuple[str, ...]:
    """The parameters, and then the starting values that `[initial]` does not give."""
    return (*system.parameters, *(f"{state}(0)" for state in system.states if state not in system.initial))


def declared_unknowns(
    system: System, fixed: Mapping[str, float], labels: Mapping[str, Sequence[str]] | None = None
) -> Unknowns:
    """One for each of `slot_names`, but that a name in `labels` has one for each label, such as `k[wild]`."""
    labels, ranges, slots = labels or {}, {}, slot_names(system)
    require_known("by", labels, slots, "unknown")
    declared = dict(system.spec.parameters) | {f"{state}(0)": ends for state, ends in system.spec.states.items()}
    for slot in slots:
        for name in [f"{slot}[{label}]" for label in labels[slot]] if slot in labels else [slot]:
            value = fixed.get(name, fixed.get(slot))
            if value is None and slot not in declared:
                state = slot.removesuffix("(0)")
                raise InputError(f"The start of {state} is unknown; give it in [initial], or its range in [states].")
            if value is not None and not np.isfinite(value):
                raise InputError(f"{name} cannot be fixed at {value}; give a finite number.")
            ranges[name] = declared[slot] if value is None else (value, value)
    require_known("fixed", fixed, {**ranges, **labels}, "unknown")
    if len(ranges) > MAX_UNKNOWNS:
        raise InputError(
            f"A fit may have {MAX_UNKNOWNS:,} unknowns for each group; move some to [constants] or [initial]."
        )
    return Unknowns(list(ranges), *np.reshape(list(ranges.values()), (-1, 2)).T)
