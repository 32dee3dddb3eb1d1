"""What the row kernel of the first engine reads of `control.data`."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...surrogate.model.system import System
from ...surrogate.symbolic.graph import Node, free_variables
from ..data import dataset, records
from ..data.dataset import Dataset


def given_nodes(system: System) -> list[Node]:
    """What `[initial]` reads besides parameters: columns, inputs and the clock."""
    return [node for node in free_variables(system.initial.values()) if node.label not in system.parameters]


@dataclass(frozen=True)
class Records(records.Records):
    system: System

    @property
    def given(self) -> np.ndarray:
        values = {"@t": self.clock, **self.columns, **dict(zip(self.system.inputs, self.inputs.T, strict=True))}
        firsts = [values[node.label][self.offsets[:-1]] for node in given_nodes(self.system)]
        return np.reshape(firsts, (-1, len(self))).T


def arrange(system: System, *arguments: Any) -> Dataset:
    found = dataset.arrange(system, *arguments)
    fields = {name: getattr(found.records, name) for name in records.Records.__dataclass_fields__}
    return replace(found, records=Records(**fields, system=system))
