"""A trained flow map."""

from __future__ import annotations

import functools
from typing import Annotated, Any

import equinox as eqx
import numpy as np
from jax import Array
from pydantic import Field

from ..flow.interface import FlowMap
from ..flow.jax_primitive import advance
from ..measure.accuracy import Report
from ..model.arguments import argument_names
from ..model.domain import Domain
from ..model.schema import Range, validated
from ..model.system import System
from ..support.document import Document
from ..support.errors import InputError
from ..support.files import PathLike, write_atomically
from ..symbolic.program import Program
from .paper_scheme import PaperScheme
from .scheme import Record, Scheme
from .stepping import Stepper
from .taylor_model import TaylorModel


class _Content(Record):
    name: str
    model: dict[str, Any]
    ranges: dict[str, dict[str, Range]]
    periods: dict[str, float]
    scheme: Annotated[TaylorModel | PaperScheme, Field(discriminator="method")]
    report: Report | None


class Surrogate(FlowMap):
    """What `train` returns. `report` holds its measured error, and `scheme` its steps, order and network."""

    stepper: Stepper = eqx.field(static=True)
    report: Report | None = eqx.field(static=True)

    def __init__(self, system: System, domain: Domain, scheme: Scheme, report: Report | None = None) -> None:
        self.system, self.domain, self.report = system, domain, report
        self.stepper = Stepper(system, scheme, domain.ranges["t"]["t"][1])

    @property
    def scheme(self) -> Scheme:
        return self.stepper.scheme

    def advance(self, x: Array, p: Array, t: Array) -> Array:
        if isinstance(self.scheme, PaperScheme):
            return self.scheme.advance(self.system, x, p, t)
        return advance(self.stepper, x, p, t)

    def program(self, resumable: bool = False) -> Program:
        return self.stepper.resumable_program if resumable else self.stepper.program

    def without_network(self) -> Surrogate:
        """The same steps and order, Taylor terms only. It promises nothing, so it has no report."""
        return _bare(self.stepper, self.domain)

    def error_estimate(
        self, x0: Any, theta: Any = None, t: Any = None, u: Any = None, *, start: Any = None
    ) -> np.ndarray:
        """An estimate, not a bound, of each trajectory's worst error up to `t`, on the scale of `tol`.

        It comes from the residual alone. `t` is the horizon by default. NumPy in and out.
        """
        from ..measure.error_estimate import estimate_error

        return estimate_error(self, x0, theta, self.stepper.horizon if t is None else t, u, start)

    def check(self, trajectories: int = 2_000, seed: int = 0) -> dict[str, Any]:
        """Error, gradient error and speed against the solver, on fresh trajectories."""
        from ..measure.check import check

        return check(self, trajectories, seed)

    def export(self, format: str, path: PathLike) -> Any:
        """Writes "c", "casadi", "onnx" or "stablehlo"."""
        from ..export import export

        return export(self, format, path)

    def summary(self) -> dict[str, Any]:
        scheme = self.scheme
        size = {"order": scheme.order, "steps": len(self.stepper.mesh), "hidden_units": scheme.hidden_units}
        base = {"base": scheme.base} if isinstance(scheme, TaylorModel) else {}
        measured = self.report.model_dump() if self.report else {}
        return {"model": self.system.name, "method": scheme.method, **base, **size, **measured}

    def save(self, path: PathLike) -> None:
        write_atomically(path, self.to_document().to_bytes())

    def to_document(self) -> Document:
        content = {
            "name": self.system.name,
            "model": self.system.to_dict(),
            "ranges": self.domain.ranges,
            "periods": self.domain.periods,
            "scheme": self.scheme.model_dump(mode="json"),
            "report": self.report and self.report.model_dump(mode="json"),
        }
        return Document("flow", content)

    @classmethod
    def load(cls, path: PathLike) -> Any:
        """Opens a saved surrogate. One of a model with a [space] table comes back as a `Field`."""
        document = Document.read(path)
        try:
            if document.kind == "field":
                from ..pde.field import Field as TrainedField

                return TrainedField.from_document(document)
            return cls.from_document(document)
        except InputError as error:
            raise InputError(f"{path} is not a valid surrogate; train it again. {error}") from None

    @classmethod
    def from_document(cls, document: Document, system: System | None = None) -> Surrogate:
        """`system` stands in for the stored model, whose equations and ranges it must share."""
        if document.kind != "flow":
            raise InputError("Its kind is unknown to this release.")
        content = validated(_Content, document.content)
        system = system or System.from_dict(content.model, content.name)
        names = {group: tuple(ranges) for group, ranges in content.ranges.items()}
        if list(names.items()) != list(argument_names(system).items()) or not content.ranges["t"]["t"][1] > 0:
            raise InputError("Its ranges do not fit its equations.")
        if content.report and len(content.report.spans) != len(system.states):
            raise InputError("Its spans do not fit its equations.")
        content.scheme.require_match(system)
        return cls(system, Domain(content.ranges, content.periods), content.scheme, content.report)

    def __repr__(self) -> str:
        error = f", error={self.report.error:.2g}" if self.report else ""
        return f"Surrogate({self.system.name!r}, order={self.scheme.order}, steps={len(self.stepper.mesh)}{error})"


@functools.lru_cache(maxsize=16)
def _bare(stepper: Stepper, domain: Domain) -> Surrogate:
    """Kept, so that JAX compiles it once."""
    return Surrogate(stepper.system, domain, stepper.scheme.without_network())
