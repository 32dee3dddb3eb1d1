"""Doses in a table, and the columns of NONMEM's layout that go with them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ...surrogate.model.system import System
from ...surrogate.support.errors import InputError
from ...surrogate.symbolic.graph import ZERO, Node, free_variables, ordered, substitute, variable
from .headings import simplified
from .records import Records
from .sheets import MAX_ROWS
from .table import Table

LAYOUT = ("EVID", "MDV", "CENS", "BLQ", "AMT", "CMT", "RATE", "ADDL", "II", "SS", "DUR", "TINF")
_AMOUNT_WORDS = ("amt", "amount", "dose")
_UNSUPPORTED = {
    "SS": "dosing at a steady state; list the doses that lead up to it, with ADDL and II",
    "DUR": "the length of an infusion; give its RATE",
    "TINF": "the length of an infusion; give its RATE",
}


@dataclass(frozen=True)
class Dosing:
    """For each row of the table: the entries of `[doses]` that it applies, and how. `amounts` are 0 between doses."""

    dosed: np.ndarray
    rate: np.ndarray
    repeats: np.ndarray
    interval: np.ndarray
    amounts: dict[str, np.ndarray]


class Layout:
    """The columns of `LAYOUT` that a table has. One that bears a name of the model's means what the model says."""

    def __init__(self, system: System, table: Table, own: list[str]) -> None:
        self.system, self.table, self._own = system, table, own
        names = [name for name in layout_names(own) if table.has(name)]
        self._present = [name for name in names if system.doses or name in LAYOUT[:6]]

    def __contains__(self, name: str) -> bool:
        return name in self._present

    def __getitem__(self, name: str) -> np.ndarray:
        """0 where the cell is empty or the column absent."""
        if name not in self:
            return np.zeros(self.table.rows)
        return np.nan_to_num(self.table.numbers(self.table.require(name), coded=False))

    def refuse(self, rows: np.ndarray, problem: str) -> None:
        for row in np.flatnonzero(rows)[:1]:
            raise InputError(f"{self.table.place(row)}: {problem}.")

    def dosing(self, values: Mapping[str, np.ndarray]) -> Dosing:
        """`values` holds the columns that `[doses]` reads."""
        system, kind = self.system, self["EVID"]
        self.refuse(kind > 2, "an EVID above 2, which resets the state, is not supported; start a new group there")
        amounts = {name: np.nan_to_num(values[name]) for name in amount_columns(system)}
        dosed = np.zeros((self.table.rows, len(system.doses)), bool)
        for entry, formula in enumerate(system.doses.values()):
            dosed[:, entry] = _gives(formula, {n: amounts[n] for n in system.columns_in([formula]) if n in amounts})
        if not system.doses:
            none = np.zeros(len(dosed), int)
            return Dosing(dosed, rate=none * 0.0, repeats=none, interval=none, amounts={})
        if "EVID" in self:
            empty = np.all([np.isnan(values[name]) for name in amounts], axis=0)
            self.refuse((kind == 1) & empty, f"EVID is 1, but {' and '.join(amounts)} is empty; fill in the dose")
            self.table.leave_out(dosed.any(axis=1) & (kind != 1), "an amount where EVID is not 1")
            dosed &= (kind == 1)[:, None]
        dosed = self._routed(dosed)
        given = dosed.any(axis=1)
        for name, meaning in _UNSUPPORTED.items():
            self.refuse(given & (self[name] != 0), f"{name} is not supported, which stands for {meaning}")
        rate, repeats, interval = (self[name] * given for name in ("RATE", "ADDL", "II"))
        self.refuse(rate < 0, "a RATE of -1 or -2, which the model would set, is not supported; give the rate")
        self.refuse((repeats < 0) | (repeats % 1 != 0), "ADDL counts further doses; give a whole number")
        self.refuse((repeats > 0) & (interval <= 0), "ADDL needs II, the time between the doses")
        self.refuse(np.cumsum(repeats) > MAX_ROWS, f"ADDL may add {MAX_ROWS:,} doses in all")
        for entry, (state, formula) in enumerate(system.doses.items()):
            if any(node.op == "div" for node in ordered([formula])):
                problem = f'RATE is an amount of {state} in unit time; dose an amount, as in "F*AMT", and divide later'
                self.refuse(dosed[:, entry] & (rate > 0), problem)
            if not dosed[:, entry].any():
                self.table.notes.append(f"No row gives a dose to {state}.")
        return Dosing(dosed, rate, repeats.astype(int), interval, {n: v * given for n, v in amounts.items()})

    def _routed(self, dosed: np.ndarray) -> np.ndarray:
        """CMT sends a dose to one state, by its name or its place in `[equations]`."""
        if "CMT" not in self:
            return dosed
        codes, labels = self.table.labels(self.table.require("CMT"))
        numbered = {str(place): state for place, state in enumerate(self.system.states, 1)}
        for code, label in enumerate(labels):
            if label in ("0", "."):
                continue
            state, rows = numbered.get(label, label), codes == code
            chosen = np.array([entry == state for entry in self.system.doses])
            problem = f"CMT {label} is the state {state}, which gets no dose from this row by [doses]; add it there"
            self.refuse(rows & dosed.any(axis=1) & ~(dosed & chosen).any(axis=1), f"{problem}, or reorder [equations]")
            dosed[rows] &= chosen
        return dosed

    def measurements(self, measured: np.ndarray, sides: np.ndarray, outputs: list[str], dosing: Dosing) -> None:
        """Empties the cells of `measured` that are placeholders, and marks in `sides` those that CENS calls limits."""
        if not (self._present or self.system.doses):
            return
        dose_rows = dosing.dosed.any(axis=1) | (self["AMT"] > 0)
        if "EVID" in self or "MDV" in self:
            flagged = (self["EVID"] != 0) | (self["MDV"] != 0)
            self.table.leave_out(
                flagged & (np.nan_to_num(measured) != 0).any(axis=1), "a value that EVID or MDV rules out"
            )
            measured[flagged] = np.nan
        else:
            measured[dose_rows[:, None] & (measured == 0)] = np.nan
            self._require_clear_order(measured, outputs, dosing)
        present = np.isfinite(measured).any(axis=1)
        self.refuse(present & (self["BLQ"] != 0), "BLQ is not supported; write the limit in the cell, as in <0.05")
        sides[self["CENS"] != 0] = -np.sign(self["CENS"][self["CENS"] != 0, None])

    def _require_clear_order(self, measured: np.ndarray, outputs: list[str], dosing: Dosing) -> None:
        for column, output in enumerate(outputs):
            read = free_variables([self.system.output_nodes[output]])
            jumps = dosing.dosed[:, [variable(state) in read for state in self.system.doses]].any(axis=1)
            self.refuse(
                jumps & (dosing.rate == 0) & np.isfinite(measured[:, column]),
                f"{output} may have been measured before or after this dose; give each a row, in their order",
            )

    def require_one_kind(self, present: np.ndarray, output: str) -> None:
        """One column of values must not mix what DVID or CMT tells apart."""
        for name in ("DVID", "CMT"):
            if name not in self._own and self.table.has(name):
                codes, labels = self.table.labels(self.table.require(name))
                kinds = [labels[code] for code in np.unique(codes[present]) if code >= 0 and labels[code] not in "0."]
                if len(kinds) > 1:
                    raise InputError(
                        f"{self.table.source}: {output} holds measurements of {name} {' and '.join(kinds[:5])}. Give "
                        f"each its entry in [outputs], under another name than {output}, or remove the other rows."
                    )

    def require_no_lost_dose(self, later: np.ndarray) -> None:
        """Refuses doses in the `later` rows, if nothing in the model could stand for them."""
        system = self.system
        if not (system.doses or system.events or system.inputs or system.uses_time):
            problem = 'this row gives a dose, and the model takes none; add [doses], with a line such as gut = "AMT"'
            self.refuse(later & ((self["EVID"] == 1) if "EVID" in self else (self["AMT"] > 0)), problem)


