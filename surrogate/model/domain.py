"""The starts, parameters, inputs and times on which a flow map may be trusted."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ..support.errors import DomainError, InputError
from ..symbolic.graph import ONE, Node, if_less
from ..symbolic.program import Groups
from .arguments import argument_names
from .system import System

_ROUNDING = 4e-7
_LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True, eq=False)
class Domain:
    """`ranges[group][name]` for the groups x0, theta, t, u and start. States in `periods` have no edge."""

    ranges: Mapping[str, Mapping[str, tuple[float, float]]]
    periods: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def declared(cls, system: System) -> Domain:
        spec = system.spec
        if system.horizon is None:
            raise InputError("Training needs a horizon; put `horizon = ...` above the first table of the model.")
        for name in system.states:
            if name not in spec.states:
                raise InputError(f"[states] {name}: training needs the range of its starts; add {name} = [low, high].")
        duration = system.horizon * (spec.control.steps + spec.control.lookahead if spec.control else 1)
        ranges = {
            "x0": {name: spec.states[name] for name in system.states},
            "theta": spec.parameters,
            "t": {"t": (0.0, system.horizon)},
            "u": system.input_ranges,
            "start": {"start": spec.clock or (system.t0, system.t0 + duration)} if system.uses_time else {},
        }
        # 3.14 for pi still covers the circle.
        periods = {name: p for name, p in system.periods().items() if np.ptp(spec.states[name]) >= 0.999 * p}
        return cls(ranges, periods)

    @classmethod
    def unbounded(cls, system: System) -> Domain:
        """Any finite arguments, forward in time."""
        ranges = {g: dict.fromkeys(names, (-math.inf, math.inf)) for g, names in argument_names(system).items()}
        return cls(ranges | {"t": {"t": (0.0, math.inf)}})

    @cached_property
    def limits(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Each group's low and high edges, finite, with slack for float32 rounding and none for angles."""
        limits = {}
        for group, ranges in self.ranges.items():
            free = self.periods if group == "x0" else {}
            edges = np.reshape([(-np.inf, np.inf) if n in free else r for n, r in ranges.items()], (-1, 2))
            size = np.abs(np.where(np.isfinite(edges), edges, 0))
            slack = _ROUNDING * size.max(axis=1, keepdims=True)
            # The low end of a range over many decades gets no slack to speak of, let alone a change of sign.
            slack = np.where(size > 0, np.minimum(slack, 1e-3 * size), slack) + 1e-37
            low, high = np.clip(edges + slack * [-1, 1], -_LARGEST, _LARGEST).T
            limits[group] = low, high
        return limits

    def contains(self, group: str, values: Any) -> Any:
        """For NumPy or JAX arrays with the group's variables on the last axis. NaN is outside."""
        low, high = (edge.astype(values.dtype) for edge in self.limits[group])
        return ((values >= low) & (values <= high)).all(axis=-1)

    def indicator(self, nodes: Groups) -> Node:
        """1 inside and 0 outside, as a scalar graph of the given groups."""
        inside = ONE
        for group, members in nodes.items():
            for node, low, high in zip(members, *self.limits[group], strict=True):
                inside = if_less(float(low), node, if_less(node, float(high), inside, 0), 0)
        return inside

    def require(self, arrays: Mapping[str, np.ndarray]) -> None:
        for group, values in arrays.items():
            if self.contains(group, values).all():
                continue
            for i, (name, (low, high)) in enumerate(self.ranges[group].items()):
                column = values[..., i].ravel()
                if not np.isfinite(column).all():
                    raise DomainError(f"{name} is NaN or infinite; give a finite {group}.")
                below, above = (edge.astype(values.dtype)[i] for edge in self.limits[group])
                for value in column[(column < below) | (column > above)][:1]:
                    place = {"x0": "[states]", "theta": "[parameters]", "u": "[inputs]", "t": "horizon"}
                    remedy = f"Widen {place.get(group, 'clock')} and train again, or use Solver."
                    if group == "t" and value < 0:
                        remedy = "A flow map runs forward in time."
                    raise DomainError(f"{name} = {value:.7g} is outside its range [{low:g}, {high:g}]. {remedy}")
