"""The flow map: what `Surrogate` and `Solver` share, and all that fitting and control rely on."""

from __future__ import annotations

import abc
import functools
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..model.arguments import arrange, joined
from ..model.domain import Domain
from ..model.system import System
from ..support.devices import cpu, on_cpu
from ..symbolic.program import Program

if TYPE_CHECKING:
    from .compiled import NativeFlow


class FlowMap(eqx.Module):
    """`phi(x0, theta, t)`: the state at time `t` after starting in `x0`.

    `x0` is `(..., n)`, `theta` is `(..., p)` and `u` is `(..., m)`; leading axes broadcast. A scalar `t`
    gives `(..., n)`, and `k` times give `(..., k, n)`. `start` sets the clock of equations that use `t`.
    """

    system: System = eqx.field(static=True)
    domain: Domain = eqx.field(static=True)

    def __call__(self, x0: Any, theta: Any = None, t: Any = None, u: Any = None, *, start: Any = None) -> Array:
        """Outside the domain, an eager call raises `DomainError` and a traced call gives NaN for that row."""
        given = (x0, theta, t, u, start)
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(given)):
            return _checked(self, self._arranged(*given))
        arrays = arrange(self.system, np, _float_type(x0), *given)
        self.domain.require(arrays)
        # Arrays that JAX holds elsewhere keep their device and sharding. Others need not travel to an accelerator.
        elsewhere = isinstance(x0, Array) and x0.devices() != {cpu()}
        return self._eager(self._arranged(*given)) if elsewhere else on_cpu(self._eager)(arrays)

    def step(self, x0: Any, theta: Any = None, t: Any = None, u: Any = None, *, start: Any = None) -> Array:
        """The same call with no check of the domain, for optimisers, which cannot live with NaN."""
        return _unchecked(self, self._arranged(x0, theta, t, u, start))

    def inside(self, x0: Any, theta: Any = None, t: Any = 0.0, u: Any = None, *, start: Any = None) -> Array:
        """Whether each row, and each time, lies in the domain."""
        return _inside(self.domain, self._arranged(x0, theta, t, u, start))

    def compile(self) -> NativeFlow:
        """The same call in native code, with NumPy arrays in and out."""
        from .compiled import NativeFlow

        return NativeFlow(self)

    @abc.abstractmethod
    def program(self, resumable: bool = False) -> Program:
        """The unchecked map as a scalar graph, from `argument_nodes(system)` to the output "x"."""

    @property
    def fastest_time(self) -> float | None:
        """The `t`, if there is one, for which `program_at` is cheaper than `program`."""
        return None

    def program_at(self, t: float) -> Program:
        """As `program`, but only for this `t`. It may ignore that input, and so has no derivative in it."""
        return self.program()

    @abc.abstractmethod
    def advance(self, x: Array, p: Array, t: Array) -> Array:
        """`system.x` at `t`, a scalar or `(k,)`. `x` and `p` hold `system.x` and `system.p` with equal leading axes."""

    def _eager(self, arrays: dict[str, Any]) -> Array:
        return _unchecked(self, arrays)

    def _arranged(self, x0: Any, *others: Any) -> dict[str, Array]:
        return arrange(self.system, jnp, _float_type(x0), x0, *others)


def _float_type(x0: Any) -> np.dtype:
    dtype = getattr(x0, "dtype", None)
    single = dtype is not None and jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize <= 4
    return jax.dtypes.canonicalize_dtype(np.float32 if single else np.float64)


@jax.jit
def _unchecked(flow: FlowMap, arrays: dict[str, Array]) -> Array:
    return flow.advance(*joined(jnp, arrays))[..., : len(flow.system.states)]


@jax.jit
def _checked(flow: FlowMap, arrays: dict[str, Array]) -> Array:
    x = _unchecked(flow, arrays)
    # A product, so that derivatives outside the domain are NaN as well.
    return x * jnp.where(_inside(flow.domain, arrays), 1, jnp.nan).astype(x.dtype)[..., None]


def _inside(domain: Domain, arrays: dict[str, Array]) -> Array:
    rows = functools.reduce(jnp.logical_and, [domain.contains(g, v) for g, v in arrays.items() if g != "t"])
    times = domain.contains("t", arrays["t"])
    return rows[..., None] & times if times.ndim else rows & times
