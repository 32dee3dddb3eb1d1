"""The families of steps that the search chooses from, with cheap forecasts of their error and cost."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..learned.scheme import MAX_STEPS
from ..learned.stepping import LENGTH
from ..learned.taylor_model import TaylorModel
from ..model.system import System
from ..symbolic.graph import Node, constant, dependents, ordered
from .gates import capped, constant_gates
from .pilot import Pilot
from .residuals import StepLoss, Steps, step_errors

# In fused multiply-adds of a vectorised kernel. Other functions go through the C library.
_PRICES = {"neg": 0, "add": 1, "sub": 1, "mul": 1, "less": 2, "floor": 2, "div": 5, "inv0": 7, "sqrt": 5, "rsqrt": 5}
_PRICES |= {"sin": 14, "cos": 14, "exp": 14, "log": 20, "tanh": 25, "pow": 40}
_LIBRARY_PRICE = 200
_GRID = sorted({round(1.5**k) for k in range(23)} | {4, MAX_STEPS - 100})


def price(system: System, outputs: Sequence[Node]) -> float:
    """The work of one step. What depends on the parameters alone is done once, and is left out."""
    order = ordered(outputs)
    moving = dependents(order, [*system.x, LENGTH])
    nodes = [node for node in order if node.args and node in moving]
    fused = sum(node.op in ("add", "sub") and any(arg.op == "mul" for arg in node.args) for node in nodes)
    return sum(_PRICES.get(node.op, _LIBRARY_PRICE) for node in nodes) - fused + 4


def _round_up(length: float) -> float:
    """To 11 bits, so that float32 adds steps without rounding."""
    mantissa, exponent = math.frexp(length * (1 - 1e-12))
    return max(math.ldexp(math.ceil(mantissa * 2048) / 2048, exponent), length)


@dataclass(frozen=True)
class Size:
    """A network. `hope` is how much better than constant gates it may be, until one has been tried."""

    features: int
    width: int
    hope: float


SIZES = (Size(2, 2, 1.5), Size(4, 4, 8), Size(6, 8, 30))


class Family:
    """A base, an order and the terms of a remainder, at any resolution: the horizon over the longest step.

    With `grading`, steps start short enough for the fastest transient and grow.
    """

    def __init__(self, pilot: Pilot, pattern: TaylorModel, grading: float | None = None) -> None:
        self.pilot, self.grading, self.stiff = pilot, grading, pattern.base == "rosenbrock"
        self.pattern = pattern.model_copy(update={"centres": pilot.centres})
        self.forecast_at = functools.cache(self._forecast_at)
        # Beyond its region of stability, a polynomial can be accurate in one step and explode in many.
        self.coarsest = 1 if self.stiff else max(1, int(pilot.mean_rate * pilot.horizon / (2.5 + 0.6 * pattern.order)))
        self.slope = pattern.order + 1 if pilot.system.is_smooth and not self.stiff else 2.5

    def scheme(self, resolution: int) -> TaylorModel:
        step = _round_up(self.pilot.horizon / resolution)
        if not self.grading:
            return self.pattern.model_copy(update={"step": step})
        coarseness = min(self.grading / resolution, 4)
        first = min(coarseness / 2 / self.pilot.peak_rate, step)
        return self.pattern.model_copy(update={"step": step, "first_step": first, "growth": 1 + coarseness})

    def count(self, resolution: int) -> int:
        """About the number of steps."""
        if not self.grading:
            return resolution
        scheme = self.scheme(resolution)
        return resolution + round(math.log(scheme.step / (scheme.first_step or scheme.step), scheme.growth))

    def fits(self, resolution: int) -> bool:
        return self.count(resolution) <= _GRID[-1]

    @cached_property
    def grid(self) -> list[int]:
        """The resolutions at which forecasts are worked out."""
        return [point for point in _GRID if self.fits(point)]

    @cached_property
    def loss(self) -> StepLoss:
        return StepLoss(self.pilot.system, self.pattern, self.pilot.exact if self.stiff else None)

    def sample(self, resolution: int, rows: np.ndarray) -> tuple[Steps, np.ndarray]:
        mesh = np.array(self.scheme(resolution).mesh(self.pilot.horizon))
        steps = self.pilot.steps(mesh, rows)
        return steps, self.loss.triangles(steps, math.sqrt(resolution))

    def _forecast_at(self, resolution: int) -> float:
        """For hard trajectories, the sum of the errors of the steps under constant gates, in multiples of tol."""
        _, triangles = self.sample(resolution, np.resize(self.pilot.hard, max(200, 1_200 // len(self.pilot.spans))))
        usable = np.isfinite(triangles).all(axis=(1, 2))
        if usable.mean() < 0.95:
            return 1e30
        gates, triangles = constant_gates(triangles[usable]), triangles[usable]
        errors = step_errors(capped(triangles, step_errors(triangles, gates)), gates)
        return math.sqrt(np.square(errors).mean() / resolution) * self.count(resolution) / self.pilot.tol + 1e-30

    def forecast(self, resolution: int) -> float:
        above = next(i for i, point in enumerate(self.grid) if point >= resolution or point == self.grid[-1])
        points = self.grid[above - (self.grid[above] > resolution) : above + 1]
        return math.exp(np.interp(math.log(resolution), np.log(points), np.log([*map(self.forecast_at, points)])))

    def resolution_for(self, allowed: float, hint: int, most: float) -> int | None:
        """The least resolution, up to `most`, whose forecast is within `allowed`."""
        grid = [point for point in self.grid if 1.5 * point >= self.coarsest]
        if not grid or self.coarsest > min(most, grid[-1]):
            return None
        i = min(sum(point < min(hint, most) for point in grid), len(grid) - 1)
        while self.forecast_at(grid[i]) > allowed:
            if grid[i] >= most or i + 1 == len(grid):
                return None
            i += 1
        while i and self.forecast_at(grid[i - 1]) <= allowed:
            i -= 1
        between = np.unique(np.linspace(grid[max(i - 1, 0)], grid[i], 16).round()).astype(int).tolist()
        return max(
            self.coarsest, next(point for point in between if point == grid[i] or self.forecast(point) <= allowed)
        )

    @cached_property
    def _base_price(self) -> float:
        system = self.pilot.system
        coefficients, directions = self.pattern.parts(system, LENGTH if self.grading else constant(0.1))
        vectors = [*coefficients, *(directions[j] for _, j in self.pattern.terms)]
        sums = len(system.states) * (len(coefficients) + 1 + len(self.pattern.terms))
        return price(system, [node for vector in vectors for node in vector]) + sums

    def step_price(self, size: Size) -> float:
        return self._base_price + size.width * (size.features + len(self.pattern.terms) + 7) + 20 * bool(self.grading)


def _taylor(order: int, probe: bool) -> TaylorModel:
    terms = [(order + k, j) for k in (1, 2) for j in range(3)]
    return TaylorModel(order=order, step=1, probe=(order + 1) / (order + 2) if probe else None, terms=terms)


def families(pilot: Pilot) -> list[Family]:
    system, stiffness = pilot.system, pilot.peak_rate * pilot.horizon
    large = len(ordered(system.rates)) > 150
    if not system.is_smooth:
        patterns = [_taylor(order, True) for order in ((3,) if large else (2, 3, 5))]
    elif large:
        patterns = [_taylor(order, True) for order in (4, 6)]
    else:
        orders = (4, 6, 8, 10, 12) if pilot.tol < 1e-6 else range(2, 9)
        patterns = [_taylor(order, probe) for probe in (True, False) for order in orders if probe or order > 2]
    found = [Family(pilot, pattern) for pattern in patterns]
    if pilot.peak_rate > 3 * pilot.mean_rate and stiffness > 20:
        found += [Family(pilot, _taylor(4, True), grading) for grading in (2, 8, 32)]
    if stiffness > 100:
        terms = [(power, j) for power in (1, 2, 3, 4) for j in range(3)]
        pattern = TaylorModel(order=4, step=1, base="rosenbrock", terms=terms)
        found = [Family(pilot, pattern, grading) for grading in (2, 8, 32, 256)] + found
    return found
