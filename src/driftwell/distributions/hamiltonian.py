"""Moves points by Hamiltonian Monte Carlo, which leaves a given density exactly invariant."""

from collections.abc import Callable

import numpy as np

from driftwell.core.arrays import Floats, Rng
from driftwell.distributions.domains import Domain

LEAPFROGS = 5

# From points (n, d) to their log densities (n,) and scores (n, d).
Target = Callable[[Floats], tuple[Floats, Floats]]


def metric_of(x: Floats, score: Floats) -> Floats:
    """Returns a factor of the inverse mass matrix that suits points with these scores."""
    # A flat density between walls has no score, so the spread limits the steps too.
    units = x.std(0)
    steepness = np.nan_to_num(score * units).clip(-1e3, 1e3)
    precision = steepness.T @ steepness / len(x) + np.eye(len(units)) / 4
    return np.linalg.inv(np.linalg.cholesky(precision)) * units


def moved(
    target: Target, domain: Domain, x: Floats, moves: int, rng: Rng, factor: Floats | None = None
) -> Floats:
    """Takes each point along so many trajectories. By default the points set the mass matrix."""
    log_density, score = target(x)
    factor = metric_of(x, score) if factor is None else factor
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
