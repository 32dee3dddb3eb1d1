"""Shares predictions, a cohort fit and episodes among processes. Start it once for each, with its number:

    python many_processes.py localhost:12345 2 0 & python many_processes.py localhost:12345 2 1

With no arguments it does the same work alone.
"""

import json
import sys

import jax
import numpy as np

if sys.argv[1:]:
    jax.config.update("jax_cpu_collectives_implementation", "gloo")
    jax.distributed.initialize(sys.argv[1], num_processes=int(sys.argv[2]), process_id=int(sys.argv[3]))

from tmpinn.control import fit, run_episodes
from tmpinn.surrogate import System, predict_sharded, train

rng, system, times = np.random.default_rng(0), System.load("duffing"), np.linspace(0, 3, 16)
states = predict_sharded(train(system), rng.uniform(-0.5, 0.5, (7, 2)), rng.uniform(0.1, 0.5, (7, 1)), times)
measured = states[..., 0].ravel() + rng.normal(0, 0.01, 7 * 16)
cohort = fit(system, {"subject": np.arange(7).repeat(16), "t": np.tile(times, 7), "x": measured}, group="subject")
episodes = run_episodes(train(System.load("swingup")), 5)
results = {
    "ends": states[:, -1, 0].tolist(),
    "sse": [group.sse for group in cohort.groups.values()],
    "returns": [episode.total_reward for episode in episodes],
}
print(json.dumps(results))
