"""A flow map in native code: `phi.compile()`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from operator import methodcaller
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..model.arguments import argument_names, arrange, batch_shape
from ..native.jacobians import JacobianKernel
from ..native.kernel import Kernel, Listing, as_rows
from ..support.errors import InputError, shorten, suggest
from ..symbolic.graph import if_less
from ..symbolic.program import Program

if TYPE_CHECKING:
    from .interface import FlowMap

_SINGLE, _DOUBLE = np.dtype(np.float32), np.dtype(np.float64)
_TIME = 2  # The place of t among the arguments.
_MAX_PLANS = 256


def is_single(x0: Any) -> bool:
    """Float32, or a narrower float; JAX's bfloat16 has the kind "V"."""
    dtype = getattr(x0, "dtype", _DOUBLE)
    return dtype.itemsize <= 4 and dtype.kind in "fV"


def is_fastest_time(flow: FlowMap, t: np.ndarray | None) -> bool:
    fastest = flow.fastest_time
    return fastest is not None and t is not None and not t.ndim and bool(t[()] == t.dtype.type(fastest))


class _Variant(NamedTuple):
    """What selects a kernel. `whole` says that t is the `fastest_time`."""

    checked: bool
    wrt: tuple[str, ...]
    dtype: np.dtype
    given_type: np.dtype
    whole: bool
    several_times: bool


class _Plan(NamedTuple):
    """All that follows from the shapes of the arguments, so that the next such call need not work it out."""

    kernel: Callable[[int], Kernel | JacobianKernel]
    attempts: int
    reshapes: list[tuple[int, tuple[int, ...]]]
    defaults: list[tuple[int, np.ndarray]]
    batch: tuple[int, ...]
    rows: int
    times: tuple[int, ...]


