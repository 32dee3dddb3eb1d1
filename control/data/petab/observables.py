"""PEtab's observables as outputs with noise.

A measurement fills the placeholders of its observable with parameters or numbers. Each choice of parameters makes
one output, and numbers that differ among an output's measurements make a column.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ....surrogate.sbml.document import unsupported
from ....surrogate.sbml.operators import number
from ....surrogate.support.errors import InputError, suggest
from .conditions import Conditions
from .expressions import names_in
from .files import Files, Row, as_number
from .parameters import LOG_OF_BASE

_KINDS = ("observable", "noise")


@dataclass(frozen=True)
class Output:
    """`measurements` are places in the measurement table, and `columns` has a value for each of them."""

    name: str
    formula: str
    noise: str
    measurements: list[int]
    columns: dict[str, list[float]]


def read_outputs(files: Files, conditions: Conditions) -> list[Output]:
    observables, rows = files.by_identifier("observable"), files.tables["measurement"]
    alike: dict[tuple[str, tuple[str, ...]], list[int]] = {}
    placeholders = {
        name: [_placeholders(row, kind, files.version) for kind in _KINDS] for name, row in observables.items()
    }
    fillings = []
    for index, row in enumerate(rows):
        if (name := row.required("observableId")) not in observables:
            raise InputError(f"{row.place}: there is no observable {name}. {suggest(name, observables)}")
        fillings.append(_filling(row, placeholders[name]))
        parameters = tuple(text if as_number(text) is None else "" for text in fillings[-1].values())
        alike.setdefault((name, parameters), []).append(index)
    variants, seen, outputs = Counter(name for name, _ in alike), Counter[str](), []
    for (name, _), indices in alike.items():
        seen[name] += 1
        output = conditions.translation.writer.fresh(f"{name}_{seen[name]}" if variants[name] > 1 else name)
        with observables[name].blamed():
            outputs.append(_output(output, observables[name], indices, [fillings[i] for i in indices], conditions))
    return outputs


def _placeholders(row: Row, kind: str, version: int) -> list[str]:
    if version > 1:
        return row.listed(f"{kind}Placeholders")
    read = names_in(row.required(f"{kind}Formula"))
    names: list[str] = []
    while (name := f"{kind}Parameter{len(names) + 1}_{row['observableId']}") in read:
        names.append(name)
    return names


def _filling(row: Row, placeholders: Sequence[list[str]]) -> dict[str, str]:
    filling: dict[str, str] = {}
    for kind, names in zip(_KINDS, placeholders, strict=True):
        values = row.listed(f"{kind}Parameters")
        if len(values) != len(names):
            raise InputError(f"{row.place}: {kind}Parameters has {len(values)} entries for {len(names)} placeholders.")
        filling |= zip(names, values, strict=True)
    return filling


def _output(name: str, row: Row, indices: list[int], fillings: list[dict[str, str]], conditions: Conditions) -> Output:
    now, bound, columns = conditions.translation.now, {}, {}
    for placeholder, first in fillings[0].items():
        numbers = [n for filling in fillings if (n := as_number(filling[placeholder])) is not None]
        if len(set(numbers)) > 1:
            bound[placeholder] = conditions.translation.writer.fresh(placeholder)
            columns[bound[placeholder]] = numbers
        else:
            bound[placeholder] = number(numbers[0]) if numbers else conditions.formula(first, now)
    formula = conditions.formula(row.required("observableFormula"), now, bound)
    spread = conditions.formula(row.required("noiseFormula"), now, {row["observableId"]: name} | bound)
    # Version 1 has a column for the scale, and version 2 writes log-normal.
    scale, _, family = (row["noiseDistribution"] or "normal").rpartition("-")
    scale = scale or row["observableTransformation"] or "lin"
    if family not in ("normal", "laplace") or scale not in LOG_OF_BASE:
        raise unsupported(f"The noise {family} on the scale {scale}")
    noise = f"{family}({spread})" if scale == "lin" else f"log{family}({number(LOG_OF_BASE[scale])}*{spread})"
    return Output(name, formula, noise, indices, columns)
