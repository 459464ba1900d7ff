"""The error of a flow, from its residual on paths and at times that training never saw."""

from typing import NamedTuple, Self

import numpy as np

from driftwell.core.arrays import Floats, Rng, concatenate, slices, take
from driftwell.equations.base import Equation
from driftwell.equations.start import Start
from driftwell.matching.error.tail_forces import missed_force_energy
from driftwell.matching.paths.integration import BLOCK, carry_components
from driftwell.matching.paths.points import MeanField, WeightedPoints
from driftwell.matching.paths.residual import SATURATION, residuals
from driftwell.matching.paths.window import Window
from driftwell.solution.error import Error

# So many standard errors are added to the bound's mean.
CONFIDENCE = 3.0
# Float32 networks and the integrator's tolerance leave about this many nats in any result.
ROUNDING = 1e-12


class ResidualIntegral(NamedTuple):
    """The integral over time of the residual's energy, along each of its own paths.

    Its mean over the paths bounds the KL divergence from the flow to the truth.

    Attributes:
        integrals: shape (2, k, n), for the bound and for the estimate.
        error: the figures at the start and at the end of each window so far.
    """

    paths: WeightedPoints
    mean_field: MeanField
    integrals: Floats
    error: Error

    @classmethod
    def begin(cls, equation: Equation, start: Start, rng: Rng, blocks: int) -> Self:
        paths = WeightedPoints.tail_weighted(start, rng, blocks * BLOCK)
        mean_field = MeanField.of(equation, WeightedPoints.quasi_random(start, rng))
        first = np.array([start.error + ROUNDING])
        bounds = first if equation.has_bound and start.is_bound else None
        error = Error(np.array([start.time]), bounds, first)
        return cls(paths, mean_field, np.zeros((2, *paths.weights.shape)), error)

    def extended(self, equation: Equation, window: Window, times: int, rng: Rng) -> Self:
        """Integrates through one more window, with so many times on each path."""
        z, integrals, ends = self.paths.entering(window), self.integrals.copy(), []
        blocks = slices(integrals.shape[2], BLOCK)
        # The times are stratified at random, so that each path's sum is an unbiased integral.
        shifts = (rng.permutation(len(blocks)) + rng.random(len(blocks))) / len(blocks)
        for rows, shift in zip(blocks, shifts, strict=True):
            block, stops = take(z, (slice(None), rows)), (np.arange(times) + shift) / times
            for before, s in zip(np.r_[0, stops], np.r_[stops, 1], strict=True):
                block, misses = carry_components(window, block, before, s)
                # A path that is off by m widths counts as an error of the flow, of m^2 / 2.
                integrals[..., rows] += np.minimum(misses, 1e50) ** 2 / 2
                if s < 1:
                    laws = self.mean_field.samples(window, [s])
                    found = take(residuals(equation, window, np.array([s]), block, laws), 0)
                    integrals[..., rows] += np.array([found.bound_energy, found.energy]) / times
            ends.append(block)
        paths = self.paths._replace(points=window.map_at(1.0).to_x(concatenate(ends, axis=1)))
        mean_field = self.mean_field.through(window)
        integrals[1] += missed_force_energy(equation, window, mean_field, paths, found.diffusivity)
        return type(self)(paths, mean_field, integrals, self._error(window.span.end, integrals))

    def _error(self, t: float, integrals: Floats) -> Error:
        exact, floored = np.nan_to_num(integrals, nan=1e100, posinf=1e100)
        _, weights, shares = self.paths
        # KL is convex, so a mixture's is at most the weighted sum of its components'.
        bound = upper_limit(shares @ (weights * exact))
        estimate = SATURATION * (shares @ (weights * np.log1p(floored / SATURATION))).mean()
        times, bounds, estimates = self.error.times, self.error.bounds, self.error.estimates
        bounds = None if bounds is None else np.r_[bounds, bounds[0] + bound]
        return Error(np.r_[times, t], bounds, np.r_[estimates, estimates[0] + estimate])


def upper_limit(values: Floats) -> float:
    """Returns an upper confidence limit on the mean."""
    return float(values.mean() + CONFIDENCE * values.std() / np.sqrt(len(values)))
