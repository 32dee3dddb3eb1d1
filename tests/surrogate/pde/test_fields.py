"""Evolution equations, against their exact solutions."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from reference import EXAMPLES, load
from scipy.optimize import curve_fit

from tmpinn.control import FitResult, fit
from tmpinn.surrogate import DomainError, InputError, Surrogate, System, train
from tmpinn.surrogate.pde import training


def transport(x, t, speed):
    return (x - speed * t) * np.exp(-((x - speed * t) ** 2))


def heat(x, t, kappa):
    return sum(a * np.sin(k * np.pi * x / 2) * np.exp(-kappa * (k * np.pi / 2) ** 2 * t) for a, k in ((1, 1), (0.5, 5)))


def burgers(x, t, nu):
    """By the Cole-Hopf transform and Gauss-Hermite quadrature."""
    nodes, weights = np.polynomial.hermite.hermgauss(150)
    origins = np.pi * (x[..., None] - np.sqrt(4 * nu * t)[..., None] * nodes)
    weights = weights * np.exp(-np.cos(origins) / (2 * np.pi * nu))
    return -(np.sin(origins) * weights).sum(axis=-1) / weights.sum(axis=-1)


def worst_error(field, exact):
    model = field.system
    x, t = np.meshgrid(np.linspace(*model.interval, 83), np.linspace(*model.period, 47))
    pairs = [(field(x, t, [value])[..., 0], exact(x, t, value)) for value in np.linspace(*model.bounds[0], 9)]
    return max(np.linalg.norm(got - wanted) / np.linalg.norm(wanted) for got, wanted in pairs)


@pytest.mark.parametrize("exact", [transport, heat, burgers])
def test_the_whole_range_is_within_tol_and_the_start_is_exact(exact):
    field = train(load(exact.__name__), progress=False)
    assert worst_error(field, exact) <= 1e-3
    x, value = np.linspace(*field.system.interval, 11), field.system.bounds[0, 0]
    np.testing.assert_allclose(field(x, 0, [value])[:, 0], exact(x, 0 * x, value), atol=1e-12)


def test_the_plain_pinn_reports_the_error_that_it_has(monkeypatch, tmp_path):
    monkeypatch.setenv("TMPINN_CACHE", str(tmp_path))
    monkeypatch.setattr(training, "_PLAIN_ADAM", replace(training._PLAIN_ADAM, iterations=2_000))
    field = train(load("transport"), method="pinn", progress=False)
    assert field.report.tol is None and worst_error(field, transport) == pytest.approx(field.report.error, rel=0.5)
    assert field.report.error < 0.5


@pytest.mark.parametrize("speed", [1.2, 4.7])
def test_the_speed_is_recovered_from_200_exact_points(speed):
    x, t = np.random.default_rng(0).uniform([-1.5, 0], [1.5, 2], (200, 2)).T
    result = fit(load("transport"), {"t": t, "x": x, "u": transport(x, t, speed)}, progress=False)
    assert result.estimates["C"] == pytest.approx(speed, rel=1e-4)


def test_a_fit_of_noisy_data_is_a_fit_result_with_the_error_of_the_exact_solution():
    rng = np.random.default_rng(0)
    x, t = rng.uniform([-1.5, 0], [1.5, 2], (200, 2)).T
    data = {"t": t, "x": x, "u": transport(x, t, 3) + rng.normal(0, 0.01, 200)}
    result = fit(load("transport"), data, profile=True, progress=False)
    (speed,), ((variance,),) = curve_fit(lambda _, speed: transport(x, t, speed), t, data["u"], [3])
    assert isinstance(result, FitResult) and result.data["rows_used"] == len(result.residuals()) == 200
    assert result.estimates["C"] == pytest.approx(speed, abs=0.05 * variance**0.5)
    assert result.standard_errors["C"] == pytest.approx(variance**0.5, rel=0.02)
    assert result.intervals["profile"]["C"] == pytest.approx(result.intervals["linear"]["C"], abs=0.1 * variance**0.5)
    assert pickle.loads(pickle.dumps(result)).residuals().equals(result.residuals())
    data["u"] = transport(x, t, 3) * rng.normal(1, 0.1, 200) + rng.normal(0, 0.001, 200)
    assert "spread" in fit(load("transport"), data, progress=False).rejected


def test_the_commands(run, tmp_path):
    assert run("train", EXAMPLES / "transport.toml")[0] == 0
    status, out, _ = run("predict", "transport.tmpinn", "--set", "C=2", "--points", 5, "--json")
    found = json.loads(out)
    wanted = transport(np.array(found["x"]), np.array(found["t"])[:, None], 2)
    np.testing.assert_allclose(found["fields"]["u"], wanted, atol=3e-3)
    assert run("predict", "transport.tmpinn", "--set", "C=2", "-o", "u.csv")[0] == status == 0
    pd.read_csv("u.csv").sample(300, random_state=0).to_csv("data.csv", sep=";", index=False)
    found = json.loads(run("fit", "transport.tmpinn", "data.csv", "--json")[1])
    assert found["estimates"]["C"] == pytest.approx(2, rel=1e-3)
    assert run("fit", "transport.tmpinn", "data.csv")[0] == run("check", "transport.tmpinn")[0] == 0
    assert run("predict", "transport.tmpinn", "-o", "u.png")[0] == 0
    assert {path.name for path in tmp_path.glob("*.png")} == {"u.png", "transport-fit.png"}
    with pytest.raises(DomainError, match="C = 6"):
        Surrogate.load("transport.tmpinn")(0, 1, [6])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("diff(u, x)", "diff(u, t)", "write diff"),
        ("boundary.left", "boundary.right", "left"),
        ('[initial]\nu = "x*exp(-x**2)"', "[initial]", "needs its start"),
    ],
)
def test_a_faulty_model_is_explained(tmp_path, old, new, message):
    (tmp_path / "faulty.toml").write_text((EXAMPLES / "transport.toml").read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        train(System.load(tmp_path / "faulty.toml"), progress=False)
