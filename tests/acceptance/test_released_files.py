"""What release 0.1.0 wrote, in ../shared/released, opens whole."""

import json
from pathlib import Path

import numpy as np
import pytest

from tmpinn.control import load_prior
from tmpinn.surrogate import Surrogate

RELEASED = Path(__file__).resolve().parents[3] / "shared" / "released"
pytestmark = pytest.mark.skipif(not RELEASED.is_dir(), reason="the released files are not in ../shared/released")


def holds(now, then):
    """Whether every value of an old document is in a new one, which may have more keys."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    return now == then


@pytest.mark.parametrize("path", sorted(RELEASED.glob("*.tmpinn")), ids=lambda path: path.stem)
def test_a_surrogate_gives_what_it_gave_and_loses_nothing_when_saved_again(path, tmp_path):
    expected = json.loads((RELEASED / "expected.json").read_text())[path.name]
    phi = Surrogate.load(path)
    np.testing.assert_allclose(phi.compile()(**expected["call"]), expected["x"], rtol=1e-11)
    phi.save(tmp_path / "again")
    now, then = (json.loads(file.read_text())["content"] for file in (tmp_path / "again", path))
    assert holds(now, then)


@pytest.mark.parametrize(("name", "group"), [("lynx_hare", None), ("theophylline", "3")])
def test_a_fit_is_a_prior_and_gives_a_forecast(name, group, shared_data, run):
    path = RELEASED / f"{name}_fit.json"
    stored = json.loads(path.read_text())
    estimates = (stored["groups"][group] if group else stored)["estimates"]
    values = load_prior(path, group).values
    parameters = {key: value for key, value in estimates.items() if not key.endswith("(0)")}
    assert {key: values[key] for key in parameters} == parameters
    options = ["--prior", path, *["--group", group] * bool(group), "--samples", 20, "--json"]
    status, out, _ = run("predict", shared_data / f"{name}.toml", *options)
    assert status == 0 and all(np.isfinite(curve).all() for curve in json.loads(out)["trajectories"].values())
