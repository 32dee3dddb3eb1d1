"""The paper's losses at one collocation point, as residuals that the exact solution makes zero.

Time is the fraction s of the horizon T, and c_k(x) = T^k f_k(x) / k! stands for the k-th Lie derivative f_k.
The network of a Taylor model then stands for T^(m+1) R_m / (m+1)!.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import roots_jacobi

from ..learned.paper_network import horner
from ..model.system import System
from ..symbolic.calculus import taylor_coefficients
from ..symbolic.graph import Function
from ..symbolic.metal_operations import PORTABLE

QUADRATURE_NODES = 8

# From s and an order to the learned function's k-th derivative over k!, for k up to that order.
Curve = Callable[[Array, int], list[Array]]


class Point(NamedTuple):
    """`terms` holds c_0 to c_(m+1) at the start, which do not depend on the weights. They include the clock."""

    terms: Any
    p: Any
    s: Any


class Losses:
    """f sees states clamped to `[low, high]`, so that an untrained network cannot reach a pole or a negative root."""

    def __init__(self, system: System, horizon: float, order: int, low: np.ndarray, high: np.ndarray) -> None:
        self.order, self.n, self.low, self.high = order, len(system.states), low, high
        self._inputs = [*system.x, *system.p]
        self._terms = taylor_coefficients(system.x, system.rates, order + 1, horizon)

    def points(self, x: np.ndarray, p: np.ndarray, s: np.ndarray) -> Point:
        """On the host, for one sample a row."""
        terms = Function(self._inputs, [node for vector in self._terms for node in vector]).on_arrays(x.T, p.T)
        return Point(terms.T.reshape(len(x), self.order + 2, -1), p, s)

    def of(self, method: str) -> Callable[[Curve, Point], list[Array]]:
        return {"pinn": self.pinn, "ho-pinn": self.ho_pinn, "tm-pinn": self.tm_pinn, "tm-pinn-nq": self.tm_pinn_nq}[
            method
        ]

    def pinn(self, phi: Curve, point: Point) -> list[Array]:
        """L_i and L_g."""
        return self._derivatives(phi, point, 1)

    def ho_pinn(self, phi: Curve, point: Point) -> list[Array]:
        """L_i, L_g, and L_2 to L_m."""
        return self._derivatives(phi, point, self.order)

    def tm_pinn(self, remainder: Curve, point: Point) -> list[Array]:
        """L_ri and L_rg."""
        m, s = self.order, point.s
        *known, following = self._starting_terms(point)
        value, slope = remainder(s, 1)
        terms = [*known, value]
        rate = horner([*(k * terms[k] for k in range(1, m + 2)), slope], s)
        (field,) = self._lie(range(1, 2), horner(terms, s), point, s)
        return [remainder(jnp.zeros_like(s), 0)[0] - following, rate - field]

    def tm_pinn_nq(self, remainder: Curve, point: Point) -> list[Array]:
        """The remainder against its integral form, by the Gauss rule for the weight (1 - alpha)^m."""
        m, known = self.order, self._starting_terms(point)[:-1]
        nodes, weights = (array.astype(point.s.dtype) for array in roots_jacobi(QUADRATURE_NODES, m, 0))

        def integrand(s: Array) -> Array:
            return self._lie(range(m + 1, m + 2), horner([*known, *remainder(s, 0)], s), point, s)[0]

        values = jax.vmap(integrand)(point.s * (nodes + 1) / 2)
        return [remainder(point.s, 0)[0] - jnp.sum(values * (weights / weights.sum())[:, None], axis=0)]

    def _derivatives(self, phi: Curve, point: Point, order: int) -> list[Array]:
        x, *series = phi(point.s, order)
        wanted = self._lie(range(1, order + 1), x, point, point.s)
        start = phi(jnp.zeros_like(point.s), 0)[0] - self._starting_terms(point)[0]
        return [start, *(got - term for got, term in zip(series, wanted, strict=True))]

    def _starting_terms(self, point: Point) -> list[Array]:
        return [term[: self.n] for term in jnp.unstack(point.terms)]

    def _lie(self, orders: range, x: Array, point: Point, s: Array) -> list[Array]:
        """c_k(x) for each of the orders."""
        x = jnp.minimum(jnp.maximum(x, self.low.astype(x.dtype)), self.high.astype(x.dtype))
        start, duration, *_ = jnp.unstack(point.terms)
        clock = (start + s * duration)[self.n :]
        function = Function(self._inputs, [node for k in orders for node in self._terms[k][: self.n]])
        values = function([value for part in (x, clock, point.p) if len(part) for value in jnp.unstack(part)], PORTABLE)
        return list(jnp.unstack(jnp.stack([jnp.asarray(value, x.dtype) for value in values]).reshape(-1, self.n)))
