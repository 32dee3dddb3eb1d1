"""What `predict`, `check` and `fit` print and draw for a model with a [space] table."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..surrogate.support.errors import InputError, suggest
from .output import free_name, panels, print_json, print_table, save_picture, write_csv

if TYPE_CHECKING:
    from ..control.fitting.result import FitResult
    from ..surrogate.pde.field import Field

MAX_TIMES = 20_000
_PLACES, _DRAWN_PLACES, _DRAWN_TIMES, _PROFILES, _MOST_DOTS = 101, 401, 401, 5, 5_000


def predict(field: Field, values: Mapping[str, float], times: Any, output: Path | None, as_json: bool) -> None:
    """`times` count from the model's start. A parameter without a value takes the middle of its range."""
    model = field.system
    for name in values:
        if name not in model.parameters:
            raise InputError(f"The model has no parameter {name}. {suggest(name, model.parameters)}")
    middles = dict(zip(model.parameters, model.bounds.mean(axis=1).tolist(), strict=True))
    chosen = middles | dict(values)
    t = model.period[0] + (np.linspace(0, model.horizon, 101) if times is None else np.asarray(times))
    if len(t) > MAX_TIMES:
        raise InputError(f"A model with a [space] table takes up to {MAX_TIMES:,} times; lower --points.")
    x, theta = np.linspace(*model.interval, _PLACES), np.array(list(chosen.values()))
    fields = dict(zip(model.states, np.moveaxis(field(x, t[:, None], theta), -1, 0), strict=True))
    if assumed := [f"{name} = {value:g}" for name, value in middles.items() if name not in values]:
        print(f"At the middle of their ranges: {', '.join(assumed)}. Change them with --set.", file=sys.stderr)
    columns = {"t": t[:, None], model.coordinate: x, **fields}
    if output and output.suffix.lower() == ".png":
        _draw_solution(field, theta, t[-1], output, as_json)
    else:
        write_csv(columns, output, as_json)
    if as_json:
        print_json({"t": t, "x": x, "fields": fields, "values": chosen})


def check(field: Field, as_json: bool, seed: int = 0) -> None:
    found = field.check(seed)
    if as_json:
        print_json(found)
    else:
        print("{model}: {hidden_units} hidden units in {hidden_layers} layers".format(**found))
        promise = "nothing promised" if found["tol"] is None else f"tol {found['tol']:g}"
        print(f"\nRelative error against the reference, for {found['solutions']} choices of the parameters")
        errors = {"worst": f"{found['error']:.2g} ({promise})", "median": f"{found['median']:.2g}"}
        errors["at the worst point"] = f"{found['largest']:.2g}"
        print_table([(f"  {name}", text) for name, text in errors.items()])
        print("\nTime for one whole solution")
        print_table([(f"  {side}", f"{found['speed'][f'{side}_ms']:,.1f} ms") for side in ("field", "reference")])
    if found["tol"] is not None and found["error"] > found["tol"]:
        sys.exit(f"Error: the error exceeds tol = {found['tol']:g}; train again with a tighter --tol.")


def draw_fit(result: FitResult, name: str, as_json: bool) -> list[str]:
    from ..control.fitting.field import FieldSource

    assert isinstance(result.source, FieldSource)
    field, theta, residuals = result.source.problem.network, result.source.theta, result.residuals()
    model = field.system
    measured = list(dict.fromkeys(residuals["output"]))
    figure, axes = panels(2 * len(measured), f"{name}: the fit{model.describe(theta)}", 2, automatic=True)
    x, t, values = _sampled(field, theta, model.period[1])
    for output, left, right in zip(measured, axes[::2], axes[1::2], strict=True):
        own = residuals[residuals["output"] == output]
        own = own.iloc[:: 1 + len(own) // _MOST_DOTS]
        size = 16 if len(own) < 500 else 3
        image = _draw_map(
            left, field, x, t, values[..., model.states.index(output)], f"{output}, with the data as dots"
        )
        left.scatter(own["x"], own["t"], size, own["measured"], norm=image.norm, edgecolors="white", linewidths=0.3)
        reach = own["residual"].abs().max()
        dots = right.scatter(own["x"], own["t"], size, own["residual"], cmap="coolwarm", vmin=-reach, vmax=reach)
        right.set(title=f"residuals of {output}", xlabel=model.coordinate, xlim=model.interval, ylim=model.period)
        figure.colorbar(dots, ax=right)
    return [save_picture(figure, free_name(f"{name}-fit.png"), as_json)]


def _draw_solution(field: Field, theta: np.ndarray, end: float, output: Path, as_json: bool) -> None:
    model = field.system
    figure, axes = panels(2 * len(model.states), model.name + model.describe(theta), 2, automatic=True)
    x, t, values = _sampled(field, theta, end)
    # Most solutions change fastest early on.
    shown = np.round(np.linspace(0, 1, _PROFILES) ** 2 * (len(t) - 1)).astype(int)
    for i, (state, left, right) in enumerate(zip(model.states, axes[::2], axes[1::2], strict=True)):
        _draw_map(left, field, x, t, values[..., i], state)
        right.plot(x, values[shown, :, i].T, label=[f"t = {time:.4g}" for time in t[shown]])
        right.set(xlabel=model.coordinate, ylabel=state)
    axes[1].legend(frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    figure.set_figwidth(9)
    save_picture(figure, output, as_json)


def _sampled(field: Field, theta: np.ndarray, end: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    x, t = np.linspace(*field.system.interval, _DRAWN_PLACES), np.linspace(field.system.period[0], end, _DRAWN_TIMES)
    return x, t, field(x, t[:, None], theta)


def _draw_map(axis: Any, field: Field, x: np.ndarray, t: np.ndarray, values: np.ndarray, title: str) -> Any:
    image = axis.imshow(values, origin="lower", aspect="auto", extent=(x[0], x[-1], t[0], t[-1]))
    axis.set(title=title, xlabel=field.system.coordinate, ylabel="t")
    axis.figure.colorbar(image, ax=axis)
    return image
