"""What the benchmarks share: one core, a timer and tables."""

import argparse
import atexit
import math
import os
import platform
import tempfile
import time
from pathlib import Path

# The measured data and the MPC baselines, which are not part of the project.
SHARED = Path(__file__).resolve().parents[2] / "shared"


def pin_to_one_core():
    """Call before importing NumPy or JAX, which size their thread pools as they load."""
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ[name] = "1"
    os.environ.setdefault("JAX_PLATFORMS", "cpu")
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    else:
        print("This system cannot pin a process, so some methods may use several cores.")


def seconds(call, budget=0.1):
    """The time of one call, as the best of about five rounds within the budget.

    The call must wait for its result. A first call, which may compile, is not counted.
    """
    call()
    best, spent, repeats = math.inf, 0.0, 1
    while spent < budget:
        began = time.perf_counter()
        for _ in range(repeats):
            call()
        elapsed = time.perf_counter() - began
        best, spent = min(best, elapsed / repeats), spent + elapsed
        repeats = max(1, min(10 * repeats, int(budget / 6 / best)))
    return best


def geometric_mean(values):
    logs = [math.log(value) for value in values]
    return math.exp(sum(logs) / len(logs))


def figure(value):
    """Three significant digits, or a dash for what was not measured."""
    if value is None or isinstance(value, str):
        return value or "-"
    return f"{value:,.0f}" if abs(value) >= 100 or isinstance(value, int) else f"{value:.3g}"


def table(header, rows):
    """A Markdown table."""
    cells = [list(header), *([figure(value) for value in row] for row in rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)


def processor():
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text().splitlines() if listing.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.processor()


def use_empty_cache():
    """So that training and compiling are timed, and the user's own cache stays as it is."""
    folder = tempfile.TemporaryDirectory(prefix="tmpinn-benchmark-")
    atexit.register(folder.cleanup)
    os.environ["TMPINN_CACHE"] = folder.name


def timed(call, *arguments, **options):
    """The result of one call, and its seconds."""
    began = time.perf_counter()
    return call(*arguments, **options), time.perf_counter() - began


def show(title, header, rows):
    print(f"{title}\n\n{table(header, rows)}\n", flush=True)


def show_targets(rows):
    """Each row is what is compared, the measured ratio and its target."""
    verdicts = [[*row, "met" if row[1] >= row[2] else "MISSED"] for row in rows]
    show("Targets", ["Ratio", "Measured", "Target", "Result"], verdicts)


def chosen_parts(parts, description):
    """The parts named on the command line, or else all."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    names = parser.parse_args().parts
    if unknown := set(names) - set(parts):
        parser.error(f"there is no part {unknown.pop()}")
    print(f"{processor()}, Python {platform.python_version()}\n")
    return [parts[name] for name in names or parts]
