"""The three examples that switch."""

import pytest
from pytest import approx
from reference import EXAMPLES

from tmpinn.control import fit
from tmpinn.surrogate import Solver, System


def test_oral_doses_give_back_their_parameters():
    result = fit(EXAMPLES / "oral_doses.toml", EXAMPLES / "oral_doses.csv", noise="log")
    assert result.estimates == approx({"ka": 1.1, "CL": 3, "V": 32}, rel=0.1)


def test_the_day_of_the_lockdown_is_the_same_from_every_seed():
    first, *others = (fit(EXAMPLES / "lockdown.toml", EXAMPLES / "lockdown.csv", seed=seed) for seed in range(12))
    for name, truth in {"R0": 2.8, "cut": 0.75, "day": 27.4, "seeds": 20}.items():
        assert first.estimates[name] == approx(truth, abs=3 * first.standard_errors[name])
    assert first.standard_errors["day"] < 0.1
    for other in others:
        assert other.estimates == approx(first.estimates, rel=1e-4)


@pytest.mark.parametrize(("mu", "rest"), [(0.3, -0.2), (0.45, 0.2)])
def test_the_mass_comes_to_rest(mu, rest):
    """Each half swing loses 2 mu / k, until the spring pulls less than mu."""
    flow = Solver(System.load(EXAMPLES / "friction.toml")).compile()
    assert flow([2, 0], [1, mu], 20.0) == approx([rest, 0], abs=1e-7)
