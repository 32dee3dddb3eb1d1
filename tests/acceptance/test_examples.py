import dataclasses
import inspect
import json
import re
import runpy
import socket
import subprocess
import sys

import pytest
from reference import EXAMPLES

from tmpinn import control, envs, surrogate
from tmpinn.control.fitting.options import FitOptions

SHARED_WORK = EXAMPLES / "many_processes.py"
ROOT = EXAMPLES.parent
# The public classes that users make themselves. The others are results.
CONSTRUCTED = ("System", "Solver", "Agent", "MPC", "Estimator", "ModelEnv", "ModelVectorEnv")


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("path", sorted({*EXAMPLES.glob("*.py")} - {SHARED_WORK}), ids=lambda path: path.stem)
def test_an_example_runs_and_meets_its_own_assertion(path, capsys):
    runpy.run_path(str(path), run_name="__main__")
    assert capsys.readouterr().out


def test_two_processes_give_what_one_gives(tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"

    def outputs(*arguments):
        options = {"stdout": subprocess.PIPE, "text": True, "cwd": tmp_path}
        started = [subprocess.Popen([sys.executable, SHARED_WORK, *each], **options) for each in arguments]
        try:
            return [json.loads(process.communicate(timeout=300)[0].splitlines()[-1]) for process in started]
        finally:
            for process in started:
                process.kill()

    (alone,) = outputs([])
    for together in outputs([address, "2", "0"], [address, "2", "1"]):
        for name, values in alone.items():
            assert together[name] == pytest.approx(values, rel=1e-6), name


@pytest.mark.parametrize(
    "page", ["README.md", *(str(path.relative_to(ROOT)) for path in sorted(ROOT.glob("docs/**/*.md")))]
)
def test_the_manuals_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", (ROOT / page).read_text()):
        assert ((ROOT / page).parent / target).exists(), target


def test_the_reference_has_every_public_name_and_each_of_its_arguments():
    words = set(re.findall(r"\w+", (ROOT / "docs" / "api.md").read_text()))
    for package in (surrogate, control, envs):
        for name in package.__all__:
            public = getattr(package, name)
            function = public.__init__ if name in CONSTRUCTED else public
            arguments = inspect.signature(function).parameters if inspect.isfunction(function) else ()
            assert {name, *arguments} - {"self"} <= words, name
    assert {field.name for field in dataclasses.fields(FitOptions)} <= words
