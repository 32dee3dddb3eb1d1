"""The independent solution that validates a network: finite differences in space, and LSODA in time."""

import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.integrate import ODEintWarning, odeint

from ..support.errors import SolverError
from ..symbolic.calculus import jacobian
from ..symbolic.graph import Function, absolute, dot, variables
from .model import Evolution
from .posedness import binding_conditions, require_compatible, require_posed

STENCIL = 9
CELLS = (32, 64, 128, 256, 512, 1024, 2048)
_STEPS_BETWEEN_TIMES = 2_000
# A boundary value relaxes to its condition this many times within the horizon.
_RELAXATION = 1e10


@dataclass(frozen=True)
class Solution:
    """`jets[k, i, j, m]` is the k-th derivative in space of field i at `t[j]` and `x[m]`."""

    theta: np.ndarray
    x: np.ndarray
    t: np.ndarray
    jets: np.ndarray

    @property
    def values(self) -> np.ndarray:
        return self.jets[0]

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Over time and space, the last two axes."""
        return np.trapezoid(np.trapezoid(values, self.x), self.t) / (np.ptp(self.x) * np.ptp(self.t))

    @property
    def spread(self) -> np.ndarray:
        """Each field's standard deviation. A field that stays constant gets a small share of its size."""
        variance = self.mean((self.values - self.mean(self.values)[:, None, None]) ** 2)
        size = np.abs(self.values).max(axis=(1, 2))
        return np.where(size > 0, np.maximum(np.sqrt(variance), 1e-5 * size), 1e-30)

    def distance(self, values: np.ndarray) -> np.ndarray:
        """Each field's root mean square difference from `values`."""
        return np.sqrt(self.mean((values - self.values) ** 2))


def solve(model: Evolution, theta: np.ndarray, accuracy: float, times: int = 41) -> Solution:
    """Halves the cells until two grids agree within `accuracy`, relative to each field's spread.

    On the finest grid, five times that is enough.
    """
    # Diffusion does most of its work early.
    share = np.linspace(0, 1, times)
    share *= 0.25 + 0.75 * share
    t = model.period[0] + model.horizon * np.union1d(share, share[1] * 0.4 ** np.arange(6))
    coarse, change, failures = None, math.inf, 0
    for cells in CELLS:
        fine = _integrate(model, theta, t, cells, max(accuracy / 30, 1e-11), coarse)
        failures += fine is None
        if failures > 2:
            break
        if fine is not None and coarse is not None:
            change = (coarse.distance(fine.values[..., ::2]) / fine.spread).max()
            if change <= accuracy * (5 if cells == CELLS[-1] else 1):
                require_posed(model, theta, fine.x, t, fine.jets)
                require_compatible(model, theta, fine.x, t, fine.jets, fine.spread)
                return fine
        coarse = fine
    if coarse is None:
        raise SolverError(
            f"The solution blows up or becomes undefined{model.describe(theta)}. "
            "Check the signs and the boundary conditions, or shorten the horizon."
        )
    raise SolverError(
        f"The solution has a jump or a layer that {CELLS[-1]:,} cells do not resolve{model.describe(theta)}: "
        f"the last two grids differ by {change:.1e}. Smooth the start, add diffusion, shorten the horizon or raise tol."
    )


