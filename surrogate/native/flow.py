"""A flow map in native code: `phi.compile()`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arguments import argument_nodes, arrange, batch_shape
from ..symbolic.graph import if_less
from .kernel import Kernel, as_rows

if TYPE_CHECKING:
    from ..flow import FlowMap


class NativeFlow:
    def __init__(self, flow: FlowMap) -> None:
        self.flow, self.system, self.domain = flow, flow.system, flow.domain
        self._kernels = {}

    def __call__(self, x0: Any, theta: Any = None, t: Any = None, u: Any = None, *, start: Any = None) -> np.ndarray:
        return self._run(True, x0, theta, t, u, start)

    def step(self, x0: Any, theta: Any = None, t: Any = None, u: Any = None, *, start: Any = None) -> np.ndarray:
        return self._run(False, x0, theta, t, u, start)

    def _run(self, checked, x0, *others):
        dtype = np.float32 if getattr(x0, "dtype", None) == np.float32 else np.float64
        arrays = arrange(self.system, np, dtype, x0, *others)
        many = arrays["t"].ndim > 1
        key = (checked, dtype, many)
        if key not in self._kernels:
            program = self.flow.program(many)
            if checked:
                factor = if_less(0, self.domain.indicator(program.inputs), 1, math.nan)
                program = replace(program, outputs={"x": [x * factor for x in program.outputs["x"]]})
            self._kernels[key] = Kernel(program, dtype)
        if not many:
            return self._kernels[key](**arrays)["x"]
        t = arrays.pop("t")[:, 0]
        order = np.argsort(t)
        return self._kernels[key].at_times(t[order], **arrays)["x"][..., np.argsort(order), :]
