"""Follows a law's mean and covariance through a window, with less noise than its paths' have.

The noise in a covariance of n points costs d^2 / 4n nats. The moments' own equations depend on the
points only through a regression of the drift, which is exact wherever the drift is linear.
"""

from itertools import pairwise

import numpy as np
from scipy import linalg

from driftwell.core.arrays import Floats
from driftwell.equations.drift_diffusion import DriftDiffusion
from driftwell.equations.rates import BLOCK, drift_at
from driftwell.matching.density.frame import DensityFrame, inverse


def followed_moments(
    equation: DriftDiffusion, times: Floats, paths: Floats, weights: Floats, last: DensityFrame
) -> tuple[Floats, Floats]:
    """Returns means and covariances at the times, from the Gaussian at the end of `last`."""
    centre, whitener, _ = last.at(1.0)
    dim, weights = equation.dim, weights / weights.sum()

    def generator(t: float, x: Floats) -> Floats:
        """It is Van Loan's, for the second moments of (z, 1)."""
        z = np.c_[(x - centre) @ whitener, np.ones(len(x))]
        weighted, drift = z.T * weights, drift_at(equation, t, x) @ whitener
        slopes = np.linalg.solve(weighted @ z, weighted @ np.pad(drift, [(0, 0), (0, 1)]))
        matrices = equation.diffusion.matrices_at(t, x[:BLOCK])
        noise = np.average(np.broadcast_to(matrices, (BLOCK, dim, dim)), 0, weights[:BLOCK])
        spread = np.pad(2 * whitener.T @ noise @ whitener, (0, 1))
        return np.block([[-slopes.T, spread], [0 * spread, slopes]])

    moments = [np.eye(dim + 1)]
    for dt, ends in zip(
        np.diff(times), pairwise(map(generator, times, paths, strict=True)), strict=True
    ):
        step, added = _propagators(dt * np.nan_to_num(np.mean(ends, 0)))
        moments.append(step.T @ moments[-1] @ step + added)
    squares, means = np.array(moments)[:, :-1, :-1], np.array(moments)[:, -1:, :-1]
    unwhitener = inverse(whitener)
    return centre + means[:, 0] @ unwhitener, unwhitener.T @ (
        squares - means.mT @ means
    ) @ unwhitener


def _propagators(generator: Floats) -> tuple[Floats, Floats]:
    """Doubles a short step, since the exponential of a stiff generator loses all its digits."""
    doublings = int(np.log2(1 + np.abs(generator).sum(0).max()))
    added, step = np.split(np.hsplit(linalg.expm(generator / 2**doublings), 2)[1], 2)
    added = step.T @ added
    for _ in range(doublings):
        step, added = step @ step, added + step.T @ added @ step
    return step, added
