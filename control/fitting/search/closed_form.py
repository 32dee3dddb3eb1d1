"""Scales, offsets and noise levels in closed form, given the rest: variable projection.

These unknowns do not move the states, so a run with no sensitivities gives their normal equations. With normal noise
the cost is quadratic in a scale or an offset, and with log-normal noise in the logarithm of a scale, so one Newton
step is exact. The best noise level is the root mean square of its residuals.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from ....surrogate.symbolic.calculus import jacobian
from ....surrogate.symbolic.graph import ZERO, Node, free_variables, substitute, variable
from ..least_squares import NormalEquations
from ..problem import Gain, Problem
from ..shooting.layout import Derivatives, Layout

# Keeps the linear system regular where a scale has no effect, or two have the same.
_RIDGE = 1e-10
# The part of a long sum that rounding may have changed.
_ROUNDING = 1e-13


class Roles(NamedTuple):
    """Masks by unknown: those that outputs are `linear` in, `factors` of log-normal outputs, and noise `levels`."""

    linear: np.ndarray
    factors: np.ndarray
    levels: np.ndarray


class ClosedForm:
    """False if the problem has no such unknowns. Those with a prior, and those that are `held`, are left alone."""

    def __init__(self, problem: Problem, held: np.ndarray | bool = False) -> None:
        self.problem, unknowns = problem, problem.unknowns
        owners, usable = [name.partition("[")[0] for name in unknowns.names], unknowns.free & ~np.asarray(held)
        if problem.priors is not None:
            usable &= [marginal is None for marginal in problem.priors.marginals]
        linear, factors, levels = (usable & [owner in names for owner in owners] for names in _roles(problem.layout))
        self.roles = Roles(linear, factors & (unknowns.low > 0), levels & (unknowns.high > 0))

    def __bool__(self) -> bool:
        return any(mask.any() for mask in self.roles)

    def solve(self, values: np.ndarray, groups: np.ndarray, gain: Gain, derivatives: Derivatives) -> np.ndarray:
        """Overwrites these unknowns in `values`, and gives the cost there, as far as it can be foreseen."""
        steps = [self._scales] * bool((self.roles.linear | self.roles.factors).any())
        cost = np.full(len(values), np.nan)
        for step in [*steps, *[self._levels] * bool(self.roles.levels.any())]:
            equations = self.problem.measure(values, groups, gain, derivatives=derivatives)
            (rows,) = np.isfinite(equations.cost + equations.curvature.sum(axis=(1, 2))).nonzero()
            cost[:] = equations.cost
            with np.errstate(all="ignore"):
                values[rows], cost[rows] = step(values[rows], NormalEquations(*(part[rows] for part in equations)))
        return cost

    def _scales(self, values: np.ndarray, equations: NormalEquations) -> tuple[np.ndarray, np.ndarray]:
        unknowns, (chosen,) = self.problem.unknowns, (self.roles.linear | self.roles.factors).nonzero()
        in_logs, now = self.roles.factors[chosen], values[:, chosen]
        unit = np.where(in_logs, now, 1)
        gradient = equations.gradient[:, chosen] * unit
        curvature = equations.curvature[:, chosen[:, None], chosen] * unit[:, :, None] * unit[:, None, :]
        low, high = (
            np.where(in_logs, np.log(end[chosen] / now), end[chosen] - now) for end in (unknowns.low, unknowns.high)
        )
        step = _bounded_newton(gradient, curvature, low, high)
        change = (step * (2 * gradient + (curvature @ step[..., None])[..., 0])).sum(axis=1)
        values[:, chosen] = np.where((change < 0)[:, None], np.where(in_logs, now * np.exp(step), now + step), now)
        return unknowns.clip(values), equations.cost + np.fmin(change, 0)

    def _levels(self, values: np.ndarray, equations: NormalEquations) -> tuple[np.ndarray, np.ndarray]:
        """With N residuals of S squared levels in all, half the slope is (N - S)/s, and the curvature (N + S)/s^2."""
        unknowns, (chosen,) = self.problem.unknowns, self.roles.levels.nonzero()
        now = values[:, chosen]
        both, difference = equations.curvature[:, chosen, chosen] * now**2, equations.gradient[:, chosen] * now
        count, squares = (np.maximum(both + sign * difference, _ROUNDING * both) / 2 for sign in (1, -1))
        best = np.clip(now * np.sqrt(squares / count), unknowns.low[chosen], unknowns.high[chosen])
        values[:, chosen] = best = np.where(count > 0, best, now)
        change = 2 * count * np.log(best / now) + squares * ((now / best) ** 2 - 1)
        # Far below the best level, the cost is mostly these squares, and the change is known only so well.
        return values, equations.cost + change.sum(axis=1) + _ROUNDING * squares.sum(axis=1)


def _bounded_newton(gradient: np.ndarray, curvature: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Steps that would leave their bounds stop there, and the others are solved again."""
    diagonal = np.einsum("bii->bi", curvature)
    scale = np.where(diagonal > 1e-280, diagonal, np.inf) ** -0.5
    step, moving = np.zeros_like(gradient), np.ones(gradient.shape, bool)
    for _ in range(2):
        weights = scale * moving
        matrix = curvature * weights[:, :, None] * weights[:, None, :]
        np.einsum("bii->bi", matrix)[:] = 1 + _RIDGE
        right = -(gradient + (curvature @ step[..., None])[..., 0]) * weights
        wanted = step + weights * np.linalg.solve(matrix, right[..., None])[..., 0]
        bounded = np.clip(wanted, low, high)
        moving &= bounded == wanted
        step = np.where(moving, 0, bounded)
    return bounded


