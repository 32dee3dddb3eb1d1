import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

# Set before the workers start, so that they share what they train and compile.
if "TMPINN_CACHE" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="tmpinn-tests-")
    os.environ["TMPINN_CACHE"] = _cache.name

# The workers already have a core each.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the measured data sets are not in ../shared/data")
    return folder


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs the command line in an empty folder, and gives (status or message, stdout, stderr)."""
    from tmpinn.cli.main import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return stop.value.code, *capsys.readouterr()

    return run
