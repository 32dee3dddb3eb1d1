import copy
import math
import pickle

import numpy as np
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st

from tmpinn.surrogate import InputError, System
from tmpinn.surrogate.symbolic.formula import parse
from tmpinn.surrogate.symbolic.graph import Function, Node, variable

NAMES = {name: variable(name) for name in ("x", "y")}
MODEL = """
horizon = 1
[equations]
x = "-k*x"
[states]
x = [0, 1]
[parameters]
k = [1, 2]
"""


def loaded(tmp_path, text):
    (tmp_path / "model.toml").write_text(text, "utf-8")
    return System.load(tmp_path / "model.toml")


def combined(parts):
    """Pairs of a formula and its value at x = 0.7, y = -1.3."""
    return st.one_of(
        st.builds(lambda a, b: (f"{a[0]} + {b[0]}", a[1] + b[1]), parts, parts),
        st.builds(lambda a, b: (f"{a[0]} - ({b[0]})", a[1] - b[1]), parts, parts),
        st.builds(lambda a, b: (f"-({a[0]})*({b[0]})", -a[1] * b[1]), parts, parts),
        st.builds(lambda a, b: (f"({a[0]})/(1 + ({b[0]})^2)", a[1] / (1 + b[1] ** 2)), parts, parts),
        st.builds(lambda a, b: (f"min({a[0]}, abs({b[0]}))", min(a[1], abs(b[1]))), parts, parts),
        st.builds(lambda a: (f"-2**-sin({a[0]})**2", -(2 ** -(math.sin(a[1]) ** 2))), parts),
    )


@given(st.recursive(st.sampled_from([("x", 0.7), ("y", -1.3), ("0", 0), ("1", 1), ("2.5e-1", 0.25)]), combined))
def test_a_formula_has_the_value_that_python_gives_it(pair):
    (value,) = Function(list(NAMES.values()), [parse(pair[0], NAMES)])([0.7, -1.3])
    assert value == pytest.approx(pair[1], abs=1e-9)


PIECES = [*"xy()()+-*/^,. '9_[]\"\\θ²", "**", "1e308", "0", "exp(", "min(", "sqrt(", "log(", "__import__", "lambda"]


@settings(max_examples=1500)
@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join) | st.text(max_size=12))
def test_any_text_is_a_formula_or_a_short_error(text):
    try:
        assert isinstance(parse(text, NAMES), Node)
    except InputError as error:
        assert len(str(error)) < 300


def test_declared_names_win_and_sympy_gives_the_same_model():
    names = ["S", "E", "I", "N", "beta", "gamma", "lambda", "θ", "pi"]
    system = System({"x": " + ".join(names)}, parameters=dict.fromkeys(names, (0, 1)))
    assert system.field([0, *range(9)]) == [36]
    x, k, t = sympy.symbols("x k t")
    system = System({x: -k * sympy.Abs(x) + sympy.exp(-t) / 3}, parameters={k: (1, 2)})
    assert system.field([-2, 1, 1.5])[0] == pytest.approx(-3 + math.exp(-1) / 3)


@pytest.mark.parametrize(
    "equations",
    [
        {"x": "a*x - 2*x*y", "y": "a*y*x - y"},
        {"x": "-a*x*y/(x + y)", "y": "a*x*y/(x + y)"},
        {"x": "-x*y/(x + y)", "y": "a*x*y/(x + y)"},
        {"x": "sin(y)*sqrt(x) + x^a", "y": "atan(x)/exp(y) - log(x)"},
        {"x": "a*(y - 1)/(1 - exp((1 - y)/a))", "y": "x"},
    ],
)
def test_lie_derivatives_are_sympys(equations):
    x, y = sympy.symbols("x y")
    rates = [sympy.sympify(text) for text in equations.values()]
    wanted, point = sympy.Matrix([x, y]), {"x": 0.7, "y": 1.3, "a": 0.4}
    for found in System(equations, parameters={"a": (0, 1)}).lie_derivatives(3):
        values = [float(term.xreplace({s: point[s.name] for s in term.free_symbols})) for term in found]
        assert values == pytest.approx([float(term.subs(point)) for term in wanted], rel=1e-9)
        wanted = wanted.jacobian([x, y]) * sympy.Matrix(rates)


def test_a_removable_singularity_has_its_limit():
    system = System({"V": "0.1*(V + 40)/(1 - exp(-(V + 40)/10))"})
    shifts = np.array([1e-9, 1e-3, 9.9, -9.9, 10.1, -30])
    np.testing.assert_allclose(system.field.on_arrays([shifts - 40])[0], -0.1 * shifts / np.expm1(-shifts / 10), 1e-11)
    assert system.field([-40.0]) == pytest.approx([1]) and system.field_jacobian([-40.0]) == pytest.approx([0.05])


