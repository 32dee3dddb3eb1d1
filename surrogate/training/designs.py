"""The families of steps that the search chooses from, and a model of what they cost."""

import math
from collections.abc import Sequence
from functools import cached_property

from ..learned.dynamics import Dynamics
from ..learned.scheme import MAX_STEPS, PolynomialScheme
from ..learned.stage_model import StageModel
from ..learned.stage_network import StageNetwork
from ..learned.taylor_model import TaylorModel
from ..symbolic.graph import Node, constant, dependents, ordered, variable
from .pilot import Pilot

# In fused multiply-adds of a vectorised kernel. Other functions go through the C library.
_COSTS = {"neg": 0, "add": 1, "sub": 1, "mul": 1, "less": 2, "floor": 2, "div": 5, "inv0": 7, "sqrt": 5, "rsqrt": 5}
_COSTS |= {"sin": 14, "cos": 14, "tan": 33, "exp": 14, "log": 20, "tanh": 25, "pow": 40}
_LIBRARY_COST = 200
_LOOP_COST = 4
_LENGTH = variable("@length")
# A design's cost is the mean of a call at one time and a path of twice this many.
_OUTPUT_TIMES = 10
# The stages of a step, and its mixes for the times within it. Longer steps need fewer stages in all, but more mixes.
_STAGES_AND_MIXES = ((10, 3), (8, 2), (6, 2), (5, 1), (4, 1), (3, 1), (2, 0))
# A step is one straight run of code, which compiles slowly beyond this many operations. It may always have 5 stages.
_STEP_OPERATIONS = 4_000
# An explicit step is stable up to about this many time constants for each stage or order.
_STABLE_PER_STAGE = 0.8
# Beyond this many time constants in the horizon, Rosenbrock steps may win.
_STIFF = 50


def cost_of(dynamics: Dynamics, outputs: Sequence[Node]) -> float:
    """The work of one step. What depends on the parameters alone is done once, and is left out."""
    order = ordered(outputs)
    moving = dependents(order, [*dynamics.x, _LENGTH])
    nodes = [node for node in order if node.args and node in moving]
    fused = sum(node.op in ("add", "sub") and any(arg.op == "mul" for arg in node.args) for node in nodes)
    return sum(_COSTS.get(node.op, _LIBRARY_COST) for node in nodes) - fused + _LOOP_COST


class Family:
    """One kind of step, at any resolution: the horizon over the longest step.

    With `grading`, steps start short enough for the fastest transient and grow. Families that `lead` differ in what
    they can do at all, and compete from the start. The others are tried only against a design that has passed.
    """

    def __init__(
        self, pilot: Pilot, pattern: StageModel | TaylorModel, lead: bool, grading: float | None = None
    ) -> None:
        self.pilot, self.lead, self.grading = pilot, lead, grading
        self.pattern = pattern.model_copy(update={"centres": pilot.centres, "stretches": pilot.stretches})
        self.base, self.implicit = pattern.base, pattern.base == "rosenbrock"
        self.stages = len(pattern.network.weights) if isinstance(pattern, StageModel) else 0
        depth = self.stages or pattern.order
        # The error falls as this power of the resolution. Kinks and stiffness lower any order.
        order = min(self.stages, 6) if self.stages else pattern.order + 1
        self.slope = order if pilot.is_smooth and not self.implicit else 2.5
        time_constants = 0 if self.implicit else pilot.mean_rate * pilot.horizon
        self.coarsest = max(1, int(time_constants / (1 + _STABLE_PER_STAGE * depth)))
        # Each stage or order covers about 0.2 time constants at the usual tol, until only stability matters.
        usual = min(time_constants / (0.2 * depth), 4 + 1.5 * self.coarsest) * (1e-4 / pilot.tol) ** (1 / self.slope)
        self.first_guess = 6 if self.implicit else max(self.coarsest, round(usual))

    def scheme(self, resolution: int) -> PolynomialScheme:
        """Its last step ends at the horizon."""
        horizon = self.pilot.horizon
        if not self.grading:
            return self.pattern.model_copy(update={"step": horizon / resolution})
        first, growth = self._ramp(resolution, self.grading)
        scheme = self.pattern.model_copy(update={"step": horizon / resolution, "first_step": first, "growth": growth})
        shrink = horizon / sum(scheme.mesh(horizon))
        return scheme.model_copy(update={"step": shrink * scheme.step, "first_step": shrink * first})

    def _ramp(self, resolution: int, grading: float) -> tuple[float, float]:
        """The first step and the growth. Both get finer with the resolution."""
        coarseness = min(grading / resolution, 4)
        return min(coarseness / 2 / self.pilot.peak_rate, self.pilot.horizon / resolution), 1 + coarseness

    def count(self, resolution: int) -> int:
        """About the number of steps."""
        ramp = 0
        if self.grading:
            first, growth = self._ramp(resolution, self.grading)
            ramp = round(math.log(self.pilot.horizon / resolution / first, growth))
        return resolution + ramp * max(1, self.pilot.stretches - 2) + self.pilot.stretches // 2

    def cost(self, resolution: int) -> float:
        whole, expansion, output = self._costs
        return self.count(resolution) * (whole + expansion) / 2 + _OUTPUT_TIMES * output

    def horizon_cost(self, resolution: int) -> float:
        return self.count(resolution) * self._costs[0]

    def finest_within(self, cost: float) -> int:
        """The highest resolution that costs no more and has few enough steps, or 0."""
        low, high = 0, MAX_STEPS
        while high - low > 1:
            middle = (low + high) // 2
            affordable = self.count(middle) < 0.99 * MAX_STEPS and self.cost(middle) <= cost
            low, high = (middle, high) if affordable else (low, middle)
        return low

    @cached_property
    def _costs(self) -> tuple[float, float, float]:
        """Of a whole step, of a step's expansion, and of one time within it."""
        dynamics, h = self.pilot.dynamics, _LENGTH if self.grading or self.pilot.stretches else constant(0.1)
        scheme = _with_generic_weights(self.pattern)
        expansion = scheme.expand(dynamics, h)
        return cost_of(dynamics, scheme.whole_step(dynamics, h)), cost_of(dynamics, expansion), len(expansion)


