"""The default method on the paper's nine systems, on one core.

seconds    the time to train from an empty cache, with the size and the error of the result
accuracy   what `check` finds
"""

import resource

import common

common.pin_to_one_core()

from common import geometric_mean, show, show_targets, timed
from flow_systems import NINE, load

from tmpinn.surrogate import train


def seconds():
    common.use_empty_cache()
    rows = []
    for name in NINE:
        phi, spent = timed(train, load(name), progress=False)
        found = phi.summary()
        errors = [f"{found[key]:.1e}" for key in ("error", "worst", "mae")]
        size = [f"{found['steps']} x {found['stages']}", found["end_stages"]]
        rows.append([name, spent, *size, *errors, found["without_network"] / found["error"]])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    header = ["System", "Seconds", "Steps x stages", "End stages", "Error", "Worst", "MAE", "Gain"]
    show(f"Training from an empty cache; peak memory {peak:.0f} MB", header, rows)
    gain, slowest = geometric_mean(row[-1] for row in rows), max(row[1] for row in rows)
    show_targets([["Gain of training", gain, 5], ["15 s over the slowest", 15 / slowest, 1]])


def accuracy():
    rows = []
    for name in NINE:
        found = train(load(name), progress=False).check()
        gradient = max(group["error"] for group in found["gradient_error"].values())
        errors = [f"{found[key]:.1e}" for key in ("error", "worst")]
        rows.append([name, *errors, f"{gradient:.2%}", f"{found['estimate']['coverage']:.1%}"])
    show("On fresh trajectories", ["System", "Error", "Worst", "Gradient error", "Estimate covers"], rows)


if __name__ == "__main__":
    for part in common.chosen_parts({f.__name__: f for f in (seconds, accuracy)}, __doc__):
        part()
