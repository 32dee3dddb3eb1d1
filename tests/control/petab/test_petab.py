import copy
import math
import pickle

import numpy as np
import pandas as pd
import pytest
from sbml_models import write_sbml
from scipy import stats

from tmpinn.control import fit, load_petab
from tmpinn.control.data.petab.problem import read_petab
from tmpinn.surrogate import InputError

yaml = pytest.importorskip("yaml")

# A' = supply - k*A, so A tends to supply/k.
MODEL = {"species": {"A": 1}, "parameters": {"k": 9, "supply": 0}, "reactions": [("", "A", "supply"), ("A", "", "k*A")]}
FIRST = {
    "parameter": """parameterId parameterScale lowerBound upperBound nominalValue estimate
        k_wild log10 0.01 100 0.5 1
        gain log10 0.1 100 2 1
        sd lin . . 0.1 0""",
    "condition": "conditionId k supply A\n wild k_wild . 4\n fed 0.25 1 .",
    "observable": """observableId observableFormula noiseFormula observableTransformation
        blot observableParameter1_blot*A noiseParameter1_blot lin
        level A sd log10""",
    "measurement": """observableId simulationConditionId time measurement observableParameters noiseParameters
        blot wild 0 8.1 gain 0.2
        blot wild 2 2.9 gain 0.1
        blot wild 2 3.0 gain 0.3
        level wild 4 0.55 . .
        blot fed 4 8.6 3 sd""",
}
SECOND = {
    "parameter": "parameterId lowerBound upperBound nominalValue estimate\n k 0.1 2 0.5 true",
    "condition": "conditionId targetId targetValue\n fed supply 1\n starved supply 0\n starved A A+supply*10",
    "experiment": "experimentId time conditionId\n e -inf fed\n e 3 starved\n e 5 fed",
    "observable": "observableId observableFormula noiseFormula noiseDistribution\n a A 0.1*a laplace",
    "measurement": "observableId experimentId time measurement\n a e 3 11\n a e 5 4\n a e inf 2.1",
}


def write_problem(folder, tables, model=MODEL, **listing):
    """A cell that is a point is left empty."""
    for kind, text in tables.items():
        rows = ["\t".join(cell * (cell != ".") for cell in line.split()) for line in text.splitlines()]
        (folder / f"{kind}.tsv").write_text("\n".join(rows))
    write_sbml(folder / "model.xml", **model)
    files = {f"{kind}_files": [f"{kind}.tsv"] for kind in tables}
    if "experiment" in tables:
        listed = {
            "format_version": "2.0.0",
            "model_files": {"m": {"language": "sbml", "location": "model.xml"}},
            **files,
        }
    else:
        problems = [{"sbml_files": ["model.xml"], **files}]
        listed = {"format_version": 1, "parameter_file": "parameter.tsv", "problems": problems}
    (folder / "problem.yaml").write_text(yaml.safe_dump(listed | listing))
    return folder / "problem.yaml"


def exact(k=0.5, gain=2, sd=0.1):
    """The first problem's simulation and log-likelihood."""
    wild = 4 * np.exp(-k * np.array([0, 2, 2, 4]))
    fitted = [*gain * wild[:3], wild[3], 3 * (4 - 3 * math.exp(-1))]
    linear = stats.norm.logpdf([8.1, 2.9, 3.0, 8.6], np.delete(fitted, 3), [0.2, 0.1, 0.3, sd]).sum()
    return fitted, linear + stats.lognorm.logpdf(0.55, sd * math.log(10), scale=fitted[3])


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return write_problem(tmp_path_factory.mktemp("first"), FIRST)


def test_conditions_placeholders_and_scales(first):
    problem = load_petab(first)
    assert problem.nominal == {"k_wild": 0.5, "gain": 2, "sd": 0.1} and problem.estimated == ("k_wild", "gain")
    assert problem.simulate().simulation.tolist() == pytest.approx(exact()[0], rel=1e-6)
    assert problem.log_likelihood() == pytest.approx(exact()[1], rel=1e-6)
    assert problem.log_likelihood({"gain": 3, "sd": 0.4}) == pytest.approx(exact(gain=3, sd=0.4)[1], rel=1e-6)
    for twin in copy.deepcopy(problem), pickle.loads(pickle.dumps(problem)):
        assert twin.log_likelihood() == pytest.approx(exact()[1], rel=1e-6)
    with pytest.raises(InputError, match="Did you mean 'gain'"):
        problem.simulate({"gian": 1})


def test_a_fit_reaches_the_maximum_of_the_likelihood(first):
    from scipy.optimize import minimize

    best = minimize(lambda x: -exact(*x)[1], [0.5, 2], method="Nelder-Mead", options={"xatol": 1e-8})
    result = fit(first, progress=False)
    assert list(result.estimates.values()) == pytest.approx(best.x, rel=1e-3)
    assert result.log_likelihood == pytest.approx(-best.fun, abs=1e-4) and result.status == "converged"


