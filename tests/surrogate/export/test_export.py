import ctypes
import json
import shutil
import subprocess
import sys

import jax
import jax.export
import numpy as np
import pytest

from tmpinn.surrogate import InputError, Solver, Surrogate, System, train
from tmpinn.surrogate.export import FORMATS, c, describe, export, to_c, to_casadi, to_onnx, to_stablehlo
from tmpinn.surrogate.export.onnx_float64 import replacements
from tmpinn.surrogate.learned.taylor_model import TaylorModel
from tmpinn.surrogate.measure.sampling import as_call, draw
from tmpinn.surrogate.model.domain import Domain
from tmpinn.surrogate.symbolic.operations import NUMPY

AWKWARD = System(
    {"θ": "double", "double": "-lambda*sin(θ) - 0.3*double + I*cos(t)"},
    name="2nd */ model",
    description='closes */ a comment, opens /* one, <b>"quoted"</b>, ??/\nand ends in \\',
    states={"θ": (-1, 1), "double": (-1, 1)},
    parameters={"lambda": (1, 4)},
    inputs={"I": (-0.5, 0.5)},
    horizon=1,
    t0=0.5,
)
EVERY_FUNCTION = System(
    {
        "a": "tan(b) + sinh(b) - cosh(a) + tanh(a) + asin(b) - acos(b) + atan(a) + erf(a) + sqrt(b) + log(b)",
        "b": "0.1*(asinh(a) + acosh(1 + b) + atanh(b) + exp(-a) + b^1.3 + atan2(a, b - 0.4) + abs(a) + min(a, b))",
    },
    states={"a": (-0.5, 0.5), "b": (0.2, 0.6)},
    horizon=0.1,
)
SWITCHING = System(
    {"x": "3*(t > on) - x"},
    events=[{"at": 0.5, "set": {"x": "x + 1"}}],
    states={"x": (1, 3)},
    parameters={"on": (1, 1.5)},
    clock=(0, 0),
    horizon=2,
)
needs_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler")


def bare(system, order, steps):
    scheme = TaylorModel(order=order, step=system.horizon / steps * (1 + 1e-9), terms=[])
    return Surrogate(system, Domain.declared(system), scheme)


@pytest.fixture(scope="module")
def trained():
    return train(AWKWARD, progress=False)


@pytest.fixture(scope="module", params=["trained", "many steps", "every function"])
def phi(request, trained):
    return {"trained": trained, "many steps": bare(AWKWARD, 3, 3_000), "every function": bare(EVERY_FUNCTION, 1, 2)}[
        request.param
    ]


def cases(phi, clock=True, count=5):
    """Arguments, one case a row, that include both ends of the horizon."""
    rows = as_call(draw(phi.domain, count, np.random.default_rng(0)))
    rows["t"] = np.linspace(0, 1, count) ** 1.1 * phi.system.horizon
    return {group: rows[group] for group in describe(phi, clock=clock)["arguments"]}


def row(arguments, i):
    return {group: values[i] for group, values in arguments.items()}


def values(phi, arguments):
    native = phi.compile()
    return np.array([native(**row(arguments, i)) for i in range(len(arguments["t"]))])


def derivatives(phi, arguments, transform=jax.jacfwd):
    """By plain JAX, which shares no rule of differentiation with the exports. The columns follow the arguments."""
    edges = np.cumsum([np.size(value[0]) for value in arguments.values()])[:-1]

    def flow(flat):
        parts = zip(arguments.items(), jax.numpy.split(flat, edges), strict=True)
        return phi.step(**{group: part.reshape(value.shape[1:]) for (group, value), part in parts})

    points = np.float32(np.column_stack(list(arguments.values())))
    function = jax.jit(jax.vmap(transform(flow)))
    return np.asarray(jax.export.export(function)(points).call(points))


