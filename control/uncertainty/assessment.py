"""Decides how far an optimum's curvature may be believed: tests the residuals, reweights, and calibrates."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.special import chdtri

from ...surrogate.support.errors import InputError
from ...surrogate.symbolic.graph import free_variables
from ..fitting.priors import priors_of
from .cells import Cells, gram, times_own
from .linear import Calibration, Inverse, invert, least_squares_calibration, over_problem
from .scatter import EXACT, Scatter, is_exact, judge_scatter
from .serial import follow_each_other, score_variance

if TYPE_CHECKING:
    from ..fitting.optimum import Optimum

# Weights and estimates depend on each other. They agree to a small part of a standard error after this many refits.
_REFITS = 3
# An output whose weight rises this much against another's may have had no say in the search, which is then repeated.
_SEARCH_AGAIN = 10.0
# With this many groups, a shared unknown cannot follow the noise of any one of them.
_MANY_GROUPS = 4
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
    own minimum, and `noise_parameters` counts what was estimated besides the unknowns.
    """

    optimum: Optimum
    inverse: Inverse
    calibration: Calibration
    least: np.ndarray
    noise_parameters: np.ndarray
    scatter: Scatter | None = None
    findings: dict[int, list[Finding]] = field(default_factory=dict)

    def note(self, fits: np.ndarray, assumption: str, outputs: np.ndarray) -> None:
        for fit, output in zip(fits.tolist(), outputs.tolist(), strict=True):
            self.findings.setdefault(fit, []).append(Finding(assumption, output))


def assess(optimum: Optimum) -> Assessment:
    options, noise = optimum.study.options, optimum.problem.noise
    if noise.declared or options.objective:
        return _of_likelihood(optimum)
    assessment = _of_plain_fit(optimum)
    if not (options.classical or optimum.interrupted):
        cells = _cells(optimum, np.arange(len(optimum.groups)))
        if not options.sigma:
            cells = _reweight(assessment, cells)
        cells = cells.weighted(_weights(assessment.optimum)[cells.row, cells.output])
        _allow_for_correlation(assessment, cells)
        if options.sigma:
            _question_sigma(assessment, cells)
    if optimum.problem.priors is None:
        _add_priors(assessment)
    return assessment


