"""The flow map: what `Surrogate` and `Solver` share, and all that fitting and control rely on."""

from __future__ import annotations

import abc
import functools
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ..model.domain import Domain
from ..model.system import System
from ..support.errors import InputError
from ..symbolic.program import Program
from .compiled import NativeFlow

if TYPE_CHECKING:
    from jax import Array

NEEDS_FLOAT64 = (
    "This flow map holds its accuracy only in float64. "
    'Call jax.config.update("jax_enable_x64", True) and pass float64 arrays, or use phi.compile().'
)


class FlowMap(abc.ABC):
    """`phi(x0, theta, t)`: the state at time `t` after starting in `x0`.

    `x0` is `(..., n)`, `theta` is `(..., p)` and `u` is `(..., m)`; leading axes broadcast. A scalar `t`
    gives `(..., n)`, and `k` times give `(..., k, n)`. `start` sets the clock of equations that use `t`.

    A subclass never changes once it is made, and need give only `program`: every way to call it is derived from that.
    JAX is imported on the first call that needs it.
    """

    system: System
    domain: Domain

    def __new__(cls, *_: Any, **__: Any) -> Self:
        if "jax" in sys.modules:
            _register_with_jax(cls)
        return super().__new__(cls)

    def __call__(self, x0: Any, theta: Any = None, t: Any = None, u: Any = None, *, start: Any = None) -> Array:
        """Outside the domain, an eager call raises `DomainError` and a traced call gives NaN for that row."""
        from .jax_calls import call

        return call(self, True, x0, theta, t, u, start)

    def step(self, x0: Any, theta: Any = None, t: Any = None, u: Any = None, *, start: Any = None) -> Array:
        """The same call with no check of the domain, for optimisers, which cannot live with NaN."""
        from .jax_calls import call

        return call(self, False, x0, theta, t, u, start)

    def inside(self, x0: Any, theta: Any = None, t: Any = 0.0, u: Any = None, *, start: Any = None) -> Array:
        """Whether each row, and each time, lies in the domain."""
        from .jax_calls import inside

        return inside(self, x0, theta, t, u, start)

    def compile(self) -> NativeFlow:
        """The same call in native code, with NumPy arrays in and out."""
        return _compiled(self)

    @abc.abstractmethod
    def program(self, resumable: bool = False) -> Program:
        """The unchecked map as a scalar graph, from `argument_nodes(system)` to the output "x"."""

    def attempts(self, dtype: np.dtype) -> Sequence[Callable[[bool], Program]]:
        """Stand-ins for `program` to try in turn: a row that is NaN in one starts over in the next.

        `dtype` is the type to which the caller may have rounded the arguments.
        """
        return [self.program]

    @property
    def fastest_time(self) -> float | None:
        """The `t`, if there is one, for which `program_at` is cheaper than `program`."""
        return None

    def program_at(self, t: float) -> Program:
        """As `program`, but only for this `t`. It may ignore that input, and so has no derivative in it."""
        return self.program()

    @property
    def fits_float32(self) -> bool:
        """Whether its arguments and results may be rounded to float32, even if its arithmetic may not."""
        return True

    def in_float32(self) -> FlowMap:
        """The same map for a device whose arithmetic is float32."""
        if self.program().needs_float64:
            raise InputError(NEEDS_FLOAT64)
        return self

    @property
    def array_form(self) -> Callable[[Array, Array, Array], Array] | None:
        """`system.x` from JAX arrays of `system.x`, `system.p` and `t`, for a map that is better off as matrices."""
        return None

    def explain_failure(self, arguments: dict[str, np.ndarray], states: np.ndarray) -> None:  # noqa: B027
        """May raise an error that says why some `states` of an eager call are not finite."""

    @property
    def content(self) -> str | None:
        """All that the map depends on, if it can say that. What is compiled from it can then go into the cache."""
        return None

    @property
    def key(self) -> Hashable:
        """Flow maps with equal keys are equal, and share their compiled code."""
        return self.content or id(self)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, type(self)) and self.key == other.key)

    def __hash__(self) -> int:
        return hash(self.key)


# A controller or a fit may go round a few flow maps. One that drops out finds its kernels in the cache again.
_compiled = functools.lru_cache(maxsize=64)(NativeFlow)


@functools.cache
def _register_with_jax(kind: type[FlowMap]) -> None:
    """So that a flow map may be an argument of a jitted function."""
    import jax

    jax.tree_util.register_static(kind)
