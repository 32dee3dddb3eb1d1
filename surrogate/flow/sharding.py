"""One batch of trajectories, spread over devices and processes with `jax.sharding`."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ..model.arguments import arrange, batch_shape
from ..support.errors import InputError
from .interface import FlowMap


def predict_sharded(
    phi: FlowMap,
    x0: Any,
    theta: Any = None,
    t: Any = None,
    u: Any = None,
    *,
    start: Any = None,
    devices: Sequence[jax.Device] | None = None,
) -> np.ndarray:
    """`phi(x0, theta, t)` with the rows shared among `devices`: by default all of the job's, in all its processes.

    Every process passes the whole batch, and gets the whole result.
    """
    devices = jax.devices() if devices is None else list(devices)
    if not devices:
        raise InputError("devices is empty; give some of jax.devices().")
    arrays = arrange(phi.system, np, np.float64, x0, theta, t, u, start)
    phi.domain.require(arrays)
    batch, times = batch_shape(arrays), arrays.pop("t")[..., 0]
    count = math.prod(batch)
    if not count:
        return np.asarray(phi(x0, theta, t, u, start=start))
    arrays["x0"] = arrays["x0"].astype(np.result_type(np.asarray(x0), np.float32))
    sharding = NamedSharding(Mesh(np.array(devices), "rows"), PartitionSpec("rows"))

    def spread(values: np.ndarray) -> Array:
        rows = np.broadcast_to(values, (*batch, values.shape[-1])).reshape(count, -1)
        # Each device takes equally many rows, so the last is repeated.
        rows = np.pad(rows, [(0, -count % len(devices)), (0, 0)], mode="edge")
        rows = rows.astype(jax.dtypes.canonicalize_dtype(rows.dtype))
        return jax.make_array_from_callback(rows.shape, sharding, rows.__getitem__)

    x = _predict(phi, {group: spread(values) for group, values in arrays.items() if values.shape[-1]}, times)
    whole = np.asarray(x) if x.is_fully_addressable else process_allgather(x, tiled=True)
    return whole[:count].reshape(*batch, *whole.shape[1:])


@jax.jit
def _predict(phi: FlowMap, rows: dict[str, Array], t: Array) -> Array:
    start = rows["start"][:, 0] if "start" in rows else None
    return phi(rows["x0"], rows.get("theta"), t, rows.get("u"), start=start)
