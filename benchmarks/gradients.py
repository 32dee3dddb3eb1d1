"""What a gradient costs, in values, and what it costs to compile, as a model grows.

Each case runs in a process of its own with an empty cache, so that its peak memory is its own.
"""

from common import chosen_parts, pin_to_one_core, seconds, show, show_targets, timed, use_empty_cache

pin_to_one_core()

import multiprocessing
import resource
from concurrent.futures import ProcessPoolExecutor

ROWS = 256
SIZES = (6, 60, 200)


def ring(size, speed):
    """Each state decays at a rate of its own, and exchanges with its two neighbours."""
    from tmpinn.surrogate import System

    names = [f"x{i}" for i in range(size)]
    equations = {x: f"-k{i}*{x} + {speed}*({names[(i + 1) % size]} - {x})*{names[i - 1]}" for i, x in enumerate(names)}
    rates = {f"k{i}": (0.1, 1) for i in range(size)}
    return System(equations, states=dict.fromkeys(names, (0.5, 1)), parameters=rates, horizon=3)


def measure(kind, size):
    use_empty_cache()
    import jax
    import numpy as np

    from tmpinn.surrogate import Solver, train

    jax.config.update("jax_enable_x64", True)
    if kind == "surrogate":
        phi = train(ring(size, 0.5), progress=False)
    else:
        phi = Solver(ring(size, 1e4), stiff=True) if kind == "stiff" else Solver(ring(size, 0.5))
    arguments = jax.device_put(tuple(np.random.default_rng(0).uniform(0.5, 1, (2, ROWS, size))))

    def loss(x0, theta):
        return (phi(x0, theta, 3.0) ** 2).sum()

    value, gradient = jax.jit(loss), jax.jit(jax.value_and_grad(loss, (0, 1)))
    _, compiling = timed(lambda: jax.block_until_ready(gradient(*arguments)))
    times = [seconds(lambda f=f: jax.block_until_ready(f(*arguments)), budget=0.5) for f in (value, gradient)]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return [kind, size, 1e6 * times[0] / ROWS, times[1] / times[0], compiling - times[1], peak]


def report(kind):
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        rows = list(pool.map(measure, [kind] * len(SIZES), SIZES))
    header = ["Flow map", "States", "Value, µs a row", "Value and gradient, in values", "Compiling, s", "Peak, MB"]
    show(f"A ring with as many parameters as states, {ROWS} rows", header, rows)
    *_, compiling, peak = rows[-1]
    show_targets(
        [
            ["6 values over the dearest gradient", 6 / max(row[3] for row in rows), 1],
            ["20 s over the largest model's compiling", 20 / compiling, 1],
            ["1 GB over its peak memory", 1000 / peak, 1],
        ]
    )


if __name__ == "__main__":
    for kind in chosen_parts({kind: kind for kind in ("solver", "stiff", "surrogate")}, __doc__):
        report(kind)