def _with_generic_weights(scheme: PolynomialScheme) -> PolynomialScheme:
    """Untrained weights are 0 in places, which would fold work away."""
    if isinstance(scheme, TaylorModel):
        return scheme.model_copy(update={"gates": [0.3] * len(scheme.terms)})
    assert isinstance(scheme, StageModel)
    mixes = [[[0.3 + j + 0.1 * i] for i in range(len(mix))] for j, mix in enumerate(scheme.network.mixes)]
    return scheme.model_copy(update={"network": scheme.network.model_copy(update={"mixes": mixes})})


def families(pilot: Pilot) -> list[Family]:
    shared, stiffness = [0] * len(pilot.system.x), pilot.peak_rate * pilot.horizon
    size = len(ordered(pilot.system.rates)) + 4 * len(shared)
    staged = {
        stages: StageModel(step=1, network=StageNetwork.untrained(stages, shared, mixes=mixes))
        for stages, mixes in _STAGES_AND_MIXES
        if stages <= max(_STEP_OPERATIONS / size, 5)
    }
    # One short step may cover a horizon of few time constants.
    first = min(4 if stiffness < 0.6 else 6 if stiffness < 1.5 else 10, max(staged))
    found = [Family(pilot, pattern, lead=stages == first) for stages, pattern in staged.items()]
    if pilot.peak_rate > 3 * pilot.mean_rate and stiffness > 20:
        found += [Family(pilot, staged.get(6, staged[5]), grading == 8, grading) for grading in (8, 2, 32)]
    if pilot.is_smooth and pilot.tol < 1e-6:
        # A Taylor series reaches any order, where trained stages stall near the sixth.
        orders = (6,) if size > 200 else (10, 8, 12)
        found += [Family(pilot, _taylor(order), lead=order == orders[0]) for order in orders]
    if stiffness > _STIFF:
        terms = [(power, j) for power in (1, 2, 3, 4) for j in range(3)]
        pattern = TaylorModel(order=4, step=1, base="rosenbrock", terms=terms)
        found += [Family(pilot, pattern, grading == 8, grading) for grading in (8, 32)]
    return found


def _taylor(order: int) -> TaylorModel:
    terms = [(order + k, j) for k in (1, 2) for j in range(3)]
    return TaylorModel(order=order, step=1, probe=(order + 1) / (order + 2), terms=terms)