def _grid(model: Evolution, cells: int) -> tuple[np.ndarray, list[sparse.csr_array]]:
    """The nodes, and a matrix for each derivative. Between two ends, Chebyshev nodes keep wide stencils stable."""
    low, high = model.interval
    share = np.linspace(0, 1, cells + 1)
    rows = np.arange(cells + (not model.periodic))
    columns = rows[:, None] + np.arange(STENCIL) - STENCIL // 2
    if model.periodic:
        offsets, columns = (columns - rows[:, None]) / cells, columns % cells
    else:
        share = np.sin(share * np.pi / 2) ** 2
        columns = np.clip(columns[:, :1], 0, len(rows) - STENCIL) + np.arange(STENCIL)
        offsets = share[columns] - share[:, None]
    width = np.abs(offsets).max(axis=1, keepdims=True)
    weights = np.linalg.inv((offsets / width)[..., None] ** np.arange(STENCIL))
    places = (rows.repeat(STENCIL), columns.ravel())
    matrices = [
        sparse.csr_array(((weights[:, k] * math.factorial(k) / (width * (high - low)) ** k).ravel(), places))
        for k in range(1, model.order + 1)
    ]
    # Times the speed of waves, this turns the central first derivative into an upwind one of seventh order.
    cell = (np.ptp(offsets[:, 3:6], axis=1) / 2 * (high - low))[:, None]
    binomial = [(-1) ** j * math.comb(STENCIL - 1, j) for j in range(STENCIL)]
    damping = (offsets[:, [STENCIL // 2]] == 0) * binomial / (-280 * cell)
    identity = sparse.eye_array(len(rows), format="csr")
    return low + (high - low) * share, [identity, *matrices, sparse.csr_array((damping.ravel(), places))]


class _Lines:
    """The method of lines. The unknowns run node by node, so that the Jacobian is banded."""

    def __init__(self, model: Evolution, theta: np.ndarray, t: np.ndarray, cells: int) -> None:
        self.model, self.theta = model, theta
        self.x, matrices = _grid(model, cells)
        self.count, fields = matrices[0].shape[0], len(model.states)
        nodes = np.arange(self.count)
        # Taking nodes from both ends in turn makes a ring banded too.
        self.nodes = np.column_stack([nodes, nodes[::-1]]).ravel()[: self.count] if model.periodic else nodes
        self.derivatives = sparse.vstack([m[self.nodes][:, self.nodes] for m in matrices], format="csr")
        self.entries = self.derivatives.tocoo()
        self.band = fields * STENCIL * (1 + model.periodic) - 1
        damping = variables("damping", fields)
        unknowns = [*model.unknowns, *damping]
        inputs = [*model.arguments, *unknowns]
        flux = jacobian(model.rates, model.jets[1])
        speeds = [absolute(dot(row, column)) ** 0.5 for row, column in zip(flux, zip(*flux, strict=True), strict=True)]
        rates = [rate + speed * term for rate, speed, term in zip(model.rates, speeds, damping, strict=True)]
        self.inner = Function(inputs, rates)
        self.inner_slopes = Function(inputs, [d for row in jacobian(rates, unknowns) for d in row])
        self.places = self.x[self.nodes]
        self.start = Function(model.arguments, model.initial).on_arrays([self.places, t[0]], theta).T.ravel()
        # The start, held for all times, shows which way the field flows.
        held = self.on_grid([self.start]).repeat(len(t), axis=2)
        require_posed(model, theta, self.x, t[:1], held[:, :, :1])
        self.ends = [
            (node, field, Function(inputs, [condition, *jacobian([condition], unknowns)[0]]))
            for node, conditions in zip((0, -1), binding_conditions(model, theta, self.x, t, held), strict=True)
            for field, condition in conditions.items()
        ]
        self.own = np.array([[m[node, node] for m in matrices] for node in (0, self.count - 1)])

    def jets(self, y: np.ndarray) -> np.ndarray:
        """Order by field by node."""
        fields = len(self.model.states)
        return (self.derivatives @ y.reshape(-1, fields)).reshape(-1, self.count, fields).swapaxes(1, 2)

    def on_grid(self, path: Iterable[np.ndarray]) -> np.ndarray:
        """The jets of a `Solution`, whose nodes rise and include both ends."""
        jets = np.stack([self.jets(y)[:-1] for y in path], axis=2)
        return jets[..., np.argsort(self.nodes)[np.arange(len(self.x)) % self.count]]

    def _end_rates(self, t: float, jets: np.ndarray) -> list[tuple[int, int, np.ndarray]]:
        """For each boundary value, its rate and then that rate's partial derivatives."""
        found = []
        for node, field, condition in self.ends:
            terms = np.array(condition([self.x[node], t, *self.theta, *jets[..., node].ravel()]))
            slope = terms[1:].reshape(jets.shape[:2])[:, field] @ self.own[node]
            found.append((node, field, terms * (-_RELAXATION / self.model.horizon / slope)))
        return found

    def rates(self, y: np.ndarray, t: float) -> np.ndarray:
        jets = self.jets(y)
        rates = np.empty((self.count, jets.shape[1]))
        for field, rate in enumerate(self.inner([self.places, t, *self.theta, *jets.reshape(-1, self.count)])):
            rates[:, field] = rate
        for node, field, terms in self._end_rates(t, jets):
            rates[node, field] = terms[0]
        return rates.ravel()

    def banded_jacobian(self, y: np.ndarray, t: float) -> np.ndarray:
        jets = self.jets(y)
        fields = jets.shape[1]
        slopes = self.inner_slopes.on_arrays([self.places, t], self.theta, jets.reshape(-1, self.count))
        slopes = slopes.reshape(fields, *jets.shape)
        for node, field, terms in self._end_rates(t, jets):
            slopes[field, ..., node] = terms[1:].reshape(jets.shape[:2])
        order, node = np.divmod(self.entries.row, self.count)
        rows = node[:, None, None] * fields + np.arange(fields)[:, None]
        columns = self.entries.col[:, None, None] * fields + np.arange(fields)
        terms = slopes[:, order, :, node] * self.entries.data[:, None, None]
        places = (rows - columns + self.band) * len(y) + columns
        return np.bincount(places.ravel(), terms.ravel(), (2 * self.band + 1) * len(y)).reshape(-1, len(y))


def _integrate(
    model: Evolution, theta: np.ndarray, t: np.ndarray, cells: int, tolerance: float, coarse: Solution | None
) -> Solution | None:
    """The `coarse` solution tells each field's scale."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", ODEintWarning)
        lines = _Lines(model, theta, t, cells)
        atol: float | np.ndarray
        if coarse is None:
            rtol, atol = tolerance, tolerance * (np.abs(lines.start).max() or 1) / 100
        else:
            rtol, atol = 1e-13, np.tile(tolerance * coarse.spread, lines.count)
        path, info = odeint(
            lines.rates,
            lines.start,
            t,
            Dfun=lines.banded_jacobian,
            ml=lines.band,
            mu=lines.band,
            rtol=rtol,
            atol=atol,
            mxstep=_STEPS_BETWEEN_TIMES,
            full_output=True,
        )
    if info["message"] != "Integration successful." or not np.isfinite(path).all():
        return None
    return Solution(theta, lines.x, t, lines.on_grid(path))
