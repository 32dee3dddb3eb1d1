"""What our side and the peer's side of the PEtab benchmark share."""

import argparse
import json
from pathlib import Path

from common import SHARED

# The negative log-likelihood at the nominal values.
NOMINAL = {
    "Boehm": 138.222,
    "Bruno": -46.688,
    "Sneyd": -319.792,
    "Blasi": -642.827,
    "Crauste": 190.964,
    "Fiedler": -58.584,
    "Elowitz": -63.203,
    "Weber": 296.202,
    "Bachmann": -418.406,
    "Lucarelli": 1681.606,
}
# Blasi's nominal values are far from its optimum.
BEST = NOMINAL | {"Blasi": -1090.562}
# A fit has arrived if it comes this close, or does better.
MARGIN = 0.05


def problem_file(name):
    [path] = (SHARED / "petab" / "problems").glob(f"{name}*/{name}*.yaml")
    return path


def arguments(description, parts):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="where compiled models and results are kept")
    parser.add_argument("part", choices=parts)
    parser.add_argument("--only", nargs="+", choices=NOMINAL, default=list(NOMINAL)[:7])
    parser.add_argument("--seconds", type=float, default=60, help="CPU time for the peer's starts, or one of our fits")
    parser.add_argument("--seeds", type=int, default=3, help="our fits of each problem")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    return options


def recalled(path):
    return json.loads(path.read_text()) if path.exists() else {}


def remember(path, name, results):
    print(name, results, flush=True)
    known = recalled(path)
    path.write_text(json.dumps(known | {name: known.get(name, {}) | results}, indent=1))
