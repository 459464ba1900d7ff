"""Moves points by Hamiltonian Monte Carlo, which leaves a given density exactly invariant."""

import numpy as np
from scipy import special

from driftwell.core.arrays import Floats, Rng, take
from driftwell.distributions.base import widening_in
from driftwell.distributions.domains import Domain
from driftwell.matching.density.points import Population
from driftwell.matching.density.queries import Target, target_of
from driftwell.matching.density.window import DensityWindow

LEAPFROGS = 5


def tail_power(dim: int) -> float:
    """Returns the power of a density whose draws reach its tails, at half the effective size."""
    return widening_in(dim) ** -2


def tail_weighted(
    window: DensityWindow, ends: Population, n: int, rng: Rng, kept: Floats | None = None
) -> Population:
    """Turns points at a window's end into n weighted points of its own law, dense in the tails.

    Points that are `kept` from an earlier call take the place of as many new ones.
    """
    power, whole = tail_power(window.domain.dim), target_of(window, 1.0)

    def tempered(x: Floats) -> tuple[Floats, Floats]:
        log_density, score = whole(x)
        return power * log_density, power * score

    ends = take(ends, rng.choice(len(ends.x), min(4 * n, len(ends.x)), replace=False))
    levels = np.nan_to_num(whole(ends.x)[0], nan=-1e30)
    # A point at which the density is far too low must not take all the places.
    levels = np.maximum(levels - np.quantile(levels, 0.01), 0)
    x = ends.resampled(n, rng, np.exp((power - 1) * levels) + 1e-300).x
    if kept is not None:
        x[: len(kept)] = kept
    x = moved(tempered, window.domain, x, 2, rng)
    levels = np.nan_to_num(whole(x)[0], nan=-1e30, posinf=-1e30)
    return Population(x, n * special.softmax((1 - power) * levels.astype(float)))


def moved(target: Target, domain: Domain, x: Floats, moves: int, rng: Rng) -> Floats:
    """Takes each point along so many trajectories. The points' scores set the mass matrix."""
    log_density, score = target(x)
    # A flat density between walls has no score, so the spread limits the steps too.
    units = x.std(0)
    steepness = np.nan_to_num(score * units).clip(-1e3, 1e3)
    precision = steepness.T @ steepness / len(x) + np.eye(domain.dim) / 4
    factor = np.linalg.inv(np.linalg.cholesky(precision)) * units
    for _ in range(moves):
        # Unequal steps avoid resonance, and the short ones get into steep places.
        step = rng.uniform(0.2, 1.1, (len(x), 1)) * domain.dim**-0.25
        first = momentum = rng.standard_normal(x.shape)
        y, new_score = x, score
        with np.errstate(all="ignore"):
            for _ in range(LEAPFROGS):
                momentum = momentum + step / 2 * new_score @ factor.T
                y = y + step * momentum @ factor
                new_log_density, new_score = target(y)
                momentum = momentum + step / 2 * new_score @ factor.T
            odds = new_log_density - log_density + (first**2 - momentum**2).sum(1) / 2
        taken = (-rng.exponential(size=len(x)) < odds) & domain.contains(y)
        x, score = np.where(taken[:, None], y, x), np.where(taken[:, None], new_score, score)
        log_density = np.where(taken, new_log_density, log_density)
    return x
