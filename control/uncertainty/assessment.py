"""Decides how far an optimum's curvature may be believed: tests the residuals, reweights, and calibrates."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.special import chdtri

from ...surrogate.support.errors import InputError
from ..fitting.priors import priors_of
from .cells import Cells, gram, times_own
from .information import absorbed, cells_of, inverted, weights_of
from .linear import Calibration, Inverse, least_squares_calibration, over_problem
from .reweighting import Reweighted, reweighted
from .scatter import EXACT, Scatter, is_exact
from .serial import follow_each_other, score_variance
from .wild import Wild, trimmed

if TYPE_CHECKING:
    from ..fitting.optimum import Optimum

# A given sigma is questioned if residuals this large would arise by chance less often than this.
_IMPLAUSIBLE = 1e-4


class Finding(NamedTuple):
    """An assumption that one fit's residuals reject: "level", "spread", "poisson", "independence" or "sigma"."""

    assumption: str
    output: int


@dataclass
class Assessment:
    """The optimum under its final weights, and for each of its fits what those say about the noise.

    `scatter` has fields `(fits, outputs)`; a declared noise model has none. `least` is the cost without priors at its
    own minimum, and `noise_parameters` counts what was estimated besides the unknowns. `wild` values were left out.
    """

    optimum: Optimum
    inverse: Inverse
    calibration: Calibration
    least: np.ndarray
    noise_parameters: np.ndarray
    scatter: Scatter | None = None
    findings: dict[int, list[Finding]] = field(default_factory=dict)
    wild: list[Wild] = field(default_factory=list)

    def note(self, fits: np.ndarray, assumption: str, outputs: np.ndarray) -> None:
        for fit, output in zip(fits.tolist(), outputs.tolist(), strict=True):
            self.findings.setdefault(fit, []).append(Finding(assumption, output))


def assess(optimum: Optimum) -> Assessment:
    options, noise = optimum.study.options, optimum.problem.noise
    if noise.declared or options.objective:
        return _of_likelihood(optimum)
    assessment = _of_plain_fit(optimum)
    if not (options.classical or optimum.interrupted):
        optimum, cells, wild = trimmed(optimum, assessment.inverse)
        if wild:
            assessment = replace(_of_plain_fit(optimum), wild=wild)
        if not options.sigma and (found := reweighted(optimum, assessment.inverse, cells)):
            _adopt_weights(assessment, found)
            cells = cells_of(found.optimum)
        cells = cells.weighted(weights_of(assessment.optimum)[cells.row, cells.output])
        _allow_for_correlation(assessment, cells)
        if options.sigma:
            _question_sigma(assessment, cells)
    if optimum.problem.priors is None:
        _add_priors(assessment)
    return assessment


def _observations(optimum: Optimum) -> np.ndarray:
    return optimum.problem.records.observations[optimum.groups]


def _of_likelihood(optimum: Optimum) -> Assessment:
    """Maximum likelihood puts a noise level too low by (n - p) / n, and the intervals make up for that."""
    problem, count = optimum.problem, len(optimum.groups)
    cost, inverse = inverted(optimum)
    read = {name for output in problem.outputs for name in problem.noise.variables_of(output)}
    estimated = np.array([name.partition("[")[0] in read for name in problem.unknowns.names])[problem.unknowns.free]
    calibration = Calibration(np.ones(count), np.full(count, np.inf))
    if estimated.any():
        levels = (estimated & inverse.shared).sum() + over_problem(
            np.full(count, (estimated & ~inverse.shared).sum()), inverse
        )
        observations = over_problem(_observations(optimum), inverse)
        freedom = np.maximum(observations - np.maximum(inverse.rank - levels, 0), 1)
        calibration = calibration._replace(freedom=freedom, stretch=np.sqrt(observations / freedom))
    return Assessment(optimum, inverse, calibration, cost, np.zeros(count, int))


def _of_plain_fit(optimum: Optimum) -> Assessment:
    count, outputs = len(optimum.groups), len(optimum.problem.outputs)
    cost, inverse = inverted(optimum)
    known = bool(optimum.study.options.sigma) or not optimum.problem.noise.has_free_level
    calibration = Calibration(np.ones(count), np.full(count, np.inf))
    if not known:
        calibration = least_squares_calibration(cost, _observations(optimum), inverse)
    levels = np.sqrt(calibration.variance)[:, None] / weights_of(optimum)[0]
    scatter = Scatter(*(np.full((count, outputs), value) for value in Scatter(levels)))
    return Assessment(optimum, inverse, calibration, cost, np.full(count, int(not known)), scatter)


