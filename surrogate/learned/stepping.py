"""Chains the steps of a scheme into a `Program`, from which native code, JAX and the exports all derive."""

import math
from collections.abc import Sequence
from functools import cached_property

from ..model.arguments import ELAPSED, argument_nodes
from ..model.schedule import Schedule
from ..model.system import System
from ..support.errors import InputError
from ..symbolic.graph import ONE, ZERO, Node, constant, if_less, substitute, variable, variables
from ..symbolic.program import Program
from .dynamics import Dynamics
from .mesh import Carried, mesh_of, working_epsilon
from .scheme import PolynomialScheme, Scheme, Vector

_LENGTH = variable("@length")


class Stepper:
    """The current step starts from the loop's variables `x`, which are `system.x` less the scheme's centres."""

    def __init__(self, system: System, scheme: Scheme, horizon: float, needs_float64: bool = False) -> None:
        self.system, self.scheme, self.horizon, self.needs_float64 = system, scheme, horizon, needs_float64
        if system.events and not scheme.stretches:
            raise InputError("Only the default method follows events; train with that.")
        if scheme.stretches and not system.uses_time:
            raise InputError("Its steps do not fit its switches.")
        self.centres = scheme.centres or [0.0] * len(system.x)
        if len(self.centres) != len(system.x):
            raise InputError("Its centres do not fit its equations.")
        schedule = Schedule.of(system, epsilon=working_epsilon()) if scheme.stretches else None
        self.dynamics, self.mesh = Dynamics.of(system, schedule), mesh_of(scheme, horizon, schedule)
        scheme.require_match(self.dynamics, horizon)
        self.x = variables("x", len(system.x))
        # A length may depend on the clock at the start of the call, which a step must not take for its own clock.
        self._length = self.mesh.length if self.mesh.length.op == "const" else _LENGTH
        self.first = [x - centre for x, centre in zip(self.mesh.opening(system.x), self.centres, strict=True)]

    @property
    def content(self) -> str:
        """All that its programs depend on."""
        return f"{self.horizon} {self.needs_float64} {self.system.key} {self.scheme.model_dump_json()}"

    def from_point(self, nodes: Sequence[Node], point: Sequence[Node]) -> Vector:
        """A graph of the dynamics, for the current step if it starts at `point`."""
        of_step = {_LENGTH: self.mesh.length, **self.mesh.modes}
        return substitute(nodes, dict(zip(self.dynamics.x, point, strict=True)) | of_step)

    def landed(self, end: Sequence[Node]) -> Vector:
        """From the end of the current step to the start of the next."""
        before = [x + centre for x, centre in zip(end, self.centres, strict=True)]
        rows = zip(end, before, self.mesh.landing(before), self.centres, strict=True)
        # A centred state takes only the change, so that a step with no event adds no rounding.
        return [x + (new - old) if centre else new for x, old, new, centre in rows]

    def expansion(self, point: Sequence[Node]) -> Vector:
        """Of the current step, for the times within it."""
        scheme, mesh = self.scheme, self.mesh
        expansion = self.from_point(scheme.expand(self.dynamics, self._length), point)
        if self._by_end_network is None or not isinstance(scheme, PolynomialScheme):
            return expansion
        reach = (self.horizon - mesh.last_begin) / mesh.lengths[-1]
        own = self._whole_step(point) if math.isclose(reach, 1) else self.at(expansion, constant(reach))
        shifts = [mesh.if_last(target - x) for target, x in zip(self._by_end_network, own, strict=True)]
        shifts[self.dynamics.size :] = [ZERO] * self.system.uses_time
        return scheme.bent(expansion, shifts, reach)

    def at(self, expansion: Sequence[Node], s: Node) -> Vector:
        return self.scheme.evaluate(self.dynamics, expansion, s)

    def _whole_step(self, point: Sequence[Node]) -> Vector:
        return self.from_point(self._whole_step_body, point)

    @cached_property
    def _whole_step_body(self) -> Vector:
        return self.scheme.whole_step(self.dynamics, self._length)

    @cached_property
    def _by_end_network(self) -> Vector | None:
        if not isinstance(self.scheme, PolynomialScheme) or self.scheme.end_network is None:
            return None
        end = self.scheme.end_network.end(self.dynamics.centred(self.scheme.centres), constant(self.horizon))
        return self.from_point(end, self.first)

    def _whole_steps(self) -> list[Carried]:
        return [*map(Carried, self.x, self.first, self.landed(self._whole_step(self.x))), *self.mesh.loop]

    @cached_property
    def program(self) -> Program:
        """Whole steps up to the one that holds `t`, and only then the work for a time within a step."""
        mesh = self.mesh
        fraction = (ELAPSED - mesh.begin) / mesh.length
        if not mesh.loop:
            return self._program(self.at(self.expansion(self.first), fraction))
        x = self.at(self.expansion(self.x), fraction)
        return self._program(x, self._whole_steps(), mesh.is_passed(mesh.end), mesh.most_steps - 1)

    @cached_property
    def horizon_program(self) -> Program:
        """For `t` at the horizon alone."""
        mesh = self.mesh
        if self._by_end_network is not None:
            return self._program(self._by_end_network)
        if self.scheme.stretches or not math.isclose(mesh.lengths.sum(), self.horizon, rel_tol=1e-11):
            return self.program.substituted({ELAPSED: self.horizon})
        if not mesh.loop:
            return self._program(self._whole_step(self.first))
        unfinished = if_less(mesh.begin, self.horizon - mesh.lengths[-1] / 2, 1, 0)
        return self._program(self.x, self._whole_steps(), unfinished, mesh.most_steps)

    @cached_property
    def resumable_program(self) -> Program:
        """Keeps the expansion of the step that holds `t`, so that further times within it cost one polynomial each."""
        mesh = self.mesh
        if not mesh.loop:
            point, loop = self.first, []
        else:
            point, loop = self.x, self._whole_steps()
        expansion = self.expansion(point)
        kept = variables("term", len(expansion))
        terms = [node if node.op == "const" else term for node, term in zip(expansion, kept, strict=True)]
        loop += [Carried(term, ZERO, node) for node, term in zip(expansion, kept, strict=True) if node.op != "const"]
        # `end` is below any time until the first pass.
        begin, end, rate = variables("held", 3)
        loop += [Carried(begin, ZERO, mesh.begin), Carried(end, constant(-1e38), mesh.end)]
        loop += [Carried(rate, ZERO, 1 / mesh.length)]
        x = self.at(terms, (ELAPSED - begin) * rate)
        return self._program(x, loop, mesh.is_passed(end), mesh.most_steps, resumable=True)

    def _program(
        self, x: Vector, loop: Sequence[Carried] = (), again: Node = ZERO, passes: int = 0, resumable: bool = False
    ) -> Program:
        states = [value + centre for value, centre in zip(x[: self.dynamics.size], self.centres, strict=False)]
        if self.scheme.stretches:
            # More switches than any point of the domain has must not give a state from too early a time.
            states = [value * if_less(0, again, math.nan, ONE) for value in states]
        carry, start, update = ([row[i] for row in loop] for i in range(3))
        inputs = argument_nodes(self.system)
        return Program(inputs, {"x": states}, carry, start, update, again, passes, resumable, self.needs_float64)