def layout_names(own: list[str]) -> list[str]:
    taken = set(map(simplified, own)) - {"evid", "mdv"}
    return [name for name in LAYOUT if name.lower() not in taken]


def is_amount(name: str) -> bool:
    return simplified(name).startswith(_AMOUNT_WORDS)


def amount_columns(system: System) -> list[str]:
    """The columns of `[doses]` in which an empty cell is no dose. Beside an AMT, a weight is held from row to row."""
    by_entry = [system.columns_in([formula]) for formula in system.doses.values()]
    return list(dict.fromkeys(name for names in by_entry for name in list(filter(is_amount, names)) or names))


def _gives(formula: Node, amounts: Mapping[str, np.ndarray]) -> np.ndarray:
    """The rows whose zeros do not make the formula vanish."""
    patterns, rows = np.unique(
        np.column_stack([values == 0 for values in amounts.values()]), axis=0, return_inverse=True
    )
    zeros = [{variable(name): 0 for name, zero in zip(amounts, pattern, strict=True) if zero} for pattern in patterns]
    gives = [len(zero) < len(amounts) and substitute([formula], zero)[0] is not ZERO for zero in zeros]
    return np.array(gives)[rows.ravel()]


def with_repeats(records: Records, dosing: Dosing) -> Records:
    """Adds the doses that ADDL and II stand for. As in NONMEM, each follows the table's own rows of its time."""
    counts = np.where(records.dosed.any(axis=1), dosing.repeats[records.source], 0)
    if not counts.any():
        return records
    first = np.repeat(np.arange(len(counts)), counts)
    number = np.arange(len(first)) - np.searchsorted(first, first) + 1
    interval = dosing.interval[records.source[first]]
    # Three intervals of 0.1 must end at the 0.3 of a row, not just before or after it.
    times = records.clock[first] + number * interval
    distinct = np.unique(records.clock)
    nearest = distinct[np.minimum(np.searchsorted(distinct, times - 1e-9 * interval), len(distinct) - 1)]
    times = np.where(np.abs(nearest - times) <= 1e-9 * interval, nearest, times)
    repeated, rows = records.inserted_at(records.group[first], times)
    repeated.dosed[rows], repeated.infusion_rate[rows] = records.dosed[first], records.infusion_rate[first]
    for name in dosing.amounts:
        repeated.columns[name][rows] = records.columns[name][first]
    return repeated
