"""Turns a reaction network into equations, starting values and definitions."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..support.errors import InputError, suggest
from .document import unsupported
from .formulas import Scope, Writer
from .network import Network, Role
from .operators import number

# Given a function that writes the model's own starting value, returns the formula to use in its place.
Override = Callable[[Callable[[], str]], str]


class Translation:
    """Names are the model's identifiers, and stand for what they do in SBML: a concentration or an amount.

    A quantity is a state if anything changes it, or if it is one of `varying`. `declared` are identifiers whose
    values the caller gives, such as parameters to estimate; the model need not have them.
    Only what the equations and the caller's formulas reach is written, so a fault elsewhere does no harm.
    """

    def __init__(self, network: Network, declared: Iterable[str] = (), varying: Iterable[str] = ()) -> None:
        self.network, self.declared = network, set(declared)
        self.writer = Writer(network.model, {*network.quantities, *network.reactions, *self.declared})
        self.overrides: dict[str, Override] = {}
        self.now = Scope(self._value, self._rate, lambda: "t")
        self.start = Scope(self._start, self._starting_rate, lambda: "0")
        changing = {name for name in network.quantities if network.changes(name)}.union(varying)
        # In a compartment whose size changes, it is the amount of a species that reactions and events leave alone.
        self.amounts = {
            name: self.writer.fresh(f"{name}_amount")
            for name in network.species
            if (network.volume_of(name) in changing or network.volume_of(name) in network.assignments)
            and name not in network.assignments
            and name not in network.rate_rules
        }
        self.states = {
            name: self.amounts.get(name) or self.writer.name(name)
            for name in network.quantities
            if name in changing or name in self.amounts
        }
        self._starts: dict[str, str] = {}
        self._reached: set[str] = set()
        self._pending: list[tuple[str, Callable[[], str]]] = []

    def dynamics(self) -> dict[str, dict[str, str]]:
        """The tables [equations] and [initial]."""
        equations = {state: self._derivative(name, self.now) for name, state in self.states.items()}
        initial = {state: self.as_state(name, self._start(name), self.start) for name, state in self.states.items()}
        if not equations:  # a System has at least one state
            equations = initial = {self.writer.fresh("unchanging"): "0"}
        return {"equations": equations, "initial": initial}

    def named_formulas(self) -> dict[str, dict[str, str]]:
        """The tables [constants] and [definitions], for all that has been written so far."""
        while self._pending:
            name, write = self._pending.pop()
            self.writer.definitions[name] = write()
        formulas = self.writer.definitions
        constants = {name: text for name, text in formulas.items() if re.fullmatch(r"\(?-?[\d.]+(e[-+]\d+)?\)?", text)}
        return {"constants": constants, "definitions": {k: text for k, text in formulas.items() if k not in constants}}

    def as_state(self, identifier: str, value: str, scope: Scope) -> str:
        """The state that gives a quantity this value."""
        volume = self.network.volume_of(identifier)
        return f"({value}*{scope.value(volume)})" if volume and identifier in self.amounts else value

    def has_value(self, identifier: str) -> bool:
        network = self.network
        if identifier in network.assignments or identifier in network.initial or identifier not in network.parameters:
            return True
        return network.parameters[identifier].isSetValue() and math.isfinite(network.parameters[identifier].getValue())

    def _value(self, identifier: str) -> str:
        name = self.writer.name(identifier)
        if identifier not in self._reached and identifier not in self.declared and self.states.get(identifier) != name:
            self._require_known(identifier)
            self._reached.add(identifier)
            self._pending.append((name, lambda: self._formula(identifier, self.now)))
        return name

    def _start(self, identifier: str) -> str:
        network = self.network
        if not (identifier in self.states or identifier in network.assignments or identifier in network.reactions):
            return self._value(identifier)
        if identifier not in self._starts:
            self._starts[identifier] = name = self.writer.fresh(f"{identifier}_start")
            self._pending.append((name, lambda: self._formula(identifier, self.start)))
        return self._starts[identifier]

    def _require_known(self, identifier: str) -> None:
        if identifier not in self.network.quantities and identifier not in self.network.reactions:
            valid = [*self.network.quantities, *self.declared]
            raise InputError(f"A formula reads {identifier}, which is not declared. {suggest(identifier, valid)}")

    def _formula(self, identifier: str, scope: Scope) -> str:
        network = self.network
        if identifier in network.reactions:
            return self._kinetic_law(identifier, scope)
        if identifier in network.assignments:
            return self.writer.write(network.assignments[identifier], scope)
        if identifier in self.amounts and scope is self.now:
            return f"{self.amounts[identifier]}/{self._value(network.species[identifier].getCompartment())}"
        override = self.overrides.get(identifier, lambda own: own())
        return override(lambda: self._own_start(identifier))

    def _own_start(self, identifier: str) -> str:
        network, element = self.network, self.network.quantities[identifier]
        if identifier in network.initial:
            return self.writer.write(network.initial[identifier], self.start)
        if identifier in network.compartments:
            return number(element.getSize() if element.isSetSize() else 1)
        if identifier in network.parameters and element.isSetValue():
            return number(element.getValue())
        if identifier not in network.parameters and identifier not in network.species:
            return self._stoichiometry(element, self.start)
        if identifier in network.species:
            volume, compartment = network.volume_of(identifier), element.getCompartment()
            if element.isSetInitialAmount():
                return f"({number(element.getInitialAmount())}/{self._start(volume) if volume else 1})"
            if element.isSetInitialConcentration():
                value = number(element.getInitialConcentration())
                return value if volume else f"({value}*{self._start(compartment)})"
        raise InputError(f"{identifier} has no value; give it one, or an initial assignment.")

    def _kinetic_law(self, identifier: str, scope: Scope) -> str:
        law = self.network.reactions[identifier].getKineticLaw()
        if law is None or not law.isSetMath():
            raise unsupported(f"The reaction {identifier} without a kinetic law", "give it one")
        own = {}
        for parameter in map(law.getParameter, range(law.getNumParameters())):
            own[parameter.getId()] = number(parameter.getValue())
        return self.writer.write(law.getMath(), scope, own)

    def _stoichiometry(self, reference: Any, scope: Scope) -> str:
        if reference.isSetStoichiometryMath():
            return self.writer.write(reference.getStoichiometryMath().getMath(), scope)
        value = reference.getStoichiometry()
        return number(1 if math.isnan(value) else value / reference.getDenominator())

    def _derivative(self, identifier: str, scope: Scope) -> str:
        """Of the quantity's state."""
        network = self.network
        if identifier in network.rate_rules:
            return self.writer.write(network.rate_rules[identifier], scope)
        if identifier not in network.roles:
            return "0"
        total = self.writer.spell("plus", [self._turnover(role, scope) for role in network.roles[identifier]])
        if factor := network.species[identifier].getConversionFactor() or network.model.getConversionFactor():
            total = f"({total}*{scope.value(factor)})"
        volume = network.volume_of(identifier)
        return f"({total}/{scope.value(volume)})" if volume and identifier not in self.amounts else total

    def _turnover(self, role: Role, scope: Scope) -> str:
        reference = role.reference
        named = reference.isSetId() and not reference.isSetStoichiometryMath()
        count = scope.value(reference.getId()) if named else self._stoichiometry(reference, scope)
        return "-" * (role.sign < 0) + (f"{count}*" if count != "1" else "") + scope.value(role.reaction)

    def _rate(self, identifier: str, scope: Scope | None = None) -> str:
        """What SBML's rateOf gives."""
        volume = self.network.volume_of(identifier) if identifier in self.amounts else None
        if identifier in self.network.assignments or identifier in self.network.reactions:
            raise unsupported(f"rateOf({identifier}), which a formula sets,")
        if identifier not in self.states:
            return "0"
        rate = self._derivative(identifier, scope) if scope else f"{self.states[identifier]}'"
        if volume is None:
            return rate
        value = (scope or self.now).value
        return f"(({rate} - {value(identifier)}*{self._rate(volume, scope)})/{value(volume)})"

    def _starting_rate(self, identifier: str) -> str:
        return self._rate(identifier, self.start)

    def new_states(self, values: Mapping[str, str], scope: Scope) -> dict[str, str]:
        """The states after an event that gives quantities these values. Amounts outlast a change of volume."""
        states = {self.states[name]: self.as_state(name, value, scope) for name, value in values.items()}
        for name in self.network.rate_rules:
            if (volume := self.network.volume_of(name)) in values and volume:
                state = states.get(self.states[name], scope.value(name))
                states[self.states[name]] = f"({state}*{scope.value(volume)}/{values[volume]})"
        return states
