"""What `discover` returns."""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import tomli_w

from ...surrogate.model.system import System
from ...surrogate.support.files import PathLike, write_atomically
from ...surrogate.symbolic.graph import free_variables, variable
from ..data.times import Reading
from ..fitting.study import Study
from .assembly import coefficient_range, data_ranges, holding_task, suitable_horizon, with_numbers
from .library import Term, coefficient_names, with_terms
from .search import Outcome
from .trials import Candidate, Linearised

# The first line of a model file that `save` writes.
SIGNATURE = "# Discovered by tmpinn."
# The data decide if they make the best model this many times as probable as any other.
DECISIVE_ODDS = 10
_RUNNERS_UP = 5
# In spreads of the data: room for the next data set to start a little outside this one.
_STATE_MARGIN = 0.25


@dataclass(frozen=True)
class RunnerUp:
    """Another model. `adds` and `drops` are (state, term) pairs, by which it differs from the best.

    `gap` is how much worse its information criterion is: the best model is exp(gap / 2) times as probable.
    """

    equations: dict[str, str]
    adds: list[tuple[str, str]]
    drops: list[tuple[str, str]]
    gap: float


@dataclass(frozen=True)
class Discovery:
    """`equations` has the numbers in place. `system` is the same model with named parameters and ranges.

    `terms[state][formula]` is the coefficient of each term that was found. `estimates` and `standard_errors` are by
    the names of `system`. `decided` is False if a runner-up is nearly as probable. `fitted` has a row for each
    measurement: `run`, `piece`, `t`, `output`, `measured` and `fitted`.
    """

    equations: dict[str, str]
    system: System
    terms: dict[str, dict[str, float]]
    estimates: dict[str, float]
    standard_errors: dict[str, float]
    decided: bool
    runners_up: list[RunnerUp]
    notes: list[str]
    data: Reading
    fitted: pd.DataFrame = field(repr=False, compare=False)

    def save(self, path: PathLike) -> None:
        """Writes `system` as a model file."""
        found = "".join(f"#   {state}' = {' '.join(text.split())}\n" for state, text in self.equations.items())
        write_atomically(path, f"{SIGNATURE} At the estimates:\n{found}\n{_as_toml(self.system.to_dict())}")

    def to_dict(self) -> dict[str, Any]:
        plain = {name: value for name, value in vars(self).items() if name not in ("system", "fitted")}
        runners_up = [dataclasses.asdict(other) for other in self.runners_up]
        return plain | {"model": self.system.to_dict(), "runners_up": runners_up, "data": self.data.to_dict()}


def _as_toml(tables: dict[str, Any]) -> str:
    """With each range on one line, as people write them."""
    return re.sub(r"\[\n +([-+.\de]+),\n +([-+.\de]+),\n *\]", r"[\1, \2]", tomli_w.dumps(tables))


def conclude(base: System, is_blank: bool, study: Study, library: Sequence[Term], outcome: Outcome) -> Discovery:
    """`base` is the model to which the best candidate's terms are added. A blank one has stand-ins for its ranges."""
    trials, (best, *others) = outcome
    terms, places = [library[i] for i in best.support], trials.coefficients[list(best.support)]
    names, coefficients = coefficient_names(base, len(terms)), best.values[0, places]
    errors = Linearised(trials, best).standard_errors()
    sizes, size_errors = np.abs(coefficients).tolist(), errors[places].tolist()
    system = base.replace(
        equations=with_terms(
            base.spec.equations, terms, ["-" * int(c < 0) + name for c, name in zip(coefficients, names, strict=True)]
        ),
        parameters=base.spec.parameters | dict(zip(names, map(coefficient_range, sizes, size_errors), strict=True)),
    )
    known = len(base.parameters)
    # A parameter that only [initial] reads may have had no part in the search.
    read = free_variables([*base.rates, *base.output_nodes.values()])
    fitted = [i for i in range(known) if np.isfinite(errors[i]) or variable(base.parameters[i]) in read]
    runners_up = [_runner_up(other, best, study, library, trials.coefficients) for other in others[:_RUNNERS_UP]]
    decided = not runners_up or runners_up[0].gap >= 2 * math.log(DECISIVE_ODDS)
    return Discovery(
        equations=_equations(best, study, library, trials.coefficients),
        system=_completed(system, is_blank, study, best.states),
        terms={
            state: {term.formula: float(c) for term, c in zip(terms, coefficients, strict=True) if term.state == state}
            for state in base.states
        },
        estimates={base.parameters[i]: float(best.values[0, i]) for i in fitted} | dict(zip(names, sizes, strict=True)),
        standard_errors={base.parameters[i]: float(errors[i]) for i in fitted}
        | dict(zip(names, size_errors, strict=True)),
        decided=bool(decided),
        runners_up=runners_up,
        notes=[*study.notes, *_remarks(study, outcome)],
        data=study.dataset.reading,
        fitted=_fitted(study, outcome),
    )


