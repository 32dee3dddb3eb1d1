"""Runs the code of the manual, and that of the last release's manual: `pytest .ci/test_manual.py`.

Each page runs from top to bottom, in an empty folder that holds `examples/`.

- Its `python` blocks share one namespace.
- Each line of its `sh` blocks is a command. Those that install packages or run benchmarks are left out.
- A block is saved as a file if the paragraph before it says "as `name.ext`".
- A block after a comment `<!-- not run: REASON -->` is left out.
"""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from tmpinn.cli.main import main

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob(".ci/released_manual/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
LEFT_OUT = ("pip install", "benchmarks/", "pytest", "ruff ", "mypy", "lint-imports", ".ci/")


def blocks(text):
    """The paragraph before each block of code, the block's language, the number of its first line, and its code."""
    end = 0
    for block in BLOCK.finditer(text):
        paragraph = text[end : block.start()].strip().rpartition("\n\n")[2]
        end = block.end()
        if "<!-- not run:" not in paragraph:
            yield paragraph, block[1], text.count("\n", 0, block.start(2)), block[2]


def run_command(line):
    """A plain `tmpinn` command runs in this process, which saves its imports."""
    words = shlex.split(line, comments=True)
    if words[:1] == ["tmpinn"] and {"|", ">", "&&"}.isdisjoint(words):
        with pytest.raises(SystemExit) as stop:
            main(words[1:])
        assert not stop.value.code, f"{line}\n{stop.value.code}"
    elif words:
        subprocess.run(["bash", "-ec", line], check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_page_runs(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for paragraph, language, first_line, code in blocks(page.read_text()):
        if language not in ("sh", "text") and (names := re.findall(r"\bas\s+`([\w-]+\.\w+)`", paragraph)):
            Path(names[-1]).write_text(code)
        elif language == "python":
            exec(compile("\n" * first_line + code, page, "exec"), namespace)
        elif language == "sh":
            for line in code.replace("\\\n", "").splitlines():
                if not any(words in line for words in LEFT_OUT):
                    run_command(line)
