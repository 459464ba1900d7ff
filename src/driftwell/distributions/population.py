"""Weighted points that stand for a law, and can be kept dense in its tails."""

from typing import NamedTuple, Self

import numpy as np

from driftwell.core.arrays import Floats, Rng

# This share of the points is spread by the root of the tail probability, so that the rarest
# hundredth of the mass gets a tenth of them. That stops at the least probability.
TAIL_SHARE, LEAST_PROBABILITY = 0.7, 1e-4


class Population(NamedTuple):
    """Points (n, d) in random order, with importance weights (n,) whose mean is about one."""

    x: Floats
    weights: Floats

    def resampled(self, n: int, rng: Rng, sizes: Floats | float = 1.0) -> Self:
        """Picks n points by systematic resampling, each in proportion to its weight times size."""
        sizes = np.broadcast_to(sizes, self.weights.shape)
        edges = np.cumsum(self.weights * sizes)
        places = (rng.permutation(n) + rng.random()) / n * edges[-1]
        rows = np.searchsorted(edges[:-1], places, side="right")
        return type(self)(self.x[rows], 1 / sizes[rows] / np.mean(1 / sizes[rows]))

    def enriched(self, log_density: Floats, n: int, rng: Rng) -> Self:
        """Splits points where the density is low, and thins out the others."""
        order = np.argsort(log_density)
        x, weights = self.x[order], self.weights[order] / self.weights.sum()
        rarity = (np.cumsum(weights) - weights / 2 + LEAST_PROBABILITY) ** -0.5 / 2
        return type(self)(x, weights).resampled(n, rng, 1 - TAIL_SHARE + TAIL_SHARE * rarity)

    def finite(self) -> Self:
        """Gives no weight to paths that overflowed, and puts them where another is."""
        is_sound = np.isfinite(self.x).all(1)
        x = np.where(is_sound[:, None], self.x, self.x[is_sound.argmax()])
        return type(self)(x, self.weights * is_sound)
