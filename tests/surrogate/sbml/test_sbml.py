import math

import pytest
from sbml_models import libsbml, write_sbml
from scipy.integrate import solve_ivp

from tmpinn.surrogate import InputError
from tmpinn.surrogate.model.scope import CLOCK
from tmpinn.surrogate.sbml.reading import read_sbml
from tmpinn.surrogate.symbolic.graph import Function, variable


@pytest.fixture
def load(tmp_path):
    return lambda **parts: read_sbml(write_sbml(tmp_path / "model.xml", **parts))


def start_of(system):
    return [system.initial[state].label for state in system.states]


def outputs_at(system, t):
    """By SciPy, so that this tests the translation alone."""
    rates = Function([*map(variable, system.states), CLOCK], system.rates[: len(system.states)])
    end = solve_ivp(lambda t, x: rates([*x, t]), (0, t), start_of(system), rtol=1e-10, atol=1e-12).y[:, -1]
    return dict(zip(system.outputs, Function(rates.inputs, list(system.output_nodes.values()))([*end, t]), strict=True))


def test_a_rate_law_is_an_amount_in_unit_time(load):
    system = load(
        species={"A": 3, "B": 0}, amounts=["B"], parameters={"k": 0.5}, size=2, reactions=[("A", "B B", "k*A")]
    )
    left = 3 * math.exp(-0.25 * 4)
    assert outputs_at(system, 4) == pytest.approx({"A": left, "B": 2 * 2 * (3 - left)})
    assert system.replace(parameters={"k": (0, 1)}).parameters == ("k",)


def test_a_growing_compartment_dilutes_its_species(load):
    system = load(species={"A": 3}, parameters={"slope": 0}, size=2, rules={"cell'": "1", "slope": "rateOf(A)"})
    assert outputs_at(system, 4) == pytest.approx({"A": 1, "cell": 6, "slope": -1 / 6})


def test_initial_assignments_read_rules_at_the_start_only(load):
    rules = {"twice": "2*A + time", "k(0)": "half(twice)", "B(0)": "k + 1", "A'": "k"}
    system = load(
        species={"A": 3, "B": 0}, parameters={"k": 0, "twice": 0}, rules=rules, functions={"half": "lambda(A, A/2)"}
    )
    assert outputs_at(system, 1) == pytest.approx({"A": 6, "B": 4, "twice": 13})


def test_a_parameter_called_t_is_not_the_time(load):
    assert outputs_at(load(parameters={"x": 0, "t": 5, "pi": 3}, rules={"x'": "t + pi + time"}), 2)[
        "x"
    ] == pytest.approx(18)


@pytest.mark.parametrize(
    ("formula", "value"),
    [
        ("log(2, 8) + root(3, 27) + log10(100)", 8),
        ("-2^2 + (-2)^2 + 2^-1", 0.5),
        ("rem(-7, 2) + 10*quotient(-7, 2) + ceil(0.2)", -30),
        ("xor(true, 2 > 1, 5) + implies(false, false) + (1 < 2 < 3) + !(1 != 1)", 4),
        ("piecewise(1, 2 < 1, 7, 2 > 1) + min(4, 2, 3) + factorial(3)", 15),
        ("sec(0) + arccot(1) + coth(1)", 1 + math.pi / 4 + 1 / math.tanh(1)),
        (" + ".join(["0.5"] * 3000), 1500),
        ("abs(1 - " * 80 + "0.25" + ")" * 80, 0.25),
    ],
    ids=range(8),
)
def test_mathml(load, formula, value):
    assert load(parameters={"x": 0}, rules={"x": formula}).names["x"].label == pytest.approx(value)


def test_an_event_whose_trigger_holds_at_the_start_fires_there(load):
    system = load(parameters={"x": 1, "y": 2}, events=[("x > 0", {"x": "y", "y": "x"})])
    assert dict(zip(system.states, start_of(system), strict=True)) == {"x": 2, "y": 1}


def delayed(model):
    model.getEvent(0).createDelay().setMath(libsbml.parseL3Formula("1"))


@pytest.mark.parametrize(
    ("parts", "name"),
    [
        ({"edit": lambda model: model.createAlgebraicRule().setMath(libsbml.parseL3Formula("x"))}, "algebraic rule"),
        ({"rules": {"x'": "delay(x, 1)"}}, "function delay"),
        ({"events": [("time > 1", {"x": "0"})], "edit": delayed}, "delay of the event e0"),
        ({"events": [("time > 1", {"x": "0"}), ("time > 1", {"x": "x + 1"})]}, "useValuesFromTriggerTime"),
        ({"rules": {"x'": "missing"}}, "missing, which is not declared"),
        ({"rules": {"x'": "f(x)"}, "functions": {"f": "lambda(x, f(x))"}}, "calls itself"),
        ({"rules": {"x'": "abs(" * 600 + "x" + ")" * 600}}, "nests more than"),
    ],
)
def test_what_has_no_translation_is_refused_by_name(load, parts, name):
    with pytest.raises(InputError, match=name):
        load(parameters={"x": 1}, **parts)


@pytest.mark.parametrize("text", ["", "<sbml", "<html></html>", '<!DOCTYPE sbml [<!ENTITY a "b">]><sbml/>'])
def test_a_file_that_is_no_sbml_is_explained(tmp_path, text):
    (tmp_path / "model.xml").write_text(text)
    with pytest.raises(InputError, match=r"model\.xml"):
        read_sbml(tmp_path / "model.xml")


def test_a_name_cannot_smuggle_in_a_formula(tmp_path):
    path = write_sbml(tmp_path / "model.xml", parameters={"x": 1, "k": 2}, rules={"x'": "k"})
    path.write_text(path.read_text().replace("<ci> k </ci>", "<ci> k + __import__('os').getpid() </ci>"))
    with pytest.raises(InputError, match="not declared"):
        read_sbml(path)
