"""A model, its unknowns and its records: the cost of any values, on any flow map."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ...surrogate.model.system import System
from ...surrogate.symbolic.graph import Function, free_variables
from ..data.records import Records
from .least_squares import Evaluate, NormalEquations
from .noise import Noise
from .priors import Priors
from .shooting.backward import compiled_gradient
from .shooting.forward import compiled
from .shooting.layout import Derivatives, Layout, first_equal, initial_formulas
from .shooting.packing import Packed, leading_rows, overlapping_infusions, pack
from .shooting.runner import Runner, Tracing
from .shooting.stages import Stage
from .unknowns import Unknowns, slot_names

Gain = float | np.ndarray


class Trace(NamedTuple):
    """For each row: the outputs, their derivatives in the unknowns, and the states before any dose."""

    fitted: np.ndarray
    slopes: np.ndarray
    states: np.ndarray


@dataclass
class Meter:
    """The operations spent on each group, and the points given to each stage."""

    work: np.ndarray
    runs: Counter[int] = field(default_factory=Counter)


@dataclass(frozen=True, eq=False)
class Problem:
    """A point that one of `stages` cannot follow, or that leaves its domain, goes on to the next.

    `links` maps a parameter or a starting value to a column of `records`, which holds for each row the index of its
    unknown. `prior_shares` is the part of each unknown's prior that one group bears. `scales` and `positive` steer
    the pull towards the data, if it `pulls`. Each group of the problem is `members` consecutive groups of the records.
    """

    system: System
    unknowns: Unknowns
    outputs: tuple[str, ...]
    noise: Noise
    records: Records
    priors: Priors | None = None
    prior_shares: np.ndarray | float = 1.0
    links: Mapping[str, str] = field(default_factory=dict)
    stages: Sequence[Stage] = ()
    scales: np.ndarray | float = 1.0
    positive: np.ndarray | bool = False
    pulls: bool = True
    members: int = 1

    def __len__(self) -> int:
        return len(self.records) // self.members

    def joined(self) -> Problem:
        """The same as one group, whose cost is the sum of all: for groups that share every unknown."""
        return replace(self, members=len(self.records), prior_shares=1.0)

    def on(self, stages: Sequence[Stage], **steering: Any) -> Problem:
        """The same on other stages, or with other `scales` and `positive`, without packing the data again."""
        other = replace(self, stages=stages, **steering)
        vars(other).update(layout=self.layout, _packed=self._packed)
        return other

    def rows(self, groups: np.ndarray) -> np.ndarray:
        """The rows of `records` that belong to these groups, in turn."""
        return self.records.rows(self._trajectories(groups))

    def evaluator(self, groups: np.ndarray, gain: Gain = 0.0, released: float = 0.0) -> Evaluate:
        """For `minimize`, with start i belonging to `groups[i]`."""
        firsts, gains = groups * float(self.members), np.full(len(groups), gain, float)
        return lambda values, rows: self._sums(values, firsts[rows], gains[rows], released, "all")

    def measure(
        self,
        values: np.ndarray,
        groups: np.ndarray,
        gain: Gain = 0.0,
        released: float = 0.0,
        derivatives: Derivatives = "all",
    ) -> NormalEquations:
        """At each measurement the state moves `gain` of the way to it: 1 restarts from the data, 0 never does.

        The share `released` of each record, from its beginning, is not pulled. The cost is not finite on failure.
        """
        gains = np.full(len(groups), gain, float)
        return NormalEquations.of_sums(self._sums(values, groups * float(self.members), gains, released, derivatives))

    def cost(self, values: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """The cost alone, with no sensitivities. It is infinite where the equations cannot be integrated."""
        cost = self._sums(values, groups * float(self.members), np.zeros(len(groups)), 0.0, "none")[:, 0]
        return np.where(np.isfinite(cost), cost, np.inf)

    def gradient(self, values: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cost and half its slope by the adjoint method, which is quicker than `measure` for many unknowns."""
        values, firsts, q = np.ascontiguousarray(values, float), groups * float(self.members), values.shape[1]
        sums, packed = np.full((len(values), 2 + q), np.nan), self._packed
        # Each change of a delayed input, and each end of an infusion, may take a pass of its own.
        passes = (np.diff(self.records.offsets).max() + 1) * (1 + len(self.system.delays) + len(self.system.doses))
        for stage in self.stages:
            (left,) = np.isnan(sums[:, 0]).nonzero()
            if len(left):
                (code, shape), found = compiled_gradient(self.layout, stage), np.zeros((len(left), 2 + q))
                batch = *packed, self._pull, self.meter.work, self.members, values[left], firsts[left], 0 * firsts[left]
                code.call("shoot", code.memory(), *batch, found, np.empty((passes, *shape)))
                sums[left] = found
        if self.priors is not None:
            cost, gradient, _ = (part * self.prior_shares for part in self.priors(values))
            return sums[:, 0] + cost.sum(axis=1), sums[:, 2:] + gradient
        return sums[:, 0], sums[:, 2:]

    def trace(self, values: np.ndarray, groups: np.ndarray, gain: float = 0.0, slopes: bool = True) -> Trace:
        """Along `rows(groups)`, whether measured or not. After a failure all is NaN."""
        return self._trace(values, groups, gain, "all", slopes)

    def simulate(self, values: np.ndarray, groups: np.ndarray) -> Trace:
        """As `trace`, with no slopes and no sensitivities."""
        return self._trace(values, groups, 0.0, "none", False)

    def initial(self, values: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Each point's starting state, before any equilibration."""
        records, layout = self.records, self.layout
        rows = records.offsets[groups * self.members]
        sources = np.tile(layout.sources, (len(rows), 1))
        for slot, column in zip(layout.linked, self._link_columns, strict=True):
            sources[:, slot] = column[rows]
        known = dict(zip(layout.slots, np.take_along_axis(values, sources, axis=1).T, strict=True))
        known |= dict(zip(self.system.inputs, records.inputs[rows].T, strict=True)) | {"@t": records.clock[rows]}
        formulas = initial_formulas(self.system)
        used = free_variables(formulas)
        given = [known[node.label] if node.label in known else records.columns[node.label][rows] for node in used]
        return np.broadcast_to(Function(used, formulas).on_arrays(given).T, (len(rows), len(formulas)))

    @cached_property
    def meter(self) -> Meter:
        return Meter(np.zeros(len(self.records)))

    @cached_property
    def layout(self) -> Layout:
        system, records, unknowns, slots = self.system, self.records, self.unknowns, slot_names(self.system)
        owners = [name.partition("[")[0] for name in unknowns.names]
        first = {slot: i for i, slot in reversed(list(enumerate(owners)))}
        free = {slot for slot, flag in zip(owners, unknowns.free.tolist(), strict=True) if flag}
        infusions: tuple[int, ...] = ()
        if system.doses:
            # A forecast may run on values anywhere in the declared ranges, whatever is held here.
            ends = {name: list(bounds) for name, bounds in system.spec.parameters.items()}
            for slot, low, high in zip(owners, unknowns.low, unknowns.high, strict=True):
                ends.get(slot, []).extend([low, high])
            lowest, highest = (np.array([edge(each) for each in ends.values()]) for edge in (min, max))
            infusions = overlapping_infusions(system, records, lowest, highest)
        layout = Layout(
            system=system,
            outputs=self.outputs,
            noise=self.noise,
            slots=slots,
            sources=tuple(first[slot] for slot in slots),
            linked=tuple(map(slots.index, self.links)),
            free=tuple(slot in free for slot in slots),
            unknowns=len(owners),
            linear=records.linear,
            censored=tuple(map(bool, np.count_nonzero(records.censoring, axis=0))),
            infusions=infusions,
            settles=not np.isfinite(records.clock).all(),
            pulls=self.pulls,
        )
        return first_equal(layout)

    def __getstate__(self) -> dict[str, Any]:
        """Compiled code is found again when it is needed."""
        return {entry.name: getattr(self, entry.name) for entry in fields(self)}

    @property
    def _link_columns(self) -> list[np.ndarray]:
        return [self.records.columns[column] for column in self.links.values()]

    @cached_property
    def _packed(self) -> Packed:
        return pack(self.layout, self.records, self._link_columns)

    @cached_property
    def _pull(self) -> np.ndarray:
        """The share that is released, which each call sets, and then the scales and the signs."""
        pull = np.zeros(1 + 2 * len(self.system.states))
        scales, positive = pull[1:].reshape(2, -1)
        scales[:], positive[:] = self.scales, self.positive
        return pull

    @cached_property
    def _runners(self) -> dict[tuple[int, Derivatives, bool], Runner]:
        return {}

    def _trajectories(self, groups: np.ndarray) -> np.ndarray:
        return (groups[:, None] * self.members + np.arange(self.members)).ravel()

    def _sums(
        self, values: np.ndarray, firsts: np.ndarray, gains: np.ndarray, released: float, derivatives: Derivatives
    ) -> np.ndarray:
        self._pull[0], values = released, np.ascontiguousarray(values, float)
        sums = self._shoot(0, derivatives, values, firsts, gains)
        for stage in range(1, len(self.stages)):
            (failed,) = np.isnan(sums[:, 0]).nonzero()
            if not len(failed):
                break
            sums[failed] = self._shoot(stage, derivatives, values[failed], firsts[failed], gains[failed])
        if self.priors is not None:
            cost, gradient, curvature = (part * self.prior_shares for part in self.priors(values))
            sums[:, 0] += cost.sum(axis=1)
            if derivatives != "none":
                equations = NormalEquations.of_sums(sums)
                equations.gradient[:] += gradient
                np.einsum("bii->bi", equations.curvature)[:] += curvature
        return sums

    def _trace(
        self, values: np.ndarray, groups: np.ndarray, gain: float, derivatives: Derivatives, with_slopes: bool
    ) -> Trace:
        n, m, leading = len(self.system.states), len(self.outputs), leading_rows(self.system)
        self._pull[0], values = 0.0, np.ascontiguousarray(values, float)
        lengths = (np.diff(self.records.offsets)[self._trajectories(groups)] + leading).reshape(-1, self.members)
        q, ends = values.shape[1] * (derivatives != "none"), np.cumsum(lengths)

        def traced(stage: int, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            sizes = lengths[chosen].ravel()
            seen, slopes = np.empty((sizes.sum(), m + n)), np.empty((sizes.sum() * with_slopes, m * q))
            points = values[chosen], groups[chosen] * float(self.members), np.full(len(chosen), gain, float)
            self._shoot(stage, derivatives, *points, Tracing(np.cumsum(sizes, dtype=float) - sizes, seen, slopes))
            return seen, slopes

        seen, slopes = traced(0, np.arange(len(groups)))
        for stage in range(1, len(self.stages)):
            failed = ~np.isfinite(seen[ends - 1, m:]).reshape(len(groups), self.members * n).all(axis=1)
            if failed.any():
                rows = failed.repeat(lengths.sum(axis=1))
                seen[rows], slopes[rows[: len(slopes)]] = traced(stage, np.flatnonzero(failed))
        if leading:
            kept = np.isin(np.arange(len(seen)), ends - lengths.ravel(), invert=True)
            seen, slopes = seen[kept], slopes[kept[: len(slopes)]]
        return Trace(seen[:, :m], slopes.reshape(len(slopes), m, q), seen[:, m:])

    def _shoot(
        self,
        stage: int,
        derivatives: Derivatives,
        values: np.ndarray,
        firsts: np.ndarray,
        gains: np.ndarray,
        trace: Tracing | None = None,
    ) -> np.ndarray:
        """The sums on one stage."""
        # One kernel with sensitivities serves every rung of the ladder. The others pull only where they must.
        key = stage, derivatives, self.layout.can_pull and (derivatives == "all" or bool(gains.any()))
        q, m = values.shape[1] * (derivatives != "none"), len(self.outputs)
        if key not in self._runners:
            layout = self.layout if q else replace(self.layout, free=(True,) * len(self.layout.free))
            code = compiled(layout, self.stages[stage], *key[1:])
            empty = Tracing(np.empty(0), np.empty((0, m + len(self.system.states))), np.empty((0, m * q)))
            self._runners[key] = Runner(code, self._packed, self._pull, self.meter.work, self.members, empty)
        sums = np.zeros((len(values), 2 + q + q * q))
        self._runners[key](values, firsts, gains, sums, trace)
        self.meter.runs[stage] += len(values)
        return sums
