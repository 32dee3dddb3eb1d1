"""One pass over a row of data, as a `Program`: compare, pull towards the data, dose, and flow on.

A pass flows to the next row, or to an earlier time at which a delayed input changes or an infusion ends. The next pass
then starts `between` two rows, and only flows. Such times are graphs of the unknowns, so their derivatives follow.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

from ....surrogate.model.scope import CLOCK
from ....surrogate.symbolic.graph import (
    ONE,
    ZERO,
    Node,
    Scalar,
    dot,
    if_less,
    is_finite,
    maximum,
    minimum,
    substitute,
    variable,
    variables,
)
from ....surrogate.symbolic.program import Program, stop_gradient
from .layout import Layout, initial_formulas
from .packing import NEVER, Change
from .pull import Target, pulled
from .stages import Flow


@dataclass(frozen=True)
class State:
    """What a trajectory carries from pass to pass. It starts as zeros, but for the cursors."""

    x: list[Node]
    previous: list[Node]  # What change(...) counts from.
    now: list[Node]
    infusion_ends: list[Node]
    row_cursor: list[Node]
    change_cursors: list[Node]
    between: list[Node]
    infusion_rates: list[Node]
    step: list[Node]  # The solver's next step size.
    floors: list[Node]

    def smooth(self) -> list[Node]:
        """The entries that have derivatives."""
        return [*self.x, *self.previous, *self.now, *self.infusion_ends]

    def nodes(self) -> list[Node]:
        return [node for field in fields(self) for node in getattr(self, field.name)]


class Channel(NamedTuple):
    """A quantity through which the cost depends on the unknowns, such as an output or its standard deviation.

    With J the slope of `node`, it adds `score * J` to the gradient and `information * J J'` to the curvature.
    """

    node: Node
    score: Node
    information: Node


def _if(flag: Node, then: Scalar, otherwise: Scalar) -> Node:
    return if_less(0, flag, then, otherwise)


class Pass:
    """`program` gives the next state, `totals` (cost and misfit), and what was `seen`: the outputs, then the states.

    The first channels are the outputs. `local_channels` holds the same nodes in the model's own variables.
    """

    def __init__(self, layout: Layout, flow: Flow, pulls: bool) -> None:
        system, n = layout.system, len(layout.system.states)
        self.layout, self.system, self.x, self.slack = layout, system, system.x[:n], flow.pulled_slack * pulls
        self.row = {name: variables(f"row/{name}", size) for name, size in layout.row_fields.items()}
        self.changes = [Change(*variables(f"change{i}/", len(Change._fields))) for i in range(len(system.delays))]
        self.gain, self.released = variables("pull", 2)
        self.scales, self.positive = variables("scale", n), variables("positive", n)
        self.state = state = _state_variables(layout, flow)
        self.at_row = 1 - state.between[0] if layout.splits_rows else ONE
        self.now = _if(self.at_row, self._field("clock"), state.now[0]) if layout.splits_rows else self._field("clock")
        self.levels, self.slopes = self._inputs()
        self.here = self._surroundings()

        totals, channels = self._compare()
        self.local_channels = [channel.node for channel in channels]
        self.channels = [Channel(*nodes) for nodes in zip(*map(self._here, zip(*channels, strict=True)), strict=True)]
        kept = self._pulled() if pulls else self.x
        after = replace(self._dosed(kept), previous=self._remembered(kept))
        program, self.following = self._flow_on(flow, after)
        found = self._here(self.x)
        # A condition in an output could hide that the states are lost.
        lost = _if(self.at_row * sum(self.row["weights"], ZERO), is_finite(sum(found, ZERO)).choose(0, math.nan), 0)
        cost, misfit = self._here(totals)
        self.program: Program = replace(
            program,
            inputs={
                "state": state.nodes(),
                "values": [variable(name) for name in layout.slots],
                "row": [node for nodes in self.row.values() for node in nodes],
                "changes": [node for change in self.changes for node in change],
                "gain": [self.gain],
                "pull": [self.released, *self.scales, *self.positive],
            },
            outputs={
                "following": self.following.nodes(),
                "totals": [cost + lost, misfit],
                "seen": [*(channel.node for channel in self.channels[: len(layout.outputs)]), *found],
            },
        )

    def _field(self, name: str) -> Node:
        (node,) = self.row[name]
        return node

    def _here(self, nodes: Sequence[Node]) -> list[Node]:
        return substitute(nodes, self.here)

    def _inputs(self) -> tuple[list[Node], list[Node]]:
        """Each input as it arrives now, and its slope."""
        linear, delayed = self.layout.linear, dict(zip(self.system.delays, self.changes, strict=True))
        levels, slopes = [], []
        for i, name in enumerate(self.system.inputs):
            if name in delayed:
                level, slope = delayed[name].level, delayed[name].slope * linear
                elapsed = self.now - self.system.delays[name] - delayed[name].since
            else:
                level, slope = self.row["levels"][i], self.row["slopes"][i] if linear else ZERO
                elapsed = self.now - self._field("clock") if self.layout.splits_rows else ZERO
            levels.append(level + slope * elapsed)
            slopes.append(slope)
        return levels, slopes

    def _surroundings(self) -> dict[Node, Node]:
        """The value of each of the model's variables at the start of this pass."""
        system, state = self.system, self.state
        here = {CLOCK: self.now}
        here |= zip(map(variable, system.inputs), self.levels, strict=True)
        here |= zip(map(variable, self.layout.columns), self.row["columns"], strict=True)
        first, initial = self.at_row * self._field("first"), substitute(initial_formulas(system), here)
        here |= {x: _if(first, start, carried) for x, start, carried in zip(self.x, initial, state.x, strict=True)}
        present = substitute(list(system.previous.values()), here)
        for node, value, carried in zip(system.previous, present, state.previous, strict=True):
            here[node] = _if(self.at_row * self._field("origin"), value, carried)
        return here

    def _compare(self) -> tuple[list[Node], list[Channel]]:
        """The cost and the misfit of this row's measurements, and their channels."""
        layout, row = self.layout, self.row
        fitted = {name: self.system.output_nodes[name] for name in layout.outputs}
        totals, outputs, others = [ZERO, ZERO], [], []
        for i, (name, output) in enumerate(fitted.items()):
            own = Channel(output, ZERO, ZERO)
            if name in self.system.spec.noise or not layout.noise.declared:
                weight, censoring = self.at_row * row["weights"][i], row["censoring"][i] if layout.censored[i] else ZERO
                terms = layout.noise.likelihood(name, fitted, row["measured"][i], censoring)
                parts = terms.cost, terms.misfit
                totals = [total + _if(weight, weight * part, 0) for total, part in zip(totals, parts, strict=True)]
                for node, *factors in zip(terms.arguments, terms.scores, terms.information, strict=True):
                    channel = Channel(node, *(_if(weight, weight * factor, 0) for factor in factors))
                    if node is output and own.score is ZERO:
                        own = channel
                    else:
                        others.append(channel)
            outputs.append(own)
        return totals, outputs + others

    def _pulled(self) -> list[Node]:
        row, gain = self.row, if_less(self.released, self._field("progress"), self.gain * self.at_row, 0)
        targets = []
        for i, name in enumerate(self.layout.outputs):
            # A detection limit is no value to aim at.
            usable = row["weights"][i] * (1 - abs(row["censoring"][i]) if self.layout.censored[i] else 1)
            targets.append(Target(self.system.output_nodes[name], row["measured"][i], _if(usable, gain, 0)))
        return pulled(self.x, targets, self.scales, self.positive)

    def _at(self, x: Sequence[Node], formulas: Sequence[Node]) -> list[Node]:
        return self._here(substitute(formulas, dict(zip(self.x, x, strict=True))))

    def _remembered(self, x: Sequence[Node]) -> list[Node]:
        present, earlier = self._at(x, list(self.system.previous.values())), self._here(list(self.system.previous))
        return [_if(self.at_row * self._field("remember"), new, old) for new, old in zip(present, earlier, strict=True)]

    def _dosed(self, x: Sequence[Node]) -> State:
        """A bolus is added at once. An infusion lasts for its amount divided by its rate."""
        system, state, row = self.system, self.state, self.row
        amounts, x = self._at(x, list(system.doses.values())), self._here(x)
        for name, amount, flag in zip(system.doses, amounts, row["boluses"], strict=True):
            x[system.states.index(name)] += _if(self.at_row * flag, amount, 0)
        by_channel = [
            amount for amount, count in zip(amounts, self.layout.infusions, strict=True) for _ in range(count)
        ]
        ends, rates = list(state.infusion_ends), list(state.infusion_rates)
        for i, (amount, flag) in enumerate(zip(by_channel, row["infusions"], strict=True)):
            ends[i] = _if(self.at_row * flag, self.now + amount / self._field("rate"), ends[i])
            rates[i] = _if(self.at_row * flag, self._field("rate"), rates[i])
        return replace(state, x=x, infusion_ends=ends, infusion_rates=rates)

    def _next_stop(self, state: State) -> tuple[Node, State]:
        """How long to flow, and the state's bookkeeping after that."""
        duration = self._field("duration")
        if not self.layout.splits_rows:
            return duration, replace(state, row_cursor=[state.row_cursor[0] + 1])
        lags = zip(self.changes, self.system.delays.values(), strict=True)
        times = [if_less(change.until, NEVER, change.until + lag, NEVER) for change, lag in lags]
        times += [_if(rate, end, NEVER) for rate, end in zip(state.infusion_rates, state.infusion_ends, strict=True)]
        # Changes at the same time get a pass each, so that each has its own derivative.
        stop, chosen = self._field("limit"), ZERO
        for i, time in enumerate(times):
            stop, chosen = (time <= stop).choose(time, stop), (time <= stop).choose(i + 1, chosen)
        due = [if_less(abs(chosen - (i + 1)), 0.5, 1, 0) for i in range(len(times))]
        between, delays = _if(chosen, 1, 0), len(self.changes)
        duration = _if(between, stop - self.now, duration - (self.now - self._field("clock")))
        return duration - stop_gradient(minimum(duration, 0)), replace(
            state,
            now=[_if(between, stop, 0)],
            between=[between],
            row_cursor=[state.row_cursor[0] + (1 - between)],
            change_cursors=[cursor + flag for cursor, flag in zip(state.change_cursors, due[:delays], strict=True)],
            infusion_rates=[_if(flag, 0, rate) for rate, flag in zip(state.infusion_rates, due[delays:], strict=True)],
        )

    def _flow_on(self, flow: Flow, state: State) -> tuple[Program, State]:
        """The flow map's loop with its arguments in place, and the state that it ends in."""
        linear, program, rates = self.layout.linear, flow.program, iter(state.infusion_rates)
        inflows = [dot([1] * count, [next(rates) for _ in range(count)]) for count in self.layout.infusions if count]
        duration, following = self._next_stop(state)
        arguments = {
            "x0": [*state.x, *self.levels] if linear else state.x,
            "theta": [variable(name) for name in flow.system.parameters],
            "t": [duration],
            "u": [*(self.slopes if linear else self.levels), *inflows],
            "start": [self.now] * flow.system.uses_time,
        }
        inside = ONE if flow.domain is None else _if(duration, flow.domain.indicator(arguments), 1)
        floors = self._floors(flow, arguments["x0"])
        slack = self.slack * self.gain
        loosened = [floor + stop_gradient(slack * abs(x)) for floor, x in zip(floors, arguments["x0"], strict=False)]
        given = arguments | {"step": state.step, "floor": loosened}
        values = {
            old: new for group, nodes in program.inputs.items() for old, new in zip(nodes, given[group], strict=True)
        }
        program = replace(program.substituted(values), resumable=False)
        x = [_if(inside, value, math.nan) for value in program.outputs["x"][: len(self.x)]]
        return program, replace(following, x=x, step=list(program.outputs.get("step", ())), floors=floors)

    def _floors(self, flow: Flow, x: Sequence[Node]) -> list[Node]:
        first, initial = (
            self.at_row * self._field("first"),
            substitute(flow.floors, dict(zip(flow.system.x, x, strict=False))),
        )
        kept = [_if(first, start, carried) for start, carried in zip(initial, self.state.floors, strict=True)]
        return [stop_gradient(maximum(floor, flow.floor_share * abs(v))) for floor, v in zip(kept, x, strict=False)]


def _state_variables(layout: Layout, flow: Flow) -> State:
    system, splits, infusions = layout.system, int(layout.splits_rows), sum(layout.infusions)
    sizes = {
        "x": len(system.states),
        "previous": len(system.previous),
        "now": splits,
        "infusion_ends": infusions,
        "row_cursor": 1,
        "change_cursors": len(system.delays),
        "between": splits,
        "infusion_rates": infusions,
        "step": len(flow.program.inputs.get("step", ())),
        "floors": len(flow.floors),
    }
    return State(**{name: variables(f"fit/{name}", size) for name, size in sizes.items()})