class Library:
    """The exported C, compiled with every warning an error."""

    def __init__(self, phi, folder, dtype=np.float64, clock=True):
        source, _ = export(phi, "c", folder / "my flow.c", clock=clock, dtype=dtype)
        flags = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Wdouble-promotion", "-Werror", "-shared", "-fPIC"]
        subprocess.run(["cc", *flags, source, "-o", folder / "flow.so", "-lm"], check=True)
        self.code, self.dtype, self.n = ctypes.CDLL(folder / "flow.so"), dtype, len(phi.system.states)

    def __call__(self, function, arguments, without=None):
        real = np.ctypeslib.as_ctypes_type(self.dtype)
        arrays = [np.array(value, self.dtype) for value in arguments.values()]
        outputs = [np.zeros(self.n, self.dtype)]
        outputs += [np.zeros((self.n, array.size), self.dtype) for array in arrays if "jacobians" in function]
        pointers = [array.ctypes if array.ndim else real(array.item()) for array in arrays + outputs]
        if without is not None:
            pointers[len(arrays) + without] = None
        return getattr(self.code, f"my_flow_{function}")(*pointers), *outputs


@needs_compiler
@pytest.mark.parametrize("limit", [10**9, 0], ids=["all columns at once", "a column at a time"])
def test_c_gives_values_and_jacobians(phi, limit, tmp_path, monkeypatch):
    monkeypatch.setattr(c, "MAX_JACOBIAN_OPERATIONS", limit)
    library, arguments = Library(phi, tmp_path), cases(phi)
    for i, (x, slopes) in enumerate(zip(values(phi, arguments), derivatives(phi, arguments), strict=True)):
        status, value = library("step", row(arguments, i))
        assert status == 0 and value == pytest.approx(x, abs=1e-11)
        status, value, *blocks = library("jacobians", row(arguments, i))
        assert status == 0 and value == pytest.approx(x, abs=1e-11)
        assert np.hstack(blocks) == pytest.approx(slopes, abs=3e-4)


@needs_compiler
def test_c_takes_its_short_cut_to_the_horizon_only_without_the_derivative_in_time(trained, tmp_path):
    library, arguments = Library(trained, tmp_path), row(cases(trained), 4)
    _, *outputs = library("jacobians", arguments)
    _, *quick = library("jacobians", arguments, without=3)
    assert np.hstack(quick[1:3]) == pytest.approx(np.hstack(outputs[1:3]), abs=1e-9)
    assert quick[0] == pytest.approx(outputs[0], abs=1e-11) and outputs[3].all()


