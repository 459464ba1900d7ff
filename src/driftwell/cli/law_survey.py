"""Computes what the tables and the pages say of a law, in as few passes through time as it can."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from driftwell.core.arrays import Floats, generator, precise
from driftwell.grid.moving_path import MovingPath
from driftwell.grid.path import GridPath
from driftwell.grid.queries.marginals import marginal_density
from driftwell.matching.density.path import DensityPath
from driftwell.report.answer import Moments
from driftwell.report.slices import Slice
from driftwell.solution.averages import Estimate, Integrand, estimate, moments_of
from driftwell.solution.law import TRUSTED_MASS, Law
from driftwell.solution.path import ProbabilityPath
from driftwell.solution.solution import Solution

POINTS = 2**13
# Pictures show so many times. A density network needs Markov chains at each, so it gets only those
# that the table of moments has by default.
PICTURED_TIMES, COSTLY_TIMES = 81, 21


class Survey(NamedTuple):
    """The means and covariances at the times that were asked for, and slices for the pictures."""

    means: Floats
    covs: Floats
    slices: list[Slice]


@precise()
def survey_of(solution: Solution, times: Floats) -> Survey:
    """Takes distinct rising times. One quadrature rule serves both the moments and the picture."""
    path = solution.path
    count = COSTLY_TIMES if isinstance(path, DensityPath) else PICTURED_TIMES
    pictured = np.linspace(0, _last_trusted_time(solution), count).clip(solution.t0)
    visited, moments, slices = np.union1d(times, pictured), [], []
    for t, rule in zip(visited, path.quadrature(visited, POINTS, generator(0)), strict=True):
        if t in times:
            moments.append(moments_of(*rule))
        if t in pictured:
            slices.append(_slice(path, t, rule))
    means, covs = map(np.array, zip(*moments, strict=True))
    return Survey(means, covs, slices)


@precise()
def slice_of(law: Law) -> Slice:
    rules = law.path.quadrature(np.array([law.t]), POINTS, generator(0))
    return _slice(law.path, law.t, next(rules))


def _slice(path: ProbabilityPath, t: float, rule: tuple[Floats, Floats]) -> Slice:
    if isinstance(path, GridPath):
        return Slice(path, t, rule, partial(marginal_density, path.slabs))
    if isinstance(path, MovingPath):
        # Walls move only in one dimension, where the marginal is the whole law.
        return Slice(path, t, rule, lambda t, _, x: np.exp(path.log_density(t, x)))
    return Slice(path, t, rule)


def _last_trusted_time(solution: Solution) -> float:
    least = min(TRUSTED_MASS * solution.error.figure, solution.survival(solution.t0) / 2)
    if solution.survival(solution.t1) >= least:
        return solution.t1
    return brentq(
        lambda t: solution.survival(t) - least, solution.t0, solution.t1, xtol=1e-300, rtol=1e-3
    )


@precise()
def moments_with_errors(law: Law, near: Slice) -> Moments:
    """Gives each moment a 95% error bar. `near` is the same law, and centres the powers."""
    domain, centre = law.path.domain, near.points.mean(0)
    wavenumbers = 2 * np.pi / domain.period * domain.wraps

    def integrand(x: Floats) -> Floats:
        x = domain.fold(x)
        # On a line the angle is a dummy. A sine that was zero would count as a rare event.
        offsets, angles = x - centre, np.where(domain.wraps, wavenumbers * x, 1)
        return np.stack([offsets, offsets**2, np.cos(angles), np.sin(angles)], 1)

    values, errors = map(np.asarray, _estimated(law, integrand, near))
    # The law of the paths that are left is off by the error over their mass.
    (shift, square, cosine, sine), errors = values, errors / np.sqrt(min(law.survival(), 1))
    spread = np.sqrt((square - shift**2).clip(1e-300))
    length, length_error = np.hypot(cosine, sine), np.hypot(*errors[2:])
    radius = domain.period / (2 * np.pi)
    direction = np.where(domain.wraps, radius * np.atan2(sine, cosine), centre)
    return Moments(
        np.array([centre + shift, errors[0]]),
        np.array([spread, errors[1] / (2 * spread)]),
        np.array([length, length_error]),
        np.array([domain.fold(direction), radius * length_error / (length + 1e-300)]),
        domain.wraps.tolist(),
    )


def _estimated(law: Law, integrand: Integrand, near: Slice) -> Estimate:
    """A density network's draws are costly, and independent enough to give their own error bar."""
    if not isinstance(law.path, DensityPath):
        return estimate(law.path, law.t, integrand, POINTS, generator(0))
    values = np.asarray(integrand(near.points))
    in_deviations = 2 / np.sqrt(near.effective_count) + np.sqrt(2 * law.error.figure)
    return Estimate(values.mean(0), in_deviations * values.std(0))
