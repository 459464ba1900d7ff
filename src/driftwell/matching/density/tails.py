"""Weighted points of a window's own law, which are dense in its tails."""

import numpy as np
from scipy import special

from driftwell.core.arrays import Floats, Rng, take
from driftwell.distributions.base import widening_in
from driftwell.distributions.hamiltonian import moved
from driftwell.distributions.population import Population
from driftwell.matching.density.queries import target_of
from driftwell.matching.density.window import DensityWindow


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
