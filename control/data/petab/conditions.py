"""How the experiments' changes enter one model: through inputs, starting values and doses.

Every period of every experiment has its own values of the inputs. A quantity that is constant in each period is an
input, or a formula that chooses by one. A state starts from such a formula, and is reset by a dose that reads it.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

from ....surrogate.sbml.document import unsupported
from ....surrogate.sbml.formulas import Scope, names_read
from ....surrogate.sbml.network import Network
from ....surrogate.sbml.operators import number
from ....surrogate.sbml.translation import Translation
from ....surrogate.support.errors import InputError, suggest
from .experiments import Experiment
from .expressions import names_in, translated
from .files import as_number

_NEVER = 1e300


class Conditions:
    """`inputs` holds each input's value in each of `periods`, which are those of all experiments in turn.

    `resets` says which periods begin with the doses, and `reset_column` is the column that gives them.
    """

    def __init__(
        self,
        network: Network,
        experiments: Sequence[Experiment],
        parameters: Sequence[str],
        aliases: Mapping[str, str],
        version: int,
    ) -> None:
        self.periods = [period for experiment in experiments for period in experiment.periods]
        self._first = [i == 0 for experiment in experiments for i in range(len(experiment.periods))]
        self._network, self._aliases, self._version = network, aliases, version
        targets = list(dict.fromkeys(target for period in self.periods for target in period.changes))
        # A target that only observables read need not be in the model.
        own = [target for target in targets if target not in network.quantities]
        for target in targets:
            if target in parameters or target in network.assignments:
                raise InputError(f"A condition sets {target}, but so does the parameter table or an assignment rule.")
            if target in own and not all(target in period.changes for period in self.periods):
                raise InputError(
                    f"A condition sets {target}, which the model lacks. {suggest(target, network.quantities)}"
                )
        self.translation = Translation(network, [*parameters, *own], self._varying(targets, parameters))
        self.inputs: dict[str, list[float]] = {}
        self.resets = [False] * len(self.periods)
        self.reset_column = self.translation.writer.fresh("reset")
        self.translation.start = self.translation.start._replace(time=functools.cache(self._start_time))
        for target in targets:
            if target in own:
                name = self.translation.writer.name(target)
                self.translation.writer.definitions[name] = self._starting(target, lambda: "0")
            else:
                self.translation.overrides[target] = functools.partial(self._starting, target)

    def _varying(self, targets: list[str], parameters: Container[str]) -> set[str]:
        """The quantities that must be states although nothing in the model changes them."""
        later = [period.changes for period, first in zip(self.periods, self._first, strict=True) if not first]
        changed = {target for changes in later for target in changes}
        read = {name for changes in later for value in changes.values() for name in names_in(value)}
        # A new value is computed from the old ones, which an input would already have lost.
        varying = set(changed) if self._network.events or any(name not in parameters for name in read) else set()
        # An initial assignment is made once, whatever becomes of the quantities that it reads.
        changed = {target for target in changed if not self._is_steady(target)}
        assigned = [name for name in self._network.initial if changed and name not in parameters]
        return varying | {name for name in assigned if changed & self._network.starts_from(name)}

    def _is_steady(self, target: str) -> bool:
        held = self._held(target)
        return all(first or held[i] == held[i - 1] for i, first in enumerate(self._first))

    def _held(self, target: str) -> list[str | None]:
        """The value in each period, or None for the model's own. Version 1 does not carry a parameter's over."""
        carried = self._version > 1 or target in self._network.species
        values: list[str | None] = []
        for period, first in zip(self.periods, self._first, strict=True):
            values.append(period.changes.get(target, values[-1] if carried and not first else None))
        return values

    def formula(self, text: str, scope: Scope, bound: Mapping[str, str] | None = None) -> str:
        """One of PEtab's formulas. `bound` gives further identifiers a meaning."""

        def value(identifier: str) -> str:
            if bound and identifier in bound:
                return bound[identifier]
            known = identifier in self._network.quantities or identifier in self.translation.declared
            if identifier == "time" and not known:
                return scope.time()
            return scope.value(self._aliases.get(identifier, identifier))

        return translated(text, value, self.translation.writer)

    def _input(self, wanted: str, values: Sequence[float]) -> str:
        if len(set(values)) == 1:
            return number(values[0])
        name = self.translation.writer.fresh(wanted)
        self.inputs[name] = list(values)
        return name

    def _start_time(self) -> str:
        times: list[float] = []
        for period, first in zip(self.periods, self._first, strict=True):
            times.append(times[-1] if not first else period.time if math.isfinite(period.time) else 0.0)
        return self._input("start_time", times)

    def _chosen(self, target: str, values: Sequence[str | None], otherwise: Callable[[], str], scope: Scope) -> str:
        """A formula that has these values, one in each period."""
        numbers = [None if value is None else as_number(value) for value in values]
        formulas = list(dict.fromkeys(value for value, n in zip(values, numbers, strict=True) if n is None))
        options = [otherwise() if text is None else self.formula(text, scope) for text in formulas]
        given = [n for n in numbers if n is not None]
        if given:
            options.append(self._input(f"{target}_value", [given[0] if n is None else n for n in numbers]))
        if len(options) == 1:
            return options[0]
        choices = [formulas.index(v) if n is None else len(formulas) for v, n in zip(values, numbers, strict=True)]
        choice = self._input(f"{target}_choice", choices)
        return self.translation.writer.spell("plus", [f"where({choice} == {i}, {x}, 0)" for i, x in enumerate(options)])

    def _starting(self, target: str, own: Callable[[], str]) -> str:
        """For a state, the value at the start of each period's experiment. For any other target, that in the period."""
        values = self._held(target)
        for i, first in enumerate(self._first):
            if not first and target in self.translation.states:
                values[i] = values[i - 1]
        return self._chosen(target, values, own, self.translation.start)

    def later_changes(self) -> dict[str, Any]:
        """The tables that reset states where a period follows another."""
        later = [{} if first else dict(period.changes) for period, first in zip(self.periods, self._first, strict=True)]
        later = [{name: text for name, text in changes.items() if name in self.translation.states} for changes in later]
        tables: dict[str, Any] = {}
        if self._network.events:
            # The model's events must see these changes, and follow them where both fall on one instant.
            timed = [changes if i and self.periods[i - 1].time > -math.inf else {} for i, changes in enumerate(later)]
            later = [{} if by_event else changes for changes, by_event in zip(later, timed, strict=True)]
            self._require_no_trigger({name for changes in later for name in changes})
            if any(timed):
                times = [
                    period.time if changes else _NEVER for period, changes in zip(self.periods, timed, strict=True)
                ]
                when = f"t >= {self._input('next_change', [*times[1:], _NEVER])}"
                tables["events"] = [{"when": when, "set": self._new_states([*timed[1:], {}])}]
        self.resets = list(map(bool, later))
        if any(later):
            tables["doses"] = {x: f"{self.reset_column}*({new} - {x})" for x, new in self._new_states(later).items()}
        return tables

    def _require_no_trigger(self, changed: set[str]) -> None:
        for event in self._network.events:
            read = names_read(event.getTrigger().getMath())
            for name in changed & read.union(*map(self._network.starts_from, read & self._network.assignments.keys())):
                raise unsupported(f"A change of {name} after pre-equilibration, which may trigger an event,")

    def _new_states(self, changes: Sequence[Mapping[str, str]]) -> dict[str, str]:
        """The states after the changes of each period. Unlike an event, a new volume leaves concentrations alone."""
        translation, now = self.translation, self.translation.now
        values = {
            target: self._chosen(
                f"{target}_new", [c.get(target) for c in changes], functools.partial(now.value, target), now
            )
            for target in dict.fromkeys(target for period in changes for target in period)
        }
        after = now._replace(value=lambda name: values.get(name) or now.value(name))
        return {
            state: translation.as_state(name, after.value(name), after)
            for name, state in translation.states.items()
            if name in values or (name in translation.amounts and self._network.volume_of(name) in values)
        }
