"""The agent beside the fixed model with a bias update, on plants that differ from their models.

Four plants, twelve mismatches each, and three seeds where there is noise. Nothing here is timed.
"""

import sys
from pathlib import Path

import numpy as np
from common import show

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))

from mismatches import CASES, MISMATCHES, by_agent, by_bias_update, closed_loop


def cell(name, mismatch):
    seeds = range(3 if CASES[name].noise else 1)
    ours, theirs = (
        np.array([closed_loop(name, mismatch, controller, seed) for seed in seeds])
        for controller in (by_agent, by_bias_update)
    )
    excesses = (max(runs[:, 1].max() - CASES[name].ceiling, 0) for runs in (ours, theirs))
    return "{:.2f} ({:.1f}, {:.1f})".format(ours[:, 0].sum() / theirs[:, 0].sum(), *excesses)


if __name__ == "__main__":
    rows = [[label, *(cell(name, mismatch) for name in CASES)] for label, mismatch in MISMATCHES.items()]
    title = "The agent's cost over the bias update's (and how far each goes above the limit)"
    show(title, ["Mismatch", *CASES], rows)
