import os
import signal
import subprocess
import sys

import pytest

from tmpinn.surrogate.support.cache import cached
from tmpinn.surrogate.support.errors import InputError
from tmpinn.surrogate.support.files import write_atomically


@pytest.mark.skipif(not hasattr(os, "O_TMPFILE"), reason="only Linux has files without a name")
@pytest.mark.parametrize("before", [{}, {"result": "old"}])
def test_a_kill_while_writing_leaves_the_folder_as_it_was(tmp_path, before):
    for name, text in before.items():
        (tmp_path / name).write_text(text)
    script = """
import os, signal
from tmpinn.surrogate.support.files import write_atomically
os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
write_atomically("result", "new")
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == -signal.SIGKILL
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("unnamed", [True, False])
def test_a_replaced_file_keeps_its_permissions(tmp_path, monkeypatch, unnamed):
    if not unnamed:
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    write_atomically(tmp_path / "result", "old")
    (tmp_path / "result").chmod(0o600)
    write_atomically(tmp_path / "result", "new")
    [path] = tmp_path.iterdir()
    assert path.read_text() == "new" and path.stat().st_mode & 0o777 == 0o600


def test_elsewhere_the_next_write_removes_what_a_kill_left(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    abandoned, in_use, foreign = (tmp_path / f".{stem}.partial" for stem in ("a" * 32, "b" * 32, "download"))
    for path in abandoned, in_use, foreign:
        path.touch()
    os.utime(abandoned, (0, 0))
    os.utime(foreign, (0, 0))
    write_atomically(tmp_path / "result", "new")
    assert set(tmp_path.iterdir()) == {in_use, foreign, tmp_path / "result"}


def test_the_cache_keeps_to_its_limit_and_keeps_what_is_in_use(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPINN_CACHE", str(tmp_path))
    monkeypatch.setenv("TMPINN_CACHE_MB", "1")
    foreign = tmp_path / "things" / ("f" * 64)
    foreign.parent.mkdir()
    foreign.write_text("not an entry")
    cached("things", "in use", lambda: b"first")
    for number in range(40):
        cached("things", str(number), lambda: bytes(60_000))
        assert cached("things", "in use", lambda: b"built again") == b"first"
        assert sum(path.stat().st_size for path in tmp_path.glob("*/*")) <= 2**20
    assert cached("things", "0", lambda: b"built again") == b"built again" and foreign.exists()
    monkeypatch.setenv("TMPINN_CACHE_MB", "much")
    with pytest.raises(InputError, match="TMPINN_CACHE_MB"):
        cached("things", "0", bytes)
