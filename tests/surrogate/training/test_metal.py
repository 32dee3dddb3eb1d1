"""Lowers the steps that training really runs for both Metal plugins, and holds them to operations that both have."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tmpinn.surrogate import System, train
from tmpinn.surrogate.api import METHODS
from tmpinn.surrogate.learned.dynamics import Dynamics
from tmpinn.surrogate.optimise import adam, trainer
from tmpinn.surrogate.support import devices
from tmpinn.surrogate.support.devices import cpu, float64
from tmpinn.surrogate.symbolic.metal_operations import PORTABLE
from tmpinn.surrogate.symbolic.operations import ELEMENTARY, NUMPY
from tmpinn.surrogate.training import layers, run

PLATFORMS = ("METAL", "mps")
ALLOWED = {
    *("add", "subtract", "multiply", "divide", "negate", "power", "square", "sqrt", "rsqrt", "tanh", "sine", "cosine"),
    *("exponential", "log", "abs", "minimum", "maximum", "compare", "select", "convert", "constant", "iota"),
    *("broadcast_in_dim", "concatenate", "reshape", "transpose", "slice", "pad", "reduce", "dot_general"),
}
# These compute nothing. JAX declares an empty mesh for any array that was placed on a device.
STRUCTURE = {"module", "func", "call", "return", "mesh"}
TYPES = {"f32", "i32", "i1"}

RATE = "tan(b) + sinh(b) - cosh(a) + tanh(a) + asin(b) - acos(b) + atan(a) + erf(a) + sqrt(b) + log(b) + wrap(a)"
OTHER = "0.1*(asinh(a) + acosh(1 + b) + atanh(b) + exp(-a) + b^1.3 + atan2(a, b) + abs(a) + min(a, b) + k*u*sin(t))"
RANGES = {"states": {"a": (-0.5, 0.5), "b": (0.2, 0.6)}, "parameters": {"k": (1, 2)}, "inputs": {"u": (0, 1)}}
EVERY_FUNCTION = System({"a": RATE, "b": OTHER}, horizon=0.1, **RANGES)
FIELD = """
horizon = 0.2
space.x = [0, 1]
equations.u = "k*diff(u, x, 2) - u*diff(u, x) + 0.1*(atan(u) + cosh(u) + erf(u) + u^2/(1 + x)^1.3)"
parameters.k = [0.5, 1]
initial.u = "sin(2*pi*x)"
boundary.periodic = true
"""


def operations(operation):
    yield operation
    for region in operation.regions:
        for block in region:
            for inner in block:
                yield from operations(inner.operation)


def forbidden(traced, platform):
    """What a traced function needs beyond the allow-list."""
    module, found = traced.lower(lowering_platforms=(platform,)).compiler_ir(), set()
    for operation in operations(module.operation):
        name = operation.name.rpartition(".")[2]
        if name not in ALLOWED | STRUCTURE:
            found.add(name)
        found |= {str(result.type.element_type) for result in operation.results} - TYPES
        if name == "pad" and any(operation.attributes["interior_padding"]):
            found.add("interior padding")
        if name == "dot_general":
            axes = str(operation.attributes["dot_dimension_numbers"])
            if not re.search(r"lhs_contracting_dimensions = \[\d+\]", axes):
                found.add("a product without exactly one contracting axis")
    return found


class Enough(Exception):
    pass


def cut_short(run):
    def one_iteration(*arguments):
        yield next(run(*arguments))
        raise Enough

    return one_iteration


@pytest.fixture
def steps_of(monkeypatch, tmp_path):
    """Trains for one iteration, in which each compiled function of the trainer is lowered and not run."""
    monkeypatch.setenv("TMPINN_CACHE", str(tmp_path))
    steps = {}

    def traced(name, step, *arguments):
        trace = step.trace(*arguments)
        steps.update({(name, platform): forbidden(trace, platform) for platform in PLATFORMS})
        return jax.tree.map(lambda result: np.ones(result.shape, result.dtype), trace.out_info)

    def first_stage(step, arguments, _):
        traced("stage", step, *arguments)
        raise Enough

    for module in adam, trainer:
        for name, step in list(vars(module).items()):
            if isinstance(step, jax.stages.Wrapped):
                monkeypatch.setattr(module, name, functools.partial(traced, name, step))
    # The CPU stands in for an accelerator, whose first act is to compare the step.
    monkeypatch.setattr(run, "_accelerator", lambda _: cpu())
    monkeypatch.setattr(devices, "require_agreement", first_stage)
    for optimiser in (adam.Adam, trainer.LevenbergMarquardt):
        monkeypatch.setattr(optimiser, "run", cut_short(optimiser.run))

    def steps_of(system, **options):
        with pytest.raises(Enough):
            train(system, progress=False, **options)
        assert steps
        return steps

    return steps_of


def require_allowed(found):
    assert not any(found.values()), found


@pytest.mark.parametrize("double", [False, True], ids=["float32", "float64 enabled"])
@pytest.mark.parametrize("method", METHODS)
def test_each_method_trains_in_allowed_operations(steps_of, method, double):
    with float64(double):
        require_allowed(steps_of(EVERY_FUNCTION, method=method, order=None if method == "default" else 2, tol=1e-2))


@pytest.mark.parametrize("platform", PLATFORMS)
def test_rosenbrock_stages_train_in_allowed_operations(platform):
    dynamics = Dynamics.of(EVERY_FUNCTION)
    layer = layers.Layer(dynamics, implicit=True)
    carry, fixed = (np.ones((rows, 16), np.float32) for rows in (layer.width, len(dynamics.p) + 1))
    weights = np.ones(layer.roles * len(dynamics.x) + 1, np.float32)
    assert not forbidden(layer.device_step.trace(weights, carry, fixed, carry, carry), platform)


@pytest.mark.parametrize("method", ["default", "pinn"])
def test_fields_train_in_allowed_operations(steps_of, method, tmp_path):
    (tmp_path / "field.toml").write_text(FIELD)
    # On the CPU a tight tol would turn float64 on.
    require_allowed(steps_of(System.load(tmp_path / "field.toml"), method=method, tol=1e-2))


@pytest.mark.parametrize(
    ("function", "fault"),
    [
        (jnp.tan, "tan"),
        (jnp.sign, "sign"),
        (lambda x: x.at[jnp.array([0, 1])].add(1), "scatter"),
        (lambda x: jax.lax.scan(lambda total, row: (total + row, None), x[0], x)[0], "while"),
        (lambda x: jnp.tensordot(x, x, 2), "a product without exactly one contracting axis"),
        (lambda x: jax.lax.pad(x, np.float32(0), [(0, 0, 1), (0, 0, 0)]), "interior padding"),
        (lambda x: x.astype(np.float64), "f64"),
    ],
)
@pytest.mark.parametrize("platform", PLATFORMS)
def test_a_forbidden_operation_is_found(function, fault, platform):
    with float64():
        assert fault in forbidden(jax.jit(function).trace(np.ones((3, 3), np.float32)), platform)


def test_a_forbidden_operation_in_a_real_step_fails(steps_of, monkeypatch):
    monkeypatch.setitem(PORTABLE, "tan", jnp.tan)
    with pytest.raises(AssertionError, match="'tan'"):
        require_allowed(steps_of(EVERY_FUNCTION, method="pinn"))


@pytest.mark.parametrize("name", [*ELEMENTARY, "erf"])
def test_rewritten_functions_keep_their_values_and_slopes(name):
    wide = np.concatenate([-np.geomspace(1e-3, 30, 20), np.geomspace(1e-3, 30, 20)])
    ranges = {"sqrt": abs(wide), "log": abs(wide), "pow": abs(wide), "acosh": 1.05 + abs(wide), "floor": wide + 0.4}
    x = wide / 31 if name in ("asin", "acos", "atanh") else ranges.get(name, wide)
    arguments = [np.float32(x), np.float32(np.resize([-2, 0.3, 1.5], len(x)))][: 1 + (name in ("pow", "atan2"))]
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(PORTABLE[name])))(*arguments)
    x, *others = (argument.astype(float) for argument in arguments)
    differences = (NUMPY[name](x + 1e-7, *others) - NUMPY[name](x - 1e-7, *others)) / 2e-7
    assert np.asarray(values) == pytest.approx(NUMPY[name](x, *others), rel=2e-5, abs=1e-6)
    assert np.asarray(slopes) == pytest.approx(differences, rel=1e-3, abs=1e-4)