@functools.lru_cache(maxsize=32)
def _roles(layout: Layout) -> tuple[set[str], set[str], set[str]]:
    """The names of each role. An unknown has one only if it has the same in every output that reads it."""
    system, noise = layout.system, layout.noise
    static = {variable(layout.slots[slot]) for slot in layout.static_slots("static")}
    fitted = {name: system.output_nodes[name] for name in layout.outputs}
    found: dict[Node, set[str]] = {node: set() for node in static}
    for (name, output), censored in zip(fitted.items(), layout.censored, strict=True) if static else ():
        in_mean = [node for node in free_variables([output]) if node in static]
        gaussian = None if censored else noise.gaussian(name, fitted)
        if gaussian is None:
            arguments = noise.likelihood(name, fitted, variable("@measured")).arguments
            for node in static.intersection(free_variables([output, *arguments])):
                found[node].add("none")
            continue
        is_log, deviation = gaussian
        for node, slope in zip(in_mean, jacobian([output], in_mean)[0], strict=True):
            if is_log:
                found[node].add("factor" if _is_factor(node, output) else "none")
            else:
                rivals = [other for other in free_variables([slope]) if other in static]
                # Of a product of such unknowns, as in scale * (x + offset), one can be solved for.
                is_linear = all(node.label < other.label for other in rivals)
                found[node].add("linear" if is_linear else "none")
        in_deviation = [node for node in free_variables([deviation]) if node in static]
        for node in in_deviation:
            is_level = _is_factor(node, deviation) and node not in in_mean
            is_first = node is next(other for other in in_deviation if other not in in_mean) if is_level else False
            found[node].add("level" if is_first else "none")
    linear, factors, levels = (
        {n.label for n, roles in found.items() if roles == {r}} for r in ("linear", "factor", "level")
    )
    return linear, factors, levels


def _is_factor(node: Node, formula: Node) -> bool:
    """Whether the formula is this variable times something that does not read it."""
    ((slope,),) = jacobian([formula], [node])
    return node not in free_variables([slope]) and substitute([formula], {node: 0})[0] is ZERO
