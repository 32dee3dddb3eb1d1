"""Run with -s to see the sizes and the counts of instructions."""

import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from tmpinn.control.export import export_controller
from tmpinn.surrogate import System, train

HERE = Path(__file__).parent
COMPILER, EMULATOR = "arm-none-eabi-gcc", "qemu-system-arm"


@pytest.mark.skipif(not (shutil.which(COMPILER) and shutil.which(EMULATOR)), reason=f"needs {COMPILER} and {EMULATOR}")
def test_the_pendulum_is_swung_up_within_256_kb_of_flash_and_128_kb_of_ram(tmp_path):
    source, _ = export_controller(train(System.load("swingup"), progress=False), tmp_path / "swing.c")
    target = shlex.split("-mcpu=cortex-m7 -mthumb -mfpu=fpv5-d16 -mfloat-abi=hard -nostartfiles --specs=nano.specs")
    options = shlex.split("-std=c99 -O2 -Wall -Wextra -pedantic -Werror")
    files = ["-T", HERE / "board.ld", "-I", tmp_path, HERE / "board.c", source, "-lm", "-o", tmp_path / "swing.elf"]
    subprocess.run([COMPILER, *target, *options, *files], check=True)
    machine = shlex.split(
        "-M mps2-an500 -display none -serial none -monitor none -nic none -semihosting -icount shift=0"
    )
    run = subprocess.run([EMULATOR, *machine, "-kernel", files[-1]], capture_output=True, text=True, timeout=120)
    print(run.stderr)
    assert run.returncode == 0
    figures = {line.split()[0]: int(line.split()[1]) for line in run.stderr.splitlines() if len(line.split()) == 2}
    assert figures["upright"] and figures["status"] == 0
    assert figures["flash_bytes"] <= 256 * 1024 and figures["static_bytes"] + figures["stack_bytes"] < 128 * 1024
