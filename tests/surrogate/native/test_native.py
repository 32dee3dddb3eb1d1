"""Generated kernels, against NumPy."""

import numpy as np
import pytest

from tmpinn.surrogate.native.kernel import Kernel
from tmpinn.surrogate.native.llvm import transfer
from tmpinn.surrogate.symbolic.graph import apply, variables
from tmpinn.surrogate.symbolic.operations import ELEMENTARY, NUMPY
from tmpinn.surrogate.symbolic.program import Program

TYPES = pytest.mark.parametrize("dtype", [np.float32, np.float64])
SIZES = np.concatenate([np.geomspace(1e-30, 1e30, 200), np.linspace(0, 100, 2001), [1e-42, 710, 1e6, np.inf, np.nan]])


@TYPES
@pytest.mark.parametrize("name", [*ELEMENTARY, "erf", "rsqrt"])
def test_a_function_is_right_to_a_few_units_in_the_last_place(name, dtype):
    x = np.concatenate([SIZES, -SIZES[SIZES != 0]]).astype(dtype)
    arguments = [x, np.resize(np.array([-2.5, 0.3, 3, 0], dtype), len(x))][: 1 + (name in ("pow", "atan2"))]
    nodes = variables("x", len(arguments))
    got = Kernel(Program({"x": nodes}, {"y": [apply(name, *nodes)]}), dtype)(x=np.column_stack(arguments))["y"][:, 0]
    with np.errstate(all="ignore"):
        wanted = NUMPY[name](*(argument.astype(float) for argument in arguments)).astype(dtype)
    np.testing.assert_allclose(got, wanted, rtol=8 * np.finfo(dtype).eps, atol=np.finfo(dtype).tiny)


@TYPES
@pytest.mark.parametrize("bits", [128, 256, 512])
@pytest.mark.parametrize("size", [1, 2, 3, 7, 13])
def test_rows_reach_their_lanes_from_any_layout(size, bits, dtype, monkeypatch):
    monkeypatch.setattr(transfer, "register_bits", lambda: bits)
    nodes = variables("x", size)
    kernel = Kernel(Program({"x": nodes}, {"y": [node + i for i, node in enumerate(nodes[::-1])]}), dtype, lanes=16)
    table = np.arange(140 * 2 * size, dtype=dtype).reshape(140, -1)
    for x in table[:, :size].copy(), table[:, ::2], table[::-2, :size], np.asfortranarray(table[:, :size]):
        np.testing.assert_array_equal(kernel(x=x)["y"], x[:, ::-1] + np.arange(size))


@TYPES
@pytest.mark.parametrize("size", [1, 3])
def test_paths_reach_their_places_at_any_length(size, dtype):
    nodes, (t,) = variables("x", size), variables("t", 1)
    kernel = Kernel(Program({"x": nodes, "t": [t]}, {"y": [node + t for node in nodes]}, resumable=True), dtype)
    x = 100 * np.arange(37 * size, dtype=dtype).reshape(37, size)
    for count in 1, 2, 5, 16, 17, 35:
        times = np.arange(count, dtype=dtype).reshape(1, count, 1)
        packed, spaced = np.zeros((37, count, size), dtype), np.zeros((37, 2 * count, size), dtype)[:, ::2]
        for y in packed, spaced, np.asfortranarray(packed):
            kernel.run((x, times, y), 37, count)
            np.testing.assert_array_equal(y, x[:, None] + times)


def test_a_batch_large_enough_for_threads_is_whole():
    (node,) = variables("x", 1)
    x = np.linspace(0, 9, 2_000_003)[:, None]
    np.testing.assert_allclose(Kernel(Program({"x": [node]}, {"y": [apply("exp", node)]}))(x=x)["y"], np.exp(x), 1e-14)
