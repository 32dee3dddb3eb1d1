import subprocess
import sys

import jax
import numpy as np
import pytest

from tmpinn.surrogate import InputError, System, TrainingError, train
from tmpinn.surrogate.support import devices


@pytest.mark.parametrize(("name", "command"), [("metal", "[metal]"), ("mps", "[mps]"), ("cuda", "jax[cuda12]")])
def test_a_missing_device_gives_the_install_command(name, command):
    if len(devices.available_devices()) > 1:
        pytest.skip("this machine has an accelerator")
    with pytest.raises(InputError) as error:
        train(System.load("sir"), device=name)
    assert "pip install" in str(error.value) and command in str(error.value)


def test_an_accelerator_is_preferred(monkeypatch):
    monkeypatch.setattr(devices, "available_devices", lambda: {"metal": "the GPU", "cpu": "the CPU"})
    assert (devices.training_device(), devices.training_device("cpu")) == ("the GPU", "the CPU")


def test_a_device_that_differs_from_the_cpu_is_refused(monkeypatch):
    factors = iter([1, 1 + 1e-5, 1, 1.01])
    monkeypatch.setattr(jax, "default_device", lambda _: jax.numpy_rank_promotion("allow"))
    monkeypatch.setattr(jax, "device_put", lambda arrays, _: arrays)
    arguments = lambda weights: weights * next(factors), [np.ones(3)], "a plugin"
    devices.require_agreement(*arguments)
    with pytest.raises(TrainingError, match=r"differs from the CPU's by 1\.00%"):
        devices.require_agreement(*arguments)


def test_training_and_prediction_on_other_devices_than_the_first(tmp_path, monkeypatch):
    """Further CPU devices stand in for an accelerator, so the comparison and the placement really run."""
    monkeypatch.setenv("XLA_FLAGS", "--xla_force_host_platform_device_count=3")
    monkeypatch.setenv("TMPINN_CACHE", str(tmp_path))
    script = """
import jax, numpy as np
from tmpinn.surrogate import System
from tmpinn.surrogate.support import devices
from tmpinn.surrogate import predict_sharded
from tmpinn.surrogate import train
devices.cpu()
devices.available_devices = lambda: {"cuda": jax.devices()[2], "cpu": jax.devices()[0]}
compare, differences = devices.disagreement, []
devices.disagreement = lambda *arguments: differences.append(compare(*arguments)) or differences[-1]
phi = train(System.load("duffing"))
x0, times = np.random.default_rng(0).uniform(-0.5, 0.5, (100, 2)), [1.0, 3.0]
assert differences and phi.report.error < 1e-4
assert np.allclose(predict_sharded(phi, x0, [0.3], times), phi.compile()(x0, [0.3], times), atol=1e-5)
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 0