def _adopt_weights(assessment: Assessment, found: Reweighted) -> None:
    """The weights are the inverse deviations, so the covariance is the inverse curvature but for their own doubt."""
    assert assessment.scatter is not None
    fits, free_level = found.fits, found.optimum.problem.noise.has_free_level
    assessment.optimum = found.optimum
    assessment.least, assessment.inverse = inverted(found.optimum)
    for table, values in zip(assessment.scatter, found.scatter, strict=True):
        table[fits] = values
    measured, shaped = np.isfinite(found.freedom), found.scatter.shaped
    # An output spends one parameter on its level and two on a shape. In one problem, all groups have the same.
    spent, freedom = measured + 2 * shaped, found.freedom - 2 * shaped
    if assessment.inverse.shared.any():
        spent, freedom = spent.max(axis=0, keepdims=True), freedom.min(axis=0, keepdims=True)
    # The output with the fewest degrees of freedom sets the width of the intervals. Weights that were fitted to the
    # same residuals make the curvature too hopeful, by about their number over that (Kackar and Harville, 1984).
    freedom = freedom.min(axis=1).clip(2)
    assessment.calibration.freedom[fits] = freedom
    assessment.calibration.variance[fits] = 1 + spent.max(axis=1) / (freedom + 2)
    assessment.noise_parameters[fits] = spent.sum(axis=1) * free_level
    kinds = {"level": measured & (measured.sum(axis=1, keepdims=True) > 1), "spread": shaped}
    for assumption, flags in (kinds if free_level else {"poisson": shaped | (found.scatter.level > 1)}).items():
        rows, outputs = np.nonzero(flags)
        assessment.note(fits[rows], assumption, outputs)


def _allow_for_correlation(assessment: Assessment, cells: Cells) -> None:
    """The estimates stay. Their covariance becomes a sandwich, with the variance that correlated noise gives."""
    inverse, calibration, optimum = assessment.inverse, assessment.calibration, assessment.optimum
    suspect = follow_each_other(cells, times_own(cells.slopes, inverse.matrix, cells.fit))
    if suspect.any():
        plain = cells.weighted(1 / weights_of(optimum)[cells.row, cells.output])
        suspect &= ~is_exact(plain, optimum.problem.noise.name != "additive")
    if not suspect.any():
        return
    cells = cells.take(suspect[cells.pool])
    found = score_variance(cells, absorbed(optimum))
    fits, pools = cells.fit[cells.series_starts], cells.pool[cells.series_starts]
    added = found.matrices - calibration.variance[fits, None, None] * gram(
        cells.slopes, cells.slopes, cells.series_starts
    )
    added = _positive_part(added, inverse.curvature[fits])
    excess, freedom = np.zeros_like(inverse.matrix), np.array(calibration.freedom, float)
    np.add.at(excess, fits, added)
    np.minimum.at(freedom, fits, found.freedom[pools])
    freedom = np.full_like(freedom, freedom.min()) if inverse.shared.any() else freedom
    assessment.calibration = calibration._replace(freedom=freedom, excess=excess)
    assessment.note(fits, "independence", cells.output[cells.series_starts])


def _positive_part(matrices: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """Without their negative eigenvalues, relative to the curvature, so that no error bar ever narrows."""
    sizes = np.sqrt(np.einsum("bii->bi", curvature)) + 1e-140
    levels, directions = np.linalg.eigh(curvature / sizes[:, :, None] / sizes[:, None, :])
    roots = np.sqrt(levels.clip(1e-12))[:, None]
    whiten, restore = directions / roots / sizes[:, :, None], directions * roots * sizes[:, :, None]
    levels, directions = np.linalg.eigh(whiten.swapaxes(1, 2) @ matrices @ whiten)
    directions = restore @ directions
    return (directions * levels.clip(0)[:, None]) @ directions.swapaxes(1, 2)


def _question_sigma(assessment: Assessment, cells: Cells) -> None:
    """A given sigma stands, but the report says if the residuals are far too large for it."""
    doubted = cells.by_pool(cells.residual**2) > chdtri(np.bincount(cells.pool), _IMPLAUSIBLE)
    series = cells.series_starts[doubted[cells.pool[cells.series_starts]]]
    assessment.note(cells.fit[series], "sigma", cells.output[series])


def _add_priors(assessment: Assessment) -> None:
    """A sum of squares can be weighed against priors only once its noise level is known, so they join it last."""
    optimum, calibration = assessment.optimum, assessment.calibration
    problem, records = optimum.problem, optimum.problem.records
    if (priors := priors_of(problem.system, problem.unknowns.names)) is None:
        return
    if np.isnan(calibration.variance).any():
        raise InputError("Priors need the noise level, and there are too few measurements to estimate it; add [noise].")
    rows, weights = records.rows(optimum.groups), np.array(weights_of(optimum), float)
    lengths = np.diff(records.offsets)[optimum.groups]
    sizes = np.abs(np.nan_to_num(records.measured[rows] if problem.noise.name == "additive" else 1.0) * weights[rows])
    floor = (EXACT * np.maximum.reduceat(sizes.max(axis=1), np.cumsum(lengths) - lengths)) ** 2 + 1e-200
    # Correlated residuals hold less evidence, and so weigh less against the priors.
    variance = np.maximum(calibration.variance * calibration.widening(assessment.inverse).max(axis=1), floor)
    variance = np.full_like(variance, variance.max()) if assessment.inverse.shared.any() else variance
    weights[rows] /= np.sqrt(variance).repeat(lengths)[:, None]
    problem = replace(problem, records=replace(records, weights=weights), priors=priors)
    assessment.optimum = optimum.refit(problem, search=True)
    assessment.inverse, assessment.least = inverted(assessment.optimum)[1], assessment.least / variance
    assessment.calibration = Calibration(np.ones_like(variance), calibration.freedom)