@needs_compiler
def test_every_format_follows_doses_and_a_switch_at_a_time_that_is_a_parameter(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    pytest.importorskip("casadi")
    phi = train(SWITCHING, progress=False)
    t = np.array([0.2, 0.5, 0.75, 1.0, 1.6, 2.0])
    exact = 2 * np.exp(-t) + (t >= 0.5) * np.exp(0.5 - t) + np.where(t > 1.2, 3 * (1 - np.exp(1.2 - t)), 0)
    library, function = Library(phi, tmp_path, clock=False), to_casadi(phi)
    rows = {"x0": np.full((6, 1), 2, "f4"), "theta": np.full((6, 1), 1.2, "f4"), "t": np.float32(t)}
    (tmp_path / "single").mkdir()
    single = Library(phi, tmp_path / "single", np.float32, clock=False)
    found = {
        "c in float32": [single("step", {"x0": [2], "theta": [1.2], "t": time})[1] for time in t],
        "c": [library("step", {"x0": [2], "theta": [1.2], "t": time})[1] for time in t],
        "casadi": [function(2, 1.2, time).full() for time in t],
        "onnx": runtime.InferenceSession(to_onnx(phi).SerializeToString()).run(None, rows),
        "stablehlo": to_stablehlo(phi).call(*rows.values()),
    }
    for name, values in found.items():
        assert np.ravel(values) == pytest.approx(exact, abs=2e-3), name
    slope = library("jacobians", {"x0": [2], "theta": [1.2], "t": 1.6})[3]
    assert slope.item() == pytest.approx(-3 * np.exp(-0.4), rel=0.01)


def test_a_surrogate_that_needs_float64_is_exported_in_it_or_not_at_all(tmp_path):
    onnx = pytest.importorskip("onnx")
    phi = train(System({"x": "-x"}, states={"x": (1, 2)}, horizon=1), tol=1e-9, progress=False)
    assert to_onnx(phi).graph.output[0].type.tensor_type.elem_type == onnx.TensorProto.DOUBLE
    assert to_stablehlo(phi).out_avals[0].dtype == np.float64
    for format in ("c", "onnx", "stablehlo"):
        with pytest.raises(InputError, match="float32 cannot hold"):
            export(phi, format, tmp_path / "flow", dtype="float32")


@needs_compiler
def test_c_in_float32_names_the_argument_out_of_range(trained, tmp_path):
    library, arguments = Library(trained, tmp_path, np.float32), row(cases(trained), 4)
    assert library("step", arguments)[1] == pytest.approx(trained.compile()(**arguments), abs=1e-5)
    names = (ctypes.c_char_p * 6).in_dll(library.code, "my_flow_names")
    for change, name in [({"x0": [1.5, 0]}, "θ"), ({"theta": [np.nan]}, "lambda"), ({"t": 1.1}, "t")]:
        status, *outputs = library("jacobians", arguments | change)
        assert names[status - 1].decode() == name
        assert all(np.isnan(output).all() for output in outputs)
    outside = arguments | {"x0": [1.01, 0]}
    assert library("step_unchecked", outside)[1] == pytest.approx(np.asarray(trained.step(**outside)), abs=1e-5)


def test_the_c_header_describes_the_surrogate(trained):
    source, header = to_c(trained)
    assert "malloc" not in source
    assert "theta[0]   lambda       [1, 4]" in header
    assert f"error: {trained.report.error}" in header


def test_c_replaces_only_its_own_header(trained, tmp_path):
    assert export(trained, "c", tmp_path / "flow") == export(trained, "c", tmp_path / "flow.c")
    (tmp_path / "mine.h").write_text("int mine;")
    with pytest.raises(InputError, match=r"mine\.h is not an earlier export"):
        export(trained, "c", tmp_path / "mine.c")
    assert (tmp_path / "mine.h").read_text() == "int mine;" and not (tmp_path / "mine.c").exists()


def test_casadi_gives_values_and_two_derivatives(phi, tmp_path):
    casadi = pytest.importorskip("casadi")
    (path,) = export(phi, "casadi", tmp_path / "flow.casadi", clock=True)
    function, arguments = casadi.Function.load(str(path)), cases(phi)
    symbols = function.mx_in()
    x, flat = function(*symbols), casadi.vertcat(*symbols)
    outputs = casadi.Function("outputs", symbols, [x, casadi.jacobian(x, flat), casadi.hessian(x[1], flat)[0]])
    expected = values(phi, arguments), derivatives(phi, arguments), derivatives(phi, arguments, jax.hessian)[:, 1]
    for i in range(len(arguments["t"])):
        for got, wanted, error in zip(outputs(*row(arguments, i).values()), expected, (1e-11, 3e-4, 2e-3), strict=True):
            assert got.full().squeeze() == pytest.approx(wanted[i], abs=error)
    reader = casadi.FileDeserializer(str(path))
    assert reader.unpack().name_in() == list(arguments)
    assert json.loads(reader.unpack()) == describe(phi, clock=True)


def test_without_a_clock_argument_calls_start_at_t0(trained):
    pytest.importorskip("casadi")
    arguments = row(cases(trained, clock=False), 3)
    exact = Solver(AWKWARD).compile()(**arguments, start=0.5)
    assert to_casadi(trained)(*arguments.values()).full().ravel() == pytest.approx(exact, abs=1e-3)
    with pytest.raises(InputError, match="outside the trained clock"):
        to_casadi(bare(AWKWARD.replace(clock=(5, 6)), 2, 2))


@pytest.mark.parametrize(("dtype", "error"), [(np.float32, 3e-4), (np.float64, 1e-11)])
def test_onnx_gives_values_and_nan_outside(phi, dtype, error):
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    model, arguments = to_onnx(phi, clock=True, dtype=dtype), cases(phi)
    onnx.checker.check_model(model, full_check=True)
    session, expected = runtime.InferenceSession(model.SerializeToString()), values(phi, arguments)
    arguments["x0"][2, 0], expected[2] = 9, np.nan
    (x,) = session.run(["x"], {group: value.astype(dtype) for group, value in arguments.items()})
    assert x.dtype == dtype and x == pytest.approx(expected, abs=error, nan_ok=True)
    assert json.loads(session.get_modelmeta().custom_metadata_map["tmpinn"]) == describe(phi, clock=True)


def test_stablehlo_gives_values_and_gradients_for_any_batch(trained, tmp_path):
    pytest.importorskip("flatbuffers")
    (path,) = export(trained, "stablehlo", tmp_path / "flow.stablehlo")
    exported = jax.export.deserialize(bytearray(path.read_bytes()))
    assert json.loads(exported.fun_name) == describe(trained)
    for count in (2, 5):
        arguments = cases(trained, clock=False, count=count)
        single = [value.astype(np.float32) for value in arguments.values()]
        x, pull_back = jax.vjp(exported.call, *single)
        assert np.asarray(x) == pytest.approx(values(trained, arguments), abs=1e-5)
    gradient = np.column_stack(pull_back(np.ones_like(x)))
    assert gradient == pytest.approx(derivatives(trained, arguments).sum(axis=1), abs=1e-4)
    assert np.isnan(exported.call(single[0] + 5, *single[1:])).all()


@pytest.mark.parametrize("format", FORMATS)
def test_the_command_writes_each_format(trained, format, run, tmp_path):
    pytest.importorskip({"c": "math", "stablehlo": "flatbuffers"}.get(format, format))
    trained.save("flow.tmpinn")
    status, out, _ = run("export", "flow.tmpinn", "--format", format, "-o", f"out.{format}", "--json")
    report = json.loads(out)
    assert status == 0 and report["files"][0] == f"out.{format}"
    assert all((tmp_path / name).stat().st_size for name in report["files"])
    assert report["arguments"] == {"x0": ["θ", "double"], "theta": ["lambda"], "t": ["t"], "u": ["I"]}
    assert report["ranges"]["theta"] == [[1, 4]] and 0 < report["error"]["error"] <= 1e-4
    assert run("export", "flow.tmpinn", "-o", f"out.{format}")[0] == 0
    (tmp_path / f"flow.{format}").write_text("my own work")
    assert "is not an earlier export" in run("export", "flow.tmpinn", "--format", format)[0]
    assert (tmp_path / f"flow.{format}").read_text() == "my own work"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--format", "onx"], "Did you mean 'onnx'"),
        ([], "Give --format"),
        (["--format", "onnx", "-o", "flow.tmpinn"], "would replace flow.tmpinn"),
        (["-o", "flow.c", "--dtype", "half"], "float32 or float64"),
        (["-o", "missing/flow.c"], "Cannot write"),
        (["-o", 'a"b.c'], "C cannot include"),
    ],
)
def test_the_command_explains_bad_input(trained, run, options, message):
    trained.save("flow.tmpinn")
    assert message in run("export", "flow.tmpinn", *options)[0]


@pytest.mark.parametrize(("format", "package"), [("casadi", "casadi"), ("onnx", "onnx"), ("stablehlo", "flatbuffers")])
def test_a_missing_package_gives_the_install_command(trained, format, package, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(InputError, match=rf"pip install .*\[{format}\]"):
        export(trained, format, tmp_path / "flow")


@pytest.mark.parametrize("name", replacements())
def test_onnx_has_every_function_to_float64_precision(name):
    x = np.outer([-1, 1], [1e-60, 1e-9, 0.3, 0.999, 1.5, 4, 30, 600]).ravel()
    operands = [x, x[::-1] - 0.2] if name == "atan2" else [x]

    def rough(y, x):
        return np.float64(np.arctan2(np.float32(y), np.float32(x)))

    with np.errstate(all="ignore"):
        (found,), exact = replacements()[name](operands, NUMPY | {"atan2": rough}), NUMPY[name](*operands)
    np.testing.assert_allclose(found[np.isfinite(exact)], exact[np.isfinite(exact)], rtol=1e-13)