def _equations(candidate: Candidate, study: Study, library: Sequence[Term], places: np.ndarray) -> dict[str, str]:
    system, values = study.problem.system, candidate.values[0]
    terms = [library[i] for i in candidate.support]
    formulas = with_terms(system.spec.equations, terms, [f"{values[places[i]]:.6g}" for i in candidate.support])
    parameters = dict(zip(system.parameters, values.tolist(), strict=False))
    return {state: with_numbers(formula, system, parameters, formulas) for state, formula in formulas.items()}


def _runner_up(
    other: Candidate, best: Candidate, study: Study, library: Sequence[Term], places: np.ndarray
) -> RunnerUp:
    def only_in(first: Candidate, second: Candidate) -> list[tuple[str, str]]:
        return [(library[i].state, library[i].formula) for i in first.support if i not in second.support]

    equations = _equations(other, study, library, places)
    return RunnerUp(equations, only_in(other, best), only_in(best, other), float(other.score - best.score))


def _completed(system: System, is_blank: bool, study: Study, states: np.ndarray) -> System:
    """With what training and control need and the model lacks. The user's own ranges and horizon stay."""
    records = study.problem.records
    ranges = dict(zip(system.states, data_ranges(states, _STATE_MARGIN), strict=True))
    if is_blank:
        inputs = dict(zip(system.inputs, data_ranges(records.inputs, 0), strict=True))
        system = system.replace(states=ranges, inputs=inputs)
    else:
        system = system.replace(states=ranges | system.spec.states)
    if system.horizon is not None:
        return system
    if not system.controls:
        return system.replace(horizon=suitable_horizon(system, records))
    # With inputs the horizon is also the period of control, and the data were sampled about that often.
    period = float(f"{np.median(records.duration[records.duration > 0]):.3g}")
    return system.replace(horizon=period, control=holding_task(system, states))


def _remarks(study: Study, outcome: Outcome) -> list[str]:
    trials, best, remarks = outcome.trials, outcome.candidates[0], []
    if trials.pieces > len(study.problem.records):
        rows = round(len(best.fitted) / trials.pieces)
        remarks.append(
            f"The whole runs are too long to follow, as is usual for a chaotic or a disturbed system. "
            f"The models were judged on pieces of about {rows} rows."
        )
    if best.is_correlated:
        remarks.append(
            "The residuals follow a pattern, which the evidence allows for. Either the noise is correlated, "
            "or a state or a term is missing from the candidates."
        )
    return remarks


def _fitted(study: Study, outcome: Outcome) -> pd.DataFrame:
    records = study.problem.records
    cells = rows, outputs = np.nonzero(np.isfinite(records.measured))
    return pd.DataFrame(
        {
            "run": np.array(study.dataset.labels)[records.group[rows]],
            "piece": outcome.trials.problem.records.group[rows],
            "t": records.clock[rows],
            "output": np.array(study.problem.outputs)[outputs],
            "measured": records.measured[cells],
            "fitted": outcome.candidates[0].fitted[cells],
        }
    )