class NativeFlow:
    """phi's call on NumPy arrays: in float32 if `x0` is, and else in float64.

    A row outside the domain, or one that a solver cannot finish, is NaN. Each variant of the call is
    compiled on first use. Rows that fail in one of the map's `attempts` start over in the next.
    """

    def __init__(self, flow: FlowMap) -> None:
        self._flow, self.system, self.domain = flow, flow.system, flow.domain
        self._sizes = {group: len(names) for group, names in argument_names(self.system).items()}
        self._plans: dict[tuple[Any, ...], _Plan] = {}
        self._kernel = functools.cache(self._compiled)

    def __reduce__(self) -> tuple[Any, ...]:
        return methodcaller("compile"), (self._flow,)

    @functools.cached_property
    def is_wide(self) -> bool:
        """Whether the arithmetic is float64 whatever the arrays are."""
        return self._flow.attempts(_DOUBLE)[0](False).needs_float64

    @functools.cached_property
    def _widens_arrays(self) -> bool:
        """Float32 would round a clock such as Unix time to minutes."""
        return not self._flow.fits_float32 or (self.system.uses_time and self.is_wide)

    def __call__(self, x0: Any, theta: Any = None, t: Any = None, u: Any = None, *, start: Any = None) -> np.ndarray:
        return self._run(True, (), (x0, theta, t, u, start))[0]

    def step(self, x0: Any, theta: Any = None, t: Any = None, u: Any = None, *, start: Any = None) -> np.ndarray:
        """The same call with no check of the domain."""
        return self._run(False, (), (x0, theta, t, u, start))[0]

    def jacobians(
        self,
        x0: Any,
        theta: Any = None,
        t: Any = None,
        u: Any = None,
        *,
        start: Any = None,
        wrt: str | Iterable[str] = ("x0", "theta", "u", "t"),
        checked: bool = True,
    ) -> dict[str, np.ndarray]:
        """The state under "x", and its derivative under each name of `wrt`.

        A derivative has the shape of the state plus a last axis for the variables of x0, theta or u.
        """
        groups = tuple(dict.fromkeys([wrt] if isinstance(wrt, str) else wrt))
        for group in groups:
            if group not in ("x0", "theta", "u", "t"):
                raise InputError(
                    f"wrt: no derivative in {shorten(group)}. {suggest(str(group), ('x0', 'theta', 'u', 't'))}"
                )
        x, *blocks = self._run(checked, groups, (x0, theta, t, u, start))
        shapes = [x.shape if group == "t" else (*x.shape, self._sizes[group]) for group in groups]
        return {"x": x} | {g: block.reshape(shape) for g, block, shape in zip(groups, blocks, shapes, strict=True)}

    def _run(self, checked: bool, wrt: tuple[str, ...], given: tuple[Any, ...]) -> list[np.ndarray]:
        if not is_single(given[0]):
            return self._run_as(_DOUBLE, _DOUBLE, checked, wrt, given)
        if not self._widens_arrays:
            return self._run_as(_SINGLE, _SINGLE, checked, wrt, given)
        results = self._run_as(_DOUBLE, _SINGLE, checked, wrt, given)
        return [result.astype(_SINGLE) for result in results] if self._flow.fits_float32 else results

    def _run_as(
        self, dtype: np.dtype, given_type: np.dtype, checked: bool, wrt: tuple[str, ...], given: tuple[Any, ...]
    ) -> list[np.ndarray]:
        try:
            arrays: list[Any] = [None if value is None else np.asarray(value, dtype) for value in given]
        except (TypeError, ValueError):
            arrange(self.system, np, dtype, *given)
            raise
        whole = "t" not in wrt and is_fastest_time(self._flow, arrays[_TIME])
        key = (checked, wrt, dtype, given_type, whole, *[None if array is None else array.shape for array in arrays])
        kernel, attempts, reshapes, defaults, batch, rows, times = self._plans.get(key) or self._plan(key, arrays)
        for i, shape in reshapes:
            arrays[i] = arrays[i].reshape(shape)
        for i, default in defaults:
            arrays[i] = default
        order = None
        if len(batch) > 1:
            arrays = [array if i == _TIME else as_rows(array, batch) for i, array in enumerate(arrays)]
        if times and not (arrays[_TIME][0, 1:] >= arrays[_TIME][0, :-1]).all():
            order = np.argsort(arrays[_TIME].ravel())
            arrays[_TIME] = arrays[_TIME][:, order]
        results = kernel(0).results(arrays, rows, times)
        for attempt in range(1, attempts):
            if results[0].size and math.isnan(results[0].min()):
                failed = np.flatnonzero(np.isnan(results[0].reshape(rows, -1)).any(axis=1))
                chosen = [array[failed] if array.ndim == 2 and len(array) > 1 else array for array in arrays]
                for result, second in zip(results, kernel(attempt).results(chosen, len(failed), times), strict=True):
                    result[failed] = second
        if order is not None:
            results = [result.take(np.argsort(order), axis=1) for result in results]
        if not batch:
            return [result[0] for result in results]
        return results if len(batch) == 1 else [result.reshape(batch + result.shape[1:]) for result in results]

    def _plan(self, key: tuple[Any, ...], arrays: list[Any]) -> _Plan:
        checked, wrt, dtype, given_type, whole = key[:5]
        arranged = arrange(self.system, np, dtype, *arrays)
        batch, times = batch_shape(arranged), arranged["t"].shape[:-1]
        shapes = [array.shape for array in arranged.values()]
        shapes[_TIME] = (1, *times, 1)
        if arrays[-1] is not None:
            shapes[-1] = (*arrays[-1].shape, 1)
        reshapes = [(i, shape) for i, shape in enumerate(shapes) if arrays[i] is not None and arrays[i].shape != shape]
        # An absent group is either empty, and never read, or the clock at its default.
        defaults = [(i, np.array([self.system.t0], dtype)) for i, array in enumerate(arrays) if array is None]
        kernel = functools.partial(self._kernel, _Variant(checked, wrt, dtype, given_type, whole, bool(times)))
        attempts = 1 if whole else len(self._flow.attempts(given_type))
        if len(self._plans) >= _MAX_PLANS:
            self._plans.clear()
        return self._plans.setdefault(key, _Plan(kernel, attempts, reshapes, defaults, batch, math.prod(batch), times))

    def _compiled(self, variant: _Variant, attempt: int) -> Kernel | JacobianKernel:
        key = self._flow.content and f"{variant} {attempt} {self._flow.content}"
        build = functools.partial(self._program, variant, attempt)
        if variant.wrt:
            return JacobianKernel(build, variant.wrt, variant.dtype, key)
        return Kernel.cached(key, lambda: Listing.of(build(), variant.dtype))

    def _program(self, variant: _Variant, attempt: int) -> Program:
        flow = self._flow
        if variant.whole and flow.fastest_time is not None:
            program = flow.program_at(flow.fastest_time)
        else:
            program = flow.attempts(variant.given_type)[attempt](variant.several_times)
        if variant.checked:
            # With t last, the rest of the test is made once for all times.
            groups = dict(sorted(program.inputs.items(), key=lambda item: item[0] == "t"))
            factor = if_less(0, self.domain.indicator(groups), 1, math.nan)
            program = replace(program, outputs={"x": [x * factor for x in program.outputs["x"]]})
        return program
