"""A flow map in native code: `phi.compile()`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..model.arguments import argument_names, arrange, batch_shape
from ..native.jacobians import JacobianKernel
from ..native.kernel import Kernel, as_rows
from ..support.errors import InputError, shorten, suggest
from ..symbolic.graph import if_less
from ..symbolic.program import Program

if TYPE_CHECKING:
    from .interface import FlowMap

_SINGLE, _DOUBLE = np.dtype(np.float32), np.dtype(np.float64)
_TIME = 2  # The place of t among the arguments.
_MAX_PLANS = 256


class _Plan(NamedTuple):
    """All that follows from the shapes of the arguments, so that the next such call need not work it out."""

    kernel: Callable[[int], Kernel | JacobianKernel]
    reshapes: list[tuple[int, tuple[int, ...]]]
    defaults: list[tuple[int, np.ndarray]]
    batch: tuple[int, ...]
    rows: int
    times: tuple[int, ...]


class NativeFlow:
    """phi's call on NumPy arrays: in float32 if `x0` is, and else in float64.

    A row outside the domain, or one that a solver cannot finish, is NaN. Each variant of the call is
    compiled on first use. Rows that fail in one of `programs` start over in the next.
    """

    def __init__(self, flow: FlowMap, programs: Sequence[Callable[[bool], Program]] = ()) -> None:
        self.system, self.domain = flow.system, flow.domain
        self._programs = programs or [flow.program]
        self._sizes = {group: len(names) for group, names in argument_names(self.system).items()}
        self._plans: dict[tuple[Any, ...], _Plan] = {}
        self._kernel = functools.cache(self._compiled)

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
        dtype = _SINGLE if getattr(given[0], "itemsize", 8) <= 4 and given[0].dtype.kind == "f" else _DOUBLE
        try:
            arrays: list[Any] = [None if value is None else np.asarray(value, dtype) for value in given]
        except (TypeError, ValueError):
            arrange(self.system, np, dtype, *given)
            raise
        key = (checked, wrt, dtype, *[None if array is None else array.shape for array in arrays])
        kernel, reshapes, defaults, batch, rows, times = self._plans.get(key) or self._plan(key, arrays)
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
        for attempt in range(1, len(self._programs)):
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
        checked, wrt, dtype = key[:3]
        arranged = arrange(self.system, np, dtype, *arrays)
        batch, times = batch_shape(arranged), arranged["t"].shape[:-1]
        shapes = [array.shape for array in arranged.values()]
        shapes[_TIME] = (1, *times, 1)
        if arrays[-1] is not None:
            shapes[-1] = (*arrays[-1].shape, 1)
        reshapes = [(i, shape) for i, shape in enumerate(shapes) if arrays[i] is not None and arrays[i].shape != shape]
        # An absent group is either empty, and never read, or the clock at its default.
        defaults = [(i, np.array([self.system.t0], dtype)) for i, array in enumerate(arrays) if array is None]
        kernel = functools.partial(self._kernel, checked, wrt, dtype, bool(times))
        if len(self._plans) >= _MAX_PLANS:
            self._plans.clear()
        return self._plans.setdefault(key, _Plan(kernel, reshapes, defaults, batch, math.prod(batch), times))

    def _compiled(
        self, checked: bool, wrt: tuple[str, ...], dtype: np.dtype, resumable: bool, attempt: int
    ) -> Kernel | JacobianKernel:
        program = self._programs[attempt](resumable)
        if checked:
            # With t last, the rest of the test is made once for all times.
            groups = dict(sorted(program.inputs.items(), key=lambda item: item[0] == "t"))
            factor = if_less(0, self.domain.indicator(groups), 1, math.nan)
            program = replace(program, outputs={"x": [x * factor for x in program.outputs["x"]]})
        return JacobianKernel(program, wrt, dtype) if wrt else Kernel(program, dtype)
