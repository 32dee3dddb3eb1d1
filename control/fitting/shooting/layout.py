"""Everything about a problem that its compiled code depends on. The numbers in the data are not part of it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal

from ....surrogate.model.system import System
from ....surrogate.symbolic.graph import Node, free_variables, variable
from ..noise import Noise

# Which derivatives a kernel gives. "static" are those in unknowns that the states do not depend on, such as scales.
Derivatives = Literal["all", "static", "none"]

# The pull towards the data costs outputs times states operations, and a sensitivity for each scale and offset.
_MOST_PULL_TERMS, _MOST_PULLED_SCALES = 400, 4


@dataclass(frozen=True)
class Layout:
    """A slot is a parameter or an unknown starting value. Slot i holds the unknown `sources[i]`, of `unknowns` in all.

    The `linked` slots are the exception: each row says which unknown they hold. `censored` is by output.
    `infusions` says, for each entry of `[doses]`, how many infusions may run at once. With `settles`, some rows are
    steady states. Without `pulls`, the states are never pulled towards the data.
    """

    system: System
    outputs: tuple[str, ...]
    noise: Noise
    slots: tuple[str, ...]
    sources: tuple[int, ...]
    linked: tuple[int, ...]
    free: tuple[bool, ...]
    unknowns: int
    linear: bool
    censored: tuple[bool, ...]
    infusions: tuple[int, ...]
    settles: bool
    pulls: bool

    @property
    def key(self) -> str:
        """The whole content, for caches."""
        return f"{self} {self.system.key} {self.noise.system and self.noise.system.key}"

    @cached_property
    def columns(self) -> list[str]:
        system = self.system
        formulas = [*system.initial.values(), *system.doses.values(), *self._output_nodes, *system.previous.values()]
        noise = [
            name for output in self.outputs if output in system.spec.noise for name in self.noise.columns_of(output)
        ]
        return list(dict.fromkeys([*system.columns_in(formulas), *noise]))

    @property
    def splits_rows(self) -> bool:
        """Whether an input can change between two rows, at a time that may depend on the unknowns."""
        return bool(self.system.delays) or any(self.infusions)

    @cached_property
    def row_fields(self) -> dict[str, int]:
        """The fields of a packed row in their order, with their sizes. `packing.pack` says what each holds."""
        system, outputs = self.system, len(self.outputs)
        return {
            "first": 1,
            "progress": 1,
            "clock": 1,
            "duration": 1,
            "limit": int(self.splits_rows),
            "origin": int(bool(system.previous)),
            "remember": int(bool(system.previous)),
            "levels": len(system.inputs),
            "slopes": len(system.inputs) * self.linear,
            "measured": outputs,
            "weights": outputs,
            "censoring": outputs * any(self.censored),
            "columns": len(self.columns),
            "boluses": len(system.doses),
            "infusions": sum(self.infusions),
            "rate": int(any(self.infusions)),
            "links": len(self.linked),
        }

    @cached_property
    def dynamic_slots(self) -> list[int]:
        return self._free_slots_among(dynamic_unknowns(self.system))

    @cached_property
    def can_pull(self) -> bool:
        small = len(self.outputs) * len(self.system.states) <= _MOST_PULL_TERMS
        return self.pulls and small and len(self._pulled_slots) - len(self.dynamic_slots) <= _MOST_PULLED_SCALES

    def moving_slots(self, derivatives: Derivatives) -> list[int]:
        """Those whose sensitivities are carried along with the states."""
        if derivatives != "all":
            return []
        return self._pulled_slots if self.can_pull else self.dynamic_slots

    def static_slots(self, derivatives: Derivatives) -> list[int]:
        """Those whose derivatives follow from the formulas of the outputs and the noise alone."""
        if derivatives == "none":
            return []
        others = {*self.dynamic_slots, *self.moving_slots(derivatives)}
        return [i for i, free in enumerate(self.free) if free and i not in others]

    @property
    def _output_nodes(self) -> list[Node]:
        return [self.system.output_nodes[name] for name in self.outputs]

    @cached_property
    def _pulled_slots(self) -> list[int]:
        """A state that is pulled towards the data depends on all that the outputs depend on."""
        in_outputs = {node.label for node in free_variables(self._output_nodes)}
        return self._free_slots_among(dynamic_unknowns(self.system) | in_outputs)

    def _free_slots_among(self, names: set[str]) -> list[int]:
        return [i for i, name in enumerate(self.slots) if self.free[i] and name in names]


@lru_cache(maxsize=64)
def first_equal(layout: Layout) -> Layout:
    """The first layout that was equal to this one, which has its properties worked out already."""
    return layout


def initial_formulas(system: System) -> list[Node]:
    return [system.initial.get(state, variable(f"{state}(0)")) for state in system.states]


def dynamic_unknowns(system: System) -> set[str]:
    """The names that the course of the states depends on."""
    events = [node for event in system.events for node in event.formulas()]
    tables = [*system.doses.values(), *system.delays.values(), *system.previous.values()]
    return {node.label for node in free_variables([*system.rates, *events, *initial_formulas(system), *tables])}
