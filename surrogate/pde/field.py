"""A trained solution u(x, t, theta) of evolution equations."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..model.domain import Domain
from ..model.schema import validated
from ..support.document import Document, Record
from ..support.errors import DomainError, InputError
from ..support.files import PathLike, write_atomically
from . import validation
from .model import Evolution
from .network import Network
from .validation import Report


class _Content(Record):
    name: str
    model: dict[str, Any]
    network: Network
    report: Report


@dataclass(frozen=True, repr=False, eq=False)
class Field:
    """What `train` returns for a model with a [space] table. `report` holds its measured error."""

    system: Evolution
    network: Network
    report: Report

    def __call__(self, x: Any, t: Any, theta: Any = None) -> np.ndarray:
        """The fields, on the last axis. `x`, `t` and the leading axes of `theta` broadcast. NumPy in and out.

        u = field(np.linspace(-1, 1, 50), 0.5, [3.0])     # shape (50, 1)
        """
        names = self.system.parameters
        if theta is None and names:
            raise InputError(f"theta is missing: give theta=[{', '.join(names)}].")
        try:
            x, t, theta = (np.asarray(value, float) for value in (x, t, () if theta is None else theta))
        except (TypeError, ValueError):
            raise InputError("x, t and theta must be arrays of real numbers.") from None
        theta = np.atleast_1d(theta)
        if theta.shape[-1] != len(names):
            listed = ", ".join(names) or "the model has none"
            raise InputError(f"theta has the shape {theta.shape}; expected (..., {len(names)}): {listed}.")
        try:
            points = np.array(np.broadcast_arrays(x, t, *np.moveaxis(theta, -1, 0)))
        except ValueError:
            shapes = f"x {x.shape}, t {t.shape}, theta {theta.shape[:-1]}"
            raise InputError(f"The shapes do not broadcast: {shapes}. For a grid, give t[:, None].") from None
        flat = points.reshape(len(points), -1)
        if outside := first_outside(self.system, flat):
            raise DomainError(outside[1])
        return self.network.evaluate(self.system, flat)[0].reshape(*points.shape[1:], len(self.system.states))

    def check(self, seed: int = 0) -> dict[str, Any]:
        """The summary, with errors at fresh parameters, and the time that each side takes for one whole solution."""
        model, tol = self.system, self.report.tol
        rng = np.random.default_rng([seed, 1])
        thetas = np.vstack([validation.corners(model, rng), validation.inner_points(model, 16, rng)])
        began = time.perf_counter()
        solutions = [validation.reference(model, theta, tol) for theta in thetas]
        solved = time.perf_counter()
        found = validation.errors(model, self.network, solutions)
        seconds = {"field": time.perf_counter() - solved, "reference": solved - began}
        speed = {f"{side}_ms": 1e3 * spent / len(thetas) for side, spent in seconds.items()}
        return self.summary() | validation.report(found, tol, seed).model_dump() | {"speed": speed}

    def summary(self) -> dict[str, Any]:
        widths = [len(layer[0]) for layer in self.network.layers[:-1]]
        size = {"hidden_layers": len(widths), "hidden_units": sum(widths)}
        return {"model": self.system.name, "method": self.network.method, **size, **self.report.model_dump()}

    def save(self, path: PathLike) -> None:
        """`Surrogate.load` opens the file."""
        write_atomically(path, self.to_document().to_bytes())

    def to_document(self) -> Document:
        model = self.system
        content = _Content(name=model.name, model=model.to_dict(), network=self.network, report=self.report)
        return Document("field", content.model_dump(mode="json"))

    @classmethod
    def from_document(cls, document: Document, system: Evolution | None = None) -> Field:
        """`system` stands in for the stored model, whose equations and ranges it must share."""
        content = validated(_Content, document.content)
        system = system or Evolution.from_dict(content.model, content.name)
        content.network.require_match(system)
        return cls(system, content.network, content.report)

    def __repr__(self) -> str:
        return f"Field({self.system.name!r}, error={self.report.error:.2g})"


def first_outside(model: Evolution, points: np.ndarray) -> tuple[int, str] | None:
    """A column of `points` that lies outside the model's ranges, and why. The rows are x, t and any parameters."""
    ranges = {model.coordinate: model.interval, "t": model.period, **model.spec.parameters}
    places = ["[space]", "the horizon", *["[parameters]"] * len(model.parameters)]
    limits = Domain({"points": ranges}).limits["points"]
    for values, (name, (low, high)), place, least, most in zip(points, ranges.items(), places, *limits, strict=False):
        for i in np.flatnonzero(~((values >= least) & (values <= most)))[:1]:
            remedy = f"Widen {place} and train again." if np.isfinite(values[i]) else "Give a finite number."
            return int(i), f"{name} = {values[i]:.7g} is outside its range [{low:g}, {high:g}]. {remedy}"
    return None
