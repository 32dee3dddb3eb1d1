"""The surrogate file and the cache."""

import contextlib
import copy
import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import by_scipy, errors, uniform

from tmpinn.surrogate import InputError, Surrogate, System, train
from tmpinn.surrogate.support.cache import cached
from tmpinn.surrogate.support.document import Document

# Written once, in format 1. Never write them again: they stand for the files that users hold.
FORMAT_1 = Path(__file__).parents[2] / "format1"


@pytest.mark.parametrize("name", ["forced", "enzyme", "tm_pinn"])
def test_a_flow_of_format_1_opens_and_is_as_accurate_as_it_says(name):
    phi = Surrogate.load(FORMAT_1 / f"{name}.tmpinn")
    x0, theta, u = uniform(phi.system, 200)
    times = np.linspace(0, phi.system.horizon, 20)
    found = errors(phi(x0, theta, times, u), by_scipy(phi.system, x0, theta, times, u, "LSODA"))
    assert np.quantile(found, 0.95) < 1.5 * phi.report.error < phi.report.without_network


def test_a_field_of_format_1_opens():
    x = np.linspace(-1.5, 1.5, 20)
    field = Surrogate.load(FORMAT_1 / "transport.tmpinn")
    np.testing.assert_allclose(field(x, 0.4, [2])[:, 0], (x - 0.8) * np.exp(-((x - 0.8) ** 2)), atol=2e-3)


def test_saving_and_opening_changes_nothing(tmp_path):
    phi = train(System.load("swingup"), progress=False)
    phi.save(tmp_path / "saved")
    opened = Surrogate.load(tmp_path / "saved")
    assert (opened.system, opened.scheme, opened.report) == (phi.system, phi.scheme, phi.report)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:-200], "cut short"),
        (lambda text: "[" * 100_000, "not a surrogate"),
        (lambda text: text + " " * 2**25, "too large"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "upgrade tmpinn"),
        (lambda text: text.replace('"order": ', '"order": 1'), "damaged"),
    ],
)
def test_a_faulty_file_is_explained(tmp_path, change, message):
    (tmp_path / "faulty").write_text(change((FORMAT_1 / "forced.tmpinn").read_text()))
    with pytest.raises(InputError, match=message):
        Surrogate.load(tmp_path / "faulty")


ODD_VALUES = [None, -1, 0, 1e-300, 1e300, 10**30, "", "x", "9**9**9", [], [[]], [0, 0], [1] * 300, {}, {"x": 1}, True]
CONTENTS = [json.loads(path.read_text()) for path in sorted(FORMAT_1.iterdir())]


@settings(max_examples=600)
@given(
    st.sampled_from(range(len(CONTENTS))),
    st.lists(st.integers(0, 99), min_size=1, max_size=6),
    st.sampled_from(ODD_VALUES),
)
def test_any_content_with_a_right_checksum_is_usable_or_refused(tmp_path_factory, index, path, value):
    part = content = copy.deepcopy(CONTENTS[index]["content"])
    for choice in path:
        if isinstance(part, dict | list) and part:
            parent, key = part, list(part)[choice % len(part)] if isinstance(part, dict) else choice % len(part)
            part = parent[key]
    parent[key] = value
    file = tmp_path_factory.getbasetemp() / "fuzzed.tmpinn"
    file.write_bytes(Document(CONTENTS[index]["kind"], content).to_bytes())
    with contextlib.suppress(InputError):
        opened = Surrogate.load(file)
        assert opened.summary()["model"] is not None
        if isinstance(opened, Surrogate):
            assert len(opened.program().outputs["x"]) == len(opened.system.states)


def test_a_full_disk_loses_nothing(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "kept").write_text("before")
    monkeypatch.setenv("TMPINN_CACHE", str(tmp_path))
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InputError, match="No space left"):
        Surrogate.load(FORMAT_1 / "forced.tmpinn").save(tmp_path / "kept")
    assert cached("kind", "key", lambda: b"result") == b"result"
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ["before"]


def test_a_kill_in_mid_write_loses_nothing(tmp_path):
    (tmp_path / "kept").write_text("before")
    script = """
import os
from tmpinn.surrogate.support.files import write_atomically
os.fsync = lambda _: os._exit(9)
write_atomically("kept", "after")
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 9
    assert (tmp_path / "kept").read_text() == "before"


def test_two_processes_share_the_cache_and_a_damaged_entry_is_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPINN_CACHE", str(tmp_path / "cache"))
    command = [sys.executable, "-c", "from tmpinn.cli.main import main; main()", "train", "sir", "-o"]
    both = [subprocess.Popen([*command, name], cwd=tmp_path) for name in "ab"]
    assert [process.wait() for process in both] == [0, 0]
    (entry,) = (tmp_path / "cache" / "surrogates").iterdir()
    whole = entry.read_bytes()
    entry.write_bytes(whole[:-9])
    again = train(System.load("sir"), progress=False).to_document().to_bytes()
    assert again == (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes() and entry.read_bytes() == whole
