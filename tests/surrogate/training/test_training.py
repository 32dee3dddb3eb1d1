import numpy as np
import pytest
from reference import MODELS, NINE, by_scipy, errors, load, uniform

from tmpinn.surrogate import InputError, System, TrainingError, train


def trained(name, **options):
    return train(load(name), progress=False, **options)


def misses(phi, count=1000, times=None, method="DOP853"):
    x0, theta, u = uniform(phi.system, count)
    times = np.linspace(0, phi.system.horizon, 38) if times is None else times
    exact = by_scipy(phi.system, x0, theta, times, u, method)
    states = phi(x0, theta, times, u)
    return (
        errors(states, exact),
        np.abs(states - exact).mean(),
        errors(phi.without_network()(x0, theta, times, u), exact),
    )


def test_the_nine_systems_meet_tol_and_the_network_earns_its_place():
    gains = []
    for name in NINE:
        found, mae, bare = misses(trained(name))
        assert np.quantile(found, 0.99) <= 1e-4 and mae <= 1e-4, name
        gains.append(np.quantile(bare, 0.99) / np.quantile(found, 0.99))
    assert min(gains) > 1 and np.exp(np.log(gains).mean()) > 10


@pytest.mark.parametrize("name", sorted(path.stem for path in MODELS.glob("*.toml")))
def test_tol_holds_on_other_kinds_of_system(name):
    assert np.quantile(misses(trained(name), 300)[0], 0.99) <= 1e-4


@pytest.mark.parametrize("count", [20, 50])
def test_tol_holds_with_many_states(count):
    equations = {
        f"x{i}": f"(x{(i + 1) % count} - x{(i - 2) % count})*x{(i - 1) % count} - x{i} + F" for i in range(count)
    }
    system = System(equations, states=dict.fromkeys(equations, (0, 1)), parameters={"F": (1, 2)}, horizon=1)
    assert np.quantile(misses(train(system, progress=False), 300)[0], 0.99) <= 1e-4


@pytest.mark.parametrize("name", ["enzyme", "stiff_oscillator"])
def test_a_stiff_system_keeps_tol_through_its_transient_in_few_steps(name):
    phi = trained(name, tol=1e-3)
    times = np.union1d(np.geomspace(1e-5, 0.1, 25), np.linspace(0, phi.system.horizon, 30))
    assert np.quantile(misses(phi, 100, times, "LSODA")[0], 0.98) <= 1e-3
    assert phi.summary()["steps"] < 100


def test_a_tight_tol_holds_in_float64():
    phi = trained("duffing", tol=1e-8)
    assert phi.program().needs_float64
    x0, theta, _ = uniform(phi.system, 300)
    times = np.linspace(0, 3, 11)
    assert np.quantile(errors(phi.compile()(x0, theta, times), by_scipy(phi.system, x0, theta, times)), 0.99) < 2e-8


def test_the_start_equilibria_and_linear_invariants_are_exact():
    phi = trained("outbreak")
    x0, theta, u = uniform(phi.system, 100)
    np.testing.assert_array_equal(phi(np.float32(x0), theta, 0.0, u), np.float32(x0))
    states = phi.compile()(x0, theta, np.linspace(0, phi.system.horizon, 9), u)
    assert np.ptp(states.sum(axis=2), axis=1).max() < 1e-14
    np.testing.assert_array_equal(trained("duffing")([0, 0], [0.3], 2.7), [0, 0])


def test_an_epidemic_from_one_case_in_a_million_is_right_to_two_percent():
    phi = trained("outbreak")
    _, theta, u = uniform(phi.system, 100)
    x0 = np.tile([{"S": 1 - 1e-6, "I": 1e-6}.get(name, 0) for name in phi.system.states], (100, 1))
    times, infected = np.linspace(0, phi.system.horizon, 21), phi.system.states.index("I")
    exact = by_scipy(phi.system, x0, theta, times, u)
    np.testing.assert_allclose(phi(x0, theta, times, u)[..., infected], exact[..., infected], rtol=0.02)


def test_an_angle_has_no_edge():
    phi = trained("swingup")
    x0, theta, u = uniform(phi.system, 50)
    turns = np.array([6 * np.pi, 0])
    fast = phi.compile()
    np.testing.assert_allclose(fast(x0 + turns, theta, 0.05, u) - turns, fast(x0, theta, 0.05, u), atol=1e-12)


def test_check_measures_gradients_and_the_estimate():
    found = trained("rotor").check(500)
    assert found["passed"] and found["reference_against_scipy"] < 1e-6
    assert max(group["error"] for group in found["gradient_error"].values()) < 0.01
    assert found["estimate"]["coverage"] > 0.95 and found["estimate"]["ratio"] < 4


@pytest.mark.parametrize(("name", "tol"), [("lorenz", 1e-4), ("enzyme", 1e-3)])
def test_the_error_estimate_follows_the_true_error(name, tol):
    phi = trained(name, tol=tol)
    x0, theta, _ = uniform(phi.system, 100)
    times = np.union1d(np.geomspace(1e-5, 0.1, 40), np.linspace(0, phi.system.horizon, 200))
    exact = by_scipy(phi.system, x0, theta, times, method="LSODA")
    true = (np.abs(phi.compile()(x0, theta, times) - exact) / phi.report.spans).max(axis=(1, 2))
    ratios = phi.error_estimate(x0, theta) / true
    assert np.mean(ratios >= 1) >= 0.95 and np.median(ratios) < 4


def test_the_same_seed_gives_the_same_surrogate(tmp_path, monkeypatch):
    files = []
    for folder, seed in ("a", 3), ("b", 3), ("c", 4):
        monkeypatch.setenv("TMPINN_CACHE", str(tmp_path / folder))
        files.append(trained("sir", seed=seed).to_document().to_bytes())
    assert files[0] == files[1] != files[2]


@pytest.mark.parametrize(
    ("equations", "states", "horizon", "message"),
    [
        ({"x": "-x", "y": "y^2"}, {"x": (0, 1), "y": (0, 2)}, 1, r"y .* t = 0\.[5-9]"),
        ({"x": "1/x"}, {"x": (-1, 1)}, 1, "x"),
        ({"x": "log(x)"}, {"x": (-1, 1)}, 1, "x"),
        (
            {"x": "10*(y - x)", "y": "x*(28 - z) - y", "z": "x*y - 8/3*z"},
            {"x": (-10, 10), "y": (-10, 10), "z": (10, 30)},
            60,
            "horizon",
        ),
    ],
    ids=["blow-up", "pole", "undefined", "chaos"],
)
def test_what_cannot_be_done_is_explained(equations, states, horizon, message):
    with pytest.raises(TrainingError, match=message):
        train(System(equations, states=states, horizon=horizon), progress=False)


@pytest.mark.parametrize("options", [{"tol": 0}, {"tol": np.nan}, {"seed": -1}, {"method": "pin"}, {"device": "tpu9"}])
def test_bad_options_are_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        trained("sir", **options)
