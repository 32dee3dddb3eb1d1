"""No point that can be found is worse than 10 tol, in the type in which a call works."""

import copy
import itertools
import pickle

import jax
import numpy as np
import pytest
from reference import by_scipy, load

from tmpinn.surrogate import InputError, Surrogate, System, train
from tmpinn.surrogate.measure.sampling import as_points, draw, edges
from tmpinn.surrogate.measure.worst_case import Peaks, climb
from tmpinn.surrogate.model.domain import Domain

MONOD = System(
    {"X": "mu*S/(K + S)*X", "S": "-mu*S/(K + S)*X/Y"},
    states={"X": (0.05, 1), "S": (1, 10)},
    parameters={"mu": (0.1, 1), "K": (0.3, 2), "Y": (0.3, 0.7)},
    horizon=5,
)


@pytest.mark.parametrize("system", [MONOD, load("epidemic"), load("lotka_volterra")], ids=["monod", "epidemic", "lv"])
def test_every_corner_is_within_the_worst_that_is_reported(system):
    phi = train(system, progress=False)
    corners = np.array(list(itertools.product(*edges(phi.domain).T)))
    x0, theta, u = np.split(corners, np.cumsum([len(system.states), len(system.parameters)]), axis=1)
    times = np.linspace(0, system.horizon, 41)
    exact = by_scipy(system, x0, theta, times, u)
    worst = (np.abs(phi.compile()(np.float32(x0), theta, times, u) - exact) / phi.report.spans).max()
    assert worst <= 1.3 * phi.report.worst_float32 and phi.report.worst <= 1e-3


def test_ascent_finds_a_narrow_peak_inside_many_dimensions():
    domain, rng = Domain.declared(load("coupled_oscillators")), np.random.default_rng(0)
    low, high = edges(domain)

    def errors_of(rows):
        return 1 / (0.01 + np.square((as_points(rows) - low) / (high - low) - 0.3).sum(axis=1))

    rows = draw(domain, 2_000, rng)
    assert errors_of(rows).max() < 15
    assert climb(errors_of, domain, Peaks(rows, errors_of(rows)), rng, np.inf).errors.max() > 80


def test_arithmetic_that_overflows_float32_is_done_in_float64_also_after_loading(tmp_path):
    system = System({"x": "-1e60*x/(x^2)^2.5/k"}, states={"x": (1e12, 2e12)}, parameters={"k": (1, 2)}, horizon=0.1)
    train(system, progress=False).save(tmp_path / "saved")
    phi, x0 = Surrogate.load(tmp_path / "saved"), np.float32([1e12])
    for flow in phi, jax.jit(phi), phi.compile():
        assert flow(x0, np.ones(1), 0.1)[0] == pytest.approx(1e12 * 0.5**0.2, rel=1e-3)


def test_a_tol_below_the_rounding_of_float32_gives_float64_or_refuses():
    phi, x0 = train(load("duffing"), 1e-8, progress=False), np.array([0.2, 0.1])
    assert phi(x0, [0.3], 1.0).dtype == np.float64
    with pytest.raises(InputError, match="float64"):
        jax.jit(phi)(x0, np.array([0.3]), 1.0)


def test_check_names_the_corner_at_which_an_older_surrogate_fails():
    phi = train(load("lotka_volterra"), progress=False)
    # Ranges a little wider than those trained on spoil a corner, and few trajectories besides.
    ranges = {**phi.domain.ranges, "theta": {**phi.domain.ranges["theta"], "alpha": (0.6, 1.15)}}
    older = phi.report.model_copy(update={"worst_float32": None})
    found = Surrogate(phi.system, Domain(ranges), phi.scheme, older).check(200)
    assert not found["passed"] and "alpha = 1.15" in found["fault"] and "no search" in found["fault"]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda phi: pickle.loads(pickle.dumps(phi))])
def test_a_copy_is_the_same_surrogate(duplicate):
    phi = train(load("epidemic"), progress=False)
    call = [0.9, 0.01, 0.01, 0], [0.3, 0.2, 0.15], 3.0, [0.1]
    assert duplicate(phi) == phi and duplicate(phi).report == phi.report
    np.testing.assert_array_equal(duplicate(phi)(*call), phi(*call))
