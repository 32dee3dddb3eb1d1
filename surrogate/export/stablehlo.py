"""A surrogate as StableHLO, through `jax.export`, with a batch axis and its gradient."""

from __future__ import annotations

import dataclasses
import json
from typing import TYPE_CHECKING, Any

import numpy as np

from ..support.cache import cached
from ..support.devices import float64, installed_version
from ..support.errors import optional_import
from .interface import argument_groups, describe, float_type

if TYPE_CHECKING:
    from jax.export import Exported

    from ..learned.surrogate import Surrogate


def to_stablehlo(phi: Surrogate, *, clock: bool = False, dtype: Any = None) -> Exported:
    """`call(x0 (batch, n), theta (batch, p), t (batch,))`, and `u (batch, m)`. A row outside the domain gives NaN."""
    import jax.export

    groups, dtype = argument_groups(phi, clock), float_type(phi, dtype, np.float32)
    (batch,) = jax.export.symbolic_shape("batch")
    shapes = [(batch,) if g in ("t", "start") else (batch, len(phi.domain.ranges[g])) for g in groups]

    def flow(*arguments: Any) -> Any:
        return phi(**dict(zip(groups, arguments, strict=True)))

    with float64(dtype == np.float64):
        exporter = jax.export.export(jax.jit(jax.vmap(flow)), platforms=("cpu", "cuda", "rocm", "tpu"))
        return exporter(*(jax.ShapeDtypeStruct(shape, dtype) for shape in shapes))


def stablehlo_file(phi: Surrogate, *, clock: bool = False, dtype: Any = None) -> bytes:
    """The function's name is the only free text of the format, so it holds the description as JSON."""
    optional_import("flatbuffers", "stablehlo")
    dtype = float_type(phi, dtype, np.float32)

    def traced() -> bytes:
        exported = to_stablehlo(phi, clock=clock, dtype=dtype)
        with float64(dtype == np.float64):
            named = dataclasses.replace(exported, fun_name=json.dumps(describe(phi, clock=clock)))
            return bytes(named.serialize(vjp_order=1))

    key = json.dumps([phi.to_document().content, clock, dtype.name, installed_version("jax")])
    return cached("stablehlo", key, traced)
