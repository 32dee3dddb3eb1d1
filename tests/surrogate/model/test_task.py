import numpy as np
import pytest

from tmpinn.surrogate import InputError, System
from tmpinn.surrogate.symbolic.graph import Function


def task(tables=(), **control):
    model = {"states": {"x": (0, 1)}, "parameters": {"lag": (1, 4)}, "inputs": {"u": (-1, 3)}, "horizon": 2}
    return System({"x": "u - x"}, **model | dict(tables), control={"cost": "x^2"} | control).task


def values(parsed, nodes, **given):
    return Function(parsed.variables, nodes).on_arrays([given.get(v.label.strip("@"), 0) for v in parsed.variables])


def test_inequalities_may_be_chained_joined_and_hold_conditions():
    parsed = task(constraints=["0 <= x \u2264 1 and u > 2", "where(x < 1 or u < 0, u, 5) <= 4"])
    np.testing.assert_allclose(values(parsed, parsed.excesses, x=0.25, u=3), [-0.25, -0.75, -1, -1])


def test_moves_disturbances_and_soft_limits_are_formulas_of_the_tasks_variables():
    parsed = task({"disturbances": {"price": (0, 20)}}, cost="price*u + change(u)^2", soft={"0 <= x <= 1": 100})
    costs = values(parsed, [parsed.cost, parsed.soft_cost], x=1.5, u=3, price=2, previous0=1)
    np.testing.assert_allclose(costs, [10, 50])


def test_an_input_with_levels_rests_at_one_of_them():
    parsed = task({"delays": {"u": "2*lag"}}, levels={"u": [3, 1, 2]})
    assert parsed.rest == [1] and list(parsed.levels[0]) == [1, 2, 3] and parsed.longest_delays == [8]


@pytest.mark.parametrize(
    ("control", "message"),
    [
        ({"constraints": "x <= 1 or u <= 1"}, r"min\(a, b\)"),
        ({"constraints": "x <= 1 and u"}, "expected an inequality"),
        ({"terminal_constraints": "x == 1"}, "expected an inequality"),
        ({"soft": {"x <= 1": -1}}, "greater than 0"),
        ({"levels": {"u": [0, 4]}}, "outside the input's range"),
        ({"levels": {"u": [0, 2]}, "rate_limits": {"u": 1}}, "rate limit"),
        ({"drift": {"lagg": 1}}, "lag"),
        ({"iterations": 0}, "iterations"),
    ],
)
def test_a_wrong_table_is_refused_by_name(control, message):
    with pytest.raises(InputError, match=message):
        task(**control)
