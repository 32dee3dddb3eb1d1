"""The usual step: a Taylor model of order 1, whose remainder a network of trained stages gives."""

from typing import Any, Literal, Self

from ..support.errors import InputError
from ..symbolic.graph import Node
from .dynamics import Dynamics
from .scheme import PolynomialScheme, Vector
from .stage_network import StageNetwork


class StageModel(PolynomialScheme):
    method: Literal["default"] = "default"
    base: Literal["stages"] = "stages"
    order: Literal[1] = 1
    network: StageNetwork

    def expand(self, dynamics: Dynamics, h: Node) -> Vector:
        return [node for vector in self.network.coefficients(dynamics.centred(self.centres), h) for node in vector]

    def whole_step(self, dynamics: Dynamics, h: Node) -> Vector:
        return self.network.end(dynamics.centred(self.centres), h)

    def without_network(self) -> Self:
        return super().without_network().model_copy(update={"network": self.network.without_training()})

    def require_match(self, dynamics: Dynamics, horizon: float) -> None:
        super().require_match(dynamics, horizon)
        self.network.require_match(len(dynamics.x))
        if self.network.renewal:
            raise InputError("only an end network may have Rosenbrock stages.")

    def sizes(self) -> dict[str, Any]:
        return {"base": self.base, "stages": len(self.network.weights), "hidden_units": 0, **super().sizes()}
