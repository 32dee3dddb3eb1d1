"""`fit`: from a model and a table to estimates and their uncertainty."""

from __future__ import annotations

from typing import Any

from ..uncertainty.conclusion import conclude
from .optimum import find_optimum
from .options import FitOptions
from .result import FitResult
from .study import is_ordinary, loaded, prepare
from .time_unit import require_fitting_unit


def fit(system: Any, data: Any = None, **options: Any) -> FitResult:
    """The best parameters and starting values within the model's ranges. No guess is needed.

        result = fit(System.load("lynx_hare.toml"), "pelts.csv", noise="log")
        result.estimates["alpha"], result.standard_errors["alpha"], result.sse

    `system` is a `System`, a surrogate or a model file, and `data` a path, a DataFrame or a dict of columns.
    A PEtab `problem.yaml` stands for both. The options are keywords:

    - `group`: the column whose values are each fitted by themselves, but for the unknowns in `shared`.
      `shared="all"` shares every parameter. `by={"k": "strain"}` gives k one value for each label of that column.
    - `fixed` holds unknowns at a value, as in `fixed={"k": 2}`.
    - `noise`: "additive", "log" or "poisson". `sigma` gives the standard deviation of each output, if known.
    - `classical`: plain least squares, with no test of the residuals.
    - `objective(fitted, measured, values)`: a negative log-likelihood in JAX, to minimise in their place.
    - `inputs`: "hold" or "linear", between rows. `t0` replaces the model's.
    - `steady_start`: each group starts at the steady state under the inputs of its first row.
    - `profile`, `bootstrap`: add profile-likelihood intervals, and intervals from that many simulated repeats.
    - `solver`: search on the true equations, whatever the size. `starts`: a fixed number for each group.
    - `seed` sets the random starts, and `progress=False` silences a long search.
    - `columns`, `sheet`, `decimal`, `dates`, `time_unit`, `missing`: how to read the table; see `read_table`.
    """
    settings, model = FitOptions.from_keywords(**options), loaded(system)
    if not is_ordinary(model):
        from .field import fit_field

        return fit_field(model, data, settings)
    optimum = find_optimum(prepare(model, data, settings))
    require_fitting_unit(model, data, optimum)
    return conclude(optimum)