def test_a_file_as_people_type_it_gives_the_same_model(tmp_path):
    typed = "\ufeff" + MODEL.replace("[equations]", "[Equations]").replace("[0, 1]", '["0", 1.0]').replace("\n", "\r\n")
    assert loaded(tmp_path, typed) == loaded(tmp_path, MODEL)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("-k*x", "-K*x", r"\[equations\] x: unknown name 'K'. Did you mean 'k'"),
        ("-k*x", "__import__('os').system('true')", "unknown function"),
        ("-k*x", "x.real", "unexpected"),
        ("-k*x", "9**9**9**9", "too large"),
        ("-k*x", "(" * 5000 + "x" + ")" * 5000, "nest 60 deep"),
        ("-k*x", "x+" * 20_000 + "x", "20,000 characters"),
        ("-k*x", "2 k", r"write \* for a product"),
        ("[states]", '[definitions]\na = "b"\nb = "a"\n[states]', "circular"),
        ("[states]", "[state]", "Did you mean 'states'"),
        ("[1, 2]", "[2, 1]", r"\[parameters\] k: the range runs backwards"),
        ("[1, 2]", "[1, inf]", "finite"),
        ("[1, 2]", "[" * 5000, "not valid TOML"),
        ("[1, 2]", "one to two", "That line is '.* = one to two'"),
        ("k = [", "x = [", "already declared"),
        ("horizon = 1", "horizon = -1", "horizon"),
        ("horizon = 1", "#" * 2**20, "too large"),
    ],
    ids=lambda value: value[:20],
)
def test_errors_name_the_place_and_the_remedy(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        loaded(tmp_path, MODEL.replace(old, new))


def test_definitions_that_double_at_each_level_stay_small():
    definitions = {"d0": "x"} | {f"d{i + 1}": f"d{i}*d{i}/(1 + d{i})" for i in range(300)}
    assert System({"x": "d300"}, definitions=definitions).field([0.5]) == [0]


@st.composite
def conditions(draw, depth=3):
    if depth == 0:
        return draw(st.sampled_from(["x < 0.7", "x <= 0.7", "y > x", "-2 < y <= x", "x == 0.7", "y != y"]))
    form = draw(st.sampled_from(["{} and {}", "{} or {}", "not {}", "({})"]))
    return form.format(draw(conditions(depth - 1)), draw(conditions(depth - 1)))


@given(conditions())
def test_a_condition_has_the_value_that_python_gives_it(text):
    (value,) = Function(list(NAMES.values()), [parse(f"where({text}, 2, -1) + ({text})", NAMES)])([0.7, -1.3])
    assert value == (3 if eval(text, {"x": 0.7, "y": -1.3}) else -1)


def test_the_words_of_conditions_are_still_free_as_names():
    names = ["and", "or", "not", "step", "where", "change"]
    system = System(
        {"x": "and*or - not + step(step)*where + (change and not where)"}, parameters=dict.fromkeys(names, (0, 1))
    )
    assert system.field([0, 2, 3, 4, 0, 6, 7]) == [8]


TABLES = {
    "equations": {"x": "u + d - k*x"},
    "parameters": {"k": (1, 2), "lag": (0, 3)},
    "inputs": {"u": (0, 1)},
    "disturbances": {"d": (-1, 1)},
    "events": [{"at": np.array([1, 2.5]), "set": {"x": 0}}, {"when": "x > 1", "set": {"x": "x/2"}}],
    "doses": {"x": "k*AMT"},
    "delays": {"u": "lag"},
    "columns": ["gain"],
    "outputs": {"y": "gain*change(x)"},
    "noise": {"y": "poisson"},
    "priors": {"x(0)": "normal(0, 1)"},
}


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda thing: pickle.loads(pickle.dumps(thing))])
def test_every_table_survives_a_copy(duplicate):
    system = duplicate(System(**TABLES))
    assert system == System(**TABLES) and system.inputs == ("u", "d") and system.uses_time
    assert system.columns_in([*system.doses.values(), *system.output_nodes.values()]) == ["AMT", "gain"]
    assert list(system.previous.values()) == [variable("x")] and system.delays == {"u": variable("lag")}


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"equations": {"x''": "-x"}}, "first order"),
        ({"equations": {"x": "-x(t - lag)"}}, r"\[delays\].*lags"),
        ({"equations": {"x": "change(x)"}}, r"belongs in \[outputs\]"),
        ({"equations": {"x": "gain*x"}}, r"\[inputs\]"),
        ({"equations": {"x": "1 if x > 0 else 0"}}, "where"),
        ({"events": [{"set": {"x": 0}}]}, "either a condition"),
        ({"events": [{"when": "x", "set": {"x": 0}}]}, "expected a condition"),
        ({"events": [{"when": "x == 1", "set": {"x": 0}}]}, "an instant"),
        ({"events": [{"at": "x", "set": {"x": 0}}]}, "formula of parameters"),
        ({"events": [{"at": 1, "every": 0, "set": {"x": 0}}]}, "positive"),
        ({"events": [{"at": 1, "set": {"k": 0}}]}, "no such state"),
        ({"doses": {"x": 100}}, "events"),
        ({"delays": {"u": -1}}, "negative"),
        ({"delays": {"x": 1}}, "no such input"),
        ({"noise": {"Y": "poisson"}}, "Did you mean 'y'"),
        ({"outputs": {"y": "gian*x"}}, "Did you mean 'gain'"),
    ],
)
def test_errors_in_switches_and_their_tables(tables, message):
    with pytest.raises(InputError, match=message):
        System(**TABLES | tables)


def test_a_constant_that_is_declared_a_parameter_is_freed():
    assert System({"x": "-k*x"}, constants={"k": 2}).replace(parameters={"k": (1, 3)}).field([1, 3]) == [-3]


def test_sympy_can_switch_but_not_delay():
    t, tau, x = *sympy.symbols("t tau"), sympy.Function("x")
    pieces = sympy.Piecewise((1, (t > 1) & (t < 2)), (5, sympy.Eq(t, 3) | (x(t) > 3)), (0, True))
    system = System({"x": pieces + 10 * sympy.Heaviside(t - 2) + 100 * sympy.ceiling(t / 2)})
    assert system.field.on_arrays([0, [0, 1.5, 2, 3]])[0].tolist() == [0, 101, 105, 215]
    for formula, word in [(x(t - tau), "delay"), (x(t).diff(t, 2), "order")]:
        with pytest.raises(InputError, match=word):
            System({"x": formula}, parameters={tau: (0, 1)})