def test_periods_after_equilibration_and_a_measurement_at_rest(tmp_path):
    problem = load_petab(write_problem(tmp_path, SECOND))
    fitted = np.array([12, 12 * math.exp(-1), 2])
    assert problem.simulate().simulation.tolist() == pytest.approx(fitted, rel=1e-5)
    assert problem.log_likelihood() == pytest.approx(
        stats.laplace.logpdf([11, 4, 2.1], fitted, fitted / 10).sum(), abs=1e-3
    )


def test_priors_on_a_scale_keep_their_meaning(tmp_path):
    columns = FIRST["parameter"].splitlines()[0] + " objectivePriorType objectivePriorParameters"
    rows = """k_wild log10 0.01 100 0.5 1 parameterScaleNormal 1;2
        gain log10 0.1 100 2 1 . .
        sd lin 0 inf 1 1 normal 0;1"""
    petab = read_petab(write_problem(tmp_path, FIRST | {"parameter": f"{columns}\n{rows}"}))
    assert petab.parameters["k_wild"].distribution().cdf(1000) == pytest.approx(stats.norm.cdf(1))
    assert petab.parameters["sd"].log_prior(1) == pytest.approx(stats.halfnorm.logpdf(1))
    assert "gain" not in petab.system_to_fit().spec.priors
    assert petab.system_to_fit(flat_on_scale=True).spec.priors["gain"] == "loguniform(0.1, 100.0)"


@pytest.mark.parametrize(
    ("formula", "value"),
    [("-2^2+2**3^2", 508), ("log(8,2)+log10(100)+ln(1)", 5), ("piecewise(1,sd>1||!(sd<1),arcsin(0)+max(sd,7))", 7)],
)
def test_formulas_follow_the_grammar_of_petab(tmp_path, formula, value):
    tables = FIRST | {"observable": FIRST["observable"].replace("level A", f"level {formula}")}
    assert read_petab(write_problem(tmp_path, tables)).dataset.system.output_nodes["level"].label == pytest.approx(
        value
    )


@pytest.mark.parametrize(
    ("kind", "old", "new", "message"),
    [
        ("observable", "level A", "level __import__('os').mkdir('hacked')", "line 3.*not a formula of PEtab"),
        ("observable", "level A", "level A)+(A", "not a formula"),
        ("observable", "level A", "level B", "B, which is not declared"),
        ("observable", "log10", "logit", "scale logit is not supported"),
        ("measurement", "level wild", "level mild", "line 5.*Did you mean 'wild'"),
        ("measurement", "0.55", "0,55", "line 5: measurement is '0,55'"),
        ("measurement", "0.55", "0", "line 5.*above 0"),
        ("measurement", "wild 4", "wild -4", "before its experiment starts"),
        ("measurement", "3 sd", "3;4 sd", "2 entries for 1 placeholders"),
        ("condition", "supply", "suply", "suply, which the model lacks"),
        ("parameter", "gain log10", "k_wild log10", "listed twice"),
    ],
)
def test_a_faulty_table_is_explained(tmp_path, monkeypatch, kind, old, new, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        load_petab(write_problem(tmp_path, FIRST | {kind: FIRST[kind].replace(old, new)}))
    assert not (tmp_path / "hacked").exists()


@pytest.mark.parametrize(
    ("listing", "name"),
    [
        ({"extensions": {"sciml": {}}}, "extension sciml"),
        ({"format_version": 3}, "Version '3'"),
        ({"model_files": {"m": {"language": "pysb", "location": "m.py"}}}, "language pysb"),
        ({"measurement_files": ["file://measurement.tsv"]}, "web address"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(tmp_path, listing, name):
    with pytest.raises(InputError, match=f"{name}.* is not supported"):
        load_petab(write_problem(tmp_path, SECOND, **listing))


@pytest.fixture
def public(shared_data):
    if not (shared_data.parent / "petab").exists():
        pytest.skip("PEtab's public problems are not beside the project.")
    return shared_data.parent / "petab"


# Each case compiles a model, so benchmarks/petab_problems.py runs them all, and this the hardest.
@pytest.mark.parametrize("case", ["v1/0018", "v2/0016", "v2/0022", "v2/0023", "v2/0030"])
def test_cases_of_the_public_suite(public, case):
    folder = public / "suite" / case
    problem = load_petab(folder / f"_{folder.name}.yaml")
    expected = pd.read_csv(folder / "_simulations.tsv", sep="\t").simulation
    assert problem.simulate().simulation.tolist() == pytest.approx(expected.tolist(), abs=1e-3)
    right = yaml.safe_load((folder / f"_{folder.name}_solution.yaml").read_text())
    assert problem.log_likelihood() == pytest.approx(right["llh"], abs=1e-3)


@pytest.mark.parametrize(
    ("name", "value"), [("Boehm", 138.222), ("Bruno", -46.688), ("Blasi", -642.827), ("Weber", 296.202)]
)
def test_published_problems_have_their_nominal_likelihood(public, name, value):
    [path] = public.glob(f"problems/{name}*/{name}*.yaml")
    assert -load_petab(path).log_likelihood() == pytest.approx(value, abs=0.05)