def curvature_at(optimum: Optimum, values: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cost without priors, and the information of data and priors, where a descent would use other weights."""
    problem = optimum.problem
    equations = replace(problem, noise=problem.noise.expected(), priors=None).measure(values, groups)
    curvature = equations.curvature.copy()
    if problem.priors is not None:
        np.einsum("bii->bi", curvature)[:] += problem.priors.information(values) * problem.prior_shares
    return equations.cost, curvature


def _inverted(optimum: Optimum) -> tuple[np.ndarray, Inverse]:
    problem, solution = optimum.problem, optimum.solution
    cost, curvature = solution.cost, solution.curvature
    if not optimum.study.options.objective and (problem.priors is not None or problem.noise.expected().fisher):
        cost, curvature = curvature_at(optimum, solution.values, optimum.groups)
    return cost, invert(problem.unknowns, curvature, optimum.study.shared)


def _observations(optimum: Optimum) -> np.ndarray:
    return optimum.problem.records.observations[optimum.groups]


def _weights(optimum: Optimum) -> np.ndarray:
    records = optimum.problem.records
    return np.broadcast_to(records.weights, records.measured.shape)


def _cells(optimum: Optimum, fits: np.ndarray) -> Cells:
    return Cells.at(optimum.problem, optimum.groups[fits], optimum.solution.values[fits], optimum.study.shared.any())


def _of_likelihood(optimum: Optimum) -> Assessment:
    """Maximum likelihood puts a noise level too low by (n - p) / n, and the intervals make up for that."""
    problem, count = optimum.problem, len(optimum.groups)
    cost, inverse = _inverted(optimum)
    shapes = [node for output in problem.outputs for node in problem.noise.of(output).shape]
    read = {node.label for node in free_variables(shapes)}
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
    cost, inverse = _inverted(optimum)
    known = bool(optimum.study.options.sigma) or not optimum.problem.noise.has_free_level
    calibration = Calibration(np.ones(count), np.full(count, np.inf))
    if not known:
        calibration = least_squares_calibration(cost, _observations(optimum), inverse)
    levels = np.sqrt(calibration.variance)[:, None] / _weights(optimum)[0]
    scatter = Scatter(*(np.full((count, outputs), value) for value in Scatter(levels)))
    return Assessment(optimum, inverse, calibration, cost, np.full(count, int(not known)), scatter)


def _absorbed(assessment: Assessment) -> np.ndarray:
    """The unknowns that can bend one group's curve to its noise."""
    return ~assessment.inverse.shared | (len(assessment.optimum.groups) < _MANY_GROUPS)


def _influence(cells: Cells, inverse: np.ndarray) -> np.ndarray:
    return times_own(cells.slopes, inverse, cells.fit)


def _reweight(assessment: Assessment, cells: Cells) -> Cells:
    """Iteratively reweighted least squares, for the fits that reject one constant level. Gives the new residuals."""
    optimum, scatter, inverse = assessment.optimum, assessment.scatter, assessment.inverse
    assert scatter is not None
    noise, fits, every = optimum.problem.noise, np.arange(len(optimum.groups)), cells
    weights = np.array(_weights(optimum), float)
    for refit in range(_REFITS):
        weighted = cells.weighted(weights[cells.row, cells.output])
        leverage = (_influence(weighted, inverse.matrix[fits]) * weighted.slopes).sum(axis=1).clip(0, 1)
        verdict = judge_scatter(cells, leverage, _absorbed(assessment), noise.name)
        kept = verdict.rejected[cells.pool] | (refit > 0)
        if not kept.any():
            return every
        pools, places = cells.pool[kept], (fits[cells.fit[kept]], cells.output[kept])
        own = verdict.scatter.take(pools)
        for table, values in zip(scatter, own, strict=True):
            table[places] = values
        weights[cells.row[kept], cells.output[kept]] = 1 / own.deviation(cells.fitted[kept], cells.time[kept])
        freedom = np.full(scatter.level.shape, np.inf)
        freedom[places] = verdict.freedom[pools]
        fits = np.unique(places[0])
        problem = replace(optimum.problem, records=replace(optimum.problem.records, weights=weights.copy()))
        optimum = optimum.refit(problem, fits, search=refit == 0 and _reordered(cells, weights, kept))
        cost, inverse = _inverted(optimum)
        cells = _cells(optimum, fits)

    measured = np.isfinite(freedom[fits])
    shaped = scatter.shaped[fits] & measured
    # Each fitted shape spends two degrees of freedom. The output that has fewest sets the width of the intervals.
    least_freedom = (freedom[fits] - 2 * shaped).min(axis=1).clip(2)
    counted = measured.sum(axis=1) + 2 * shaped.sum(axis=1)
    if inverse.shared.any():
        least_freedom, counted = least_freedom.min(), measured.any(axis=0).sum() + 2 * shaped.any(axis=0).sum()
    variance, freedoms = assessment.calibration.variance.copy(), assessment.calibration.freedom.copy()
    # Weights that were fitted to the same residuals make the curvature too hopeful, by about this much.
    variance[fits], freedoms[fits] = 1 + counted / measured.sum(axis=1).max() / (least_freedom + 2), least_freedom
    assessment.optimum, assessment.inverse, assessment.least = optimum, inverse, cost
    assessment.calibration = Calibration(variance, freedoms)
    assessment.noise_parameters[fits] = counted * noise.has_free_level
    _note_weights(assessment, fits, measured, shaped)
    return cells if len(fits) == len(optimum.groups) else _cells(optimum, np.arange(len(optimum.groups)))


def _reordered(cells: Cells, weights: np.ndarray, kept: np.ndarray) -> bool:
    """Whether the new weights favour one output of a problem over another far more than the old ones."""
    typical = cells.by_pool(np.log(weights[cells.row, cells.output])) / np.bincount(cells.pool)
    offsets = typical - (np.bincount(cells.pool_problem, typical)[cells.pool_problem] / cells.pools_beside)
    return bool((2 * offsets[kept[cells.pool_starts]] > np.log(_SEARCH_AGAIN)).any())


def _note_weights(assessment: Assessment, fits: np.ndarray, measured: np.ndarray, shaped: np.ndarray) -> None:
    assert assessment.scatter is not None
    if assessment.optimum.problem.noise.has_free_level:
        kinds = {"level": measured & (measured.sum(axis=1, keepdims=True) > 1), "spread": shaped}
    else:
        kinds = {"poisson": measured & (shaped | (assessment.scatter.level[fits] > 1))}
    for assumption, flags in kinds.items():
        rows, outputs = np.nonzero(flags)
        assessment.note(fits[rows], assumption, outputs)


def _allow_for_correlation(assessment: Assessment, cells: Cells) -> None:
    """The estimates stay. Their covariance becomes a sandwich, with the variance that correlated noise gives."""
    inverse, calibration, optimum = assessment.inverse, assessment.calibration, assessment.optimum
    suspect = follow_each_other(cells, _influence(cells, inverse.matrix))
    if suspect.any():
        plain = cells.weighted(1 / _weights(optimum)[cells.row, cells.output])
        suspect &= ~is_exact(plain, optimum.problem.noise.name != "additive")
    if not suspect.any():
        return
    cells = cells.take(suspect[cells.pool])
    found = score_variance(cells, _absorbed(assessment))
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
    rows, weights = records.rows(optimum.groups), np.array(_weights(optimum), float)
    lengths = np.diff(records.offsets)[optimum.groups]
    sizes = np.abs(np.nan_to_num(records.measured[rows] if problem.noise.name == "additive" else 1.0) * weights[rows])
    floor = (EXACT * np.maximum.reduceat(sizes.max(axis=1), np.cumsum(lengths) - lengths)) ** 2 + 1e-200
    # Correlated residuals hold less evidence, and so weigh less against the priors.
    variance = np.maximum(calibration.variance * calibration.widening(assessment.inverse).max(axis=1), floor)
    variance = np.full_like(variance, variance.max()) if assessment.inverse.shared.any() else variance
    weights[rows] /= np.sqrt(variance).repeat(lengths)[:, None]
    problem = replace(problem, records=replace(records, weights=weights), priors=priors)
    assessment.optimum = optimum.refit(problem, search=True)
    assessment.inverse, assessment.least = _inverted(assessment.optimum)[1], assessment.least / variance
    assessment.calibration = Calibration(np.ones_like(variance), calibration.freedom)
