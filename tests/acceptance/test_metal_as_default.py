"""A Metal plugin makes itself JAX's default device, and has neither float64 nor callbacks.

Lowering shows what would be sent to it, and a second CPU device stands in for it.
"""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest

from tmpinn.surrogate import Solver, System, train

X0, THETA, U = np.float32([[3.0, 1.0], [0.5, -2.0]]), np.float32([1.0, 1.1, 0.05]), np.float32([0.5])


@pytest.mark.parametrize("platform", ["METAL", "mps"])
@pytest.mark.parametrize("make", [Solver, train])
def test_jitted_calls_lower_with_no_callback_and_no_float64(make, platform):
    phi = make(System.load("swingup"))

    def everything(x0, theta):
        slopes = jax.grad(lambda theta: phi.step(x0, theta, 0.05, U).sum())(theta)
        return phi(x0, theta, 0.05, U), phi.inside(x0, theta, 0.05, U), slopes

    text = jax.jit(everything).trace(X0, THETA).lower(lowering_platforms=(platform,)).as_text()
    assert "custom_call" not in text and "f64" not in text


STAND_IN = """
import jax, numpy as np
from jax._src import compiler

cpu, plugin = jax.devices()
jax.config.update("jax_default_device", plugin)
targets, compile_program = [], compiler.compile_or_get_cached

def recording(backend, computation, devices, *others, **options):
    targets.extend(np.ravel(devices))
    return compile_program(backend, computation, devices, *others, **options)

compiler.compile_or_get_cached = recording

from tmpinn.control import fit, run_episodes
from tmpinn.surrogate import Solver, System, train

system = System.load("swingup")
call = np.array([3.0, 1.0]), np.array([1.0, 1.1, 0.05]), 0.05, np.array([0.5])
flows = train(system), Solver(system)
exact = flows[1].compile()(*call)
for phi in flows:
    for method in (phi, phi.step):
        np.testing.assert_allclose(method(*call), exact, atol=5e-3)
    assert phi.inside(*call)

decay, t = System({"x": "-k*x"}, states={"x": (1, 9)}, parameters={"k": (0.1, 2)}), np.arange(8.0)
result = fit(decay, {"t": t, "x": 5 * np.exp(-0.7 * t)}, progress=False)
assert abs(result.estimates["k"] - 0.7) < 1e-5
assert run_episodes(flows[0])[0].success
assert plugin not in targets, "a call on NumPy arrays went to the plugin"

for phi in flows:
    np.testing.assert_allclose(jax.jit(phi)(*call), exact, atol=5e-3)
assert plugin in targets, "the stand-in is not the default device"
"""


def test_calls_fits_and_control_stay_on_the_cpu(tmp_path):
    train(System.load("swingup"), progress=False)
    environment = os.environ | {"XLA_FLAGS": "--xla_force_host_platform_device_count=2", "JAX_PLATFORMS": "cpu"}
    done = subprocess.run([sys.executable, "-c", STAND_IN], cwd=tmp_path, env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()[-2000:]
