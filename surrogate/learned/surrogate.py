"""A trained flow map."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import Discriminator, Tag

from ..flow.interface import FlowMap
from ..model.arguments import argument_names
from ..model.domain import Domain
from ..model.schema import Range, validated
from ..model.system import System
from ..support.document import Document, Record
from ..support.errors import InputError
from ..support.files import PathLike, write_atomically
from ..symbolic.program import Program
from .paper_scheme import PaperScheme
from .report import Report
from .scheme import Scheme
from .stage_model import StageModel
from .stepping import Stepper
from .taylor_model import TaylorModel

if TYPE_CHECKING:
    from pathlib import Path

    from jax import Array


def _kind_of(scheme: Any) -> str:
    fields = scheme if isinstance(scheme, dict) else {}
    if fields.get("method") != "default":
        return "paper"
    return "stages" if fields.get("base") == "stages" else "taylor"


class _Content(Record):
    name: str
    model: dict[str, Any]
    ranges: dict[str, dict[str, Range]]
    periods: dict[str, float]
    scheme: Annotated[
        Annotated[StageModel, Tag("stages")]
        | Annotated[TaylorModel, Tag("taylor")]
        | Annotated[PaperScheme, Tag("paper")],
        Discriminator(_kind_of),
    ]
    report: Report | None


class Surrogate(FlowMap):
    """What `train` returns. `report` holds its measured error, and `scheme` its steps and weights."""

    def __init__(self, system: System, domain: Domain, scheme: Scheme, report: Report | None = None) -> None:
        self.system, self.domain, self.scheme, self.report = system, domain, scheme, report
        self.stepper = Stepper(system, scheme, domain.ranges["t"]["t"][1], bool(report and report.needs_float64))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.system, self.domain, self.scheme, self.report)

    @functools.cached_property
    def content(self) -> str:
        return json.dumps(self.to_document().content)

    def program(self, resumable: bool = False) -> Program:
        return self.stepper.resumable_program if resumable else self.stepper.program

    @property
    def fastest_time(self) -> float | None:
        return None if isinstance(self.scheme, PaperScheme) else self.stepper.horizon

    def program_at(self, t: float) -> Program:
        return self.stepper.horizon_program if t == self.fastest_time else self.program()

    @property
    def fits_float32(self) -> bool:
        return self.report is None or self.report.fits_float32

    @property
    def array_form(self) -> Callable[[Array, Array, Array], Array] | None:
        if isinstance(self.scheme, PaperScheme):
            return functools.partial(self.scheme.advance, self.stepper.dynamics)
        return None

    def without_network(self) -> Surrogate:
        """The same steps with untrained weights. It promises nothing, so it has no report."""
        return Surrogate(self.system, self.domain, self.scheme.without_network())

    def error_estimate(
        self, x0: Any, theta: Any = None, t: Any = None, u: Any = None, *, start: Any = None
    ) -> np.ndarray:
        """An estimate, not a bound, of each trajectory's worst error up to `t`, on the scale of `tol`.

        It comes from the residual alone. `t` is the horizon by default. NumPy in and out.
        """
        from .. import api

        return api.estimate_error(self, x0, theta, self.stepper.horizon if t is None else t, u, start)

    def check(self, trajectories: int = 2_000, seed: int = 0) -> dict[str, Any]:
        """Error, worst case, gradient error and speed against the solver, on fresh trajectories."""
        from .. import api

        return api.check(self, trajectories, seed)

    def export(self, format: str, path: PathLike, **options: Any) -> list[Path]:
        """Writes "c", "casadi", "onnx" or "stablehlo"."""
        from .. import api

        return api.export(self, format, path, **options)

    @classmethod
    def load(cls, path: PathLike) -> Surrogate:
        """Opens a saved surrogate. One of a model with a [space] table comes back as a `Field`."""
        from .. import api

        return api.load_surrogate(path)  # type: ignore[return-value]

    def summary(self) -> dict[str, Any]:
        scheme, report = self.scheme, self.report
        size = {"order": scheme.order, "steps": len(self.stepper.mesh.lengths), **scheme.sizes()}
        measured = {**report.model_dump(), "needs_float64": report.needs_float64} if report else {}
        return {"model": self.system.name, "method": scheme.method, **size, **measured}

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
        return cls(system, Domain(content.ranges, content.periods), content.scheme, content.report)

    def __repr__(self) -> str:
        error = f", error={self.report.error:.2g}" if self.report else ""
        return f"Surrogate({self.system.name!r}, steps={len(self.stepper.mesh.lengths)}{error})"
