"""Moves a window's frame so that the law in z stays as near as it can to the law at the start.

A frame that follows the mean and covariance alone would swing a limit cycle's ridge, or a pair of
wells, about in z. The network would then have to move all its sharp features at once.
"""

from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize

from driftwell.core.arrays import Floats
from driftwell.distributions.domains import Domain
from driftwell.distributions.hamiltonian import Target

# It uses a quarter of the paths, and at least this many.
LEAST_POINTS = 2_048
# By a window's end, this weight draws the law towards mean zero and unit covariance in z.
WHITENING = 0.2
# This weight keeps steady the motions that hardly change the law, such as a ring's rotation.
RIDGE = 0.05
MOST_ITERATIONS, GRADIENT_TOLERANCE = 10, 0.01
# A step goes at most this many standard deviations from its first guess, in any direction.
LARGEST_STEP = 1.0
# A frame stays at rest unless motion would gain this many times what the points' noise does.
SIGNIFICANT = 3.0
_GAUSS_RULE = np.polynomial.legendre.leggauss(12)


class _Likelihood(NamedTuple):
    """The likelihood of affine maps, which are square matrices that act on points (z, 1).

    Attributes:
        shape: the log density at the window's start, in z.
        at_start: the gradient at the start's own points. It is zero but for noise and the
            network's error, and is taken off all later gradients.
        preconditioner: a root of the inverse of the curvature.
    """

    shape: Target
    weights: Floats
    at_start: Floats
    preconditioner: Floats

    def of_map(self, z: Floats, matrix: Floats) -> float:
        return self.weights @ self.shape(z @ matrix[:, :-1])[0] + np.linalg.slogdet(matrix)[1]

    def best_map(self, z: Floats, whitening: float) -> Floats:
        """Searches among exponentials, in which a rotation is a straight line."""
        weighted = z.T * self.weights
        moments, volume = weighted @ z, (1 + whitening) * np.eye(*self.at_start.shape)

        def generator(parameters: Floats) -> Floats:
            return _padded((self.preconditioner @ parameters).reshape(volume.shape), 0)

        def cost(parameters: Floats) -> tuple[float, Floats]:
            square = generator(parameters)
            change, matrix = square[:, :-1], linalg.expm(square)[:, :-1]
            log_density, score = self.shape(z @ matrix)
            to_white, to_guess = whitening * moments @ matrix, RIDGE * moments @ change
            value = (matrix * to_white + change * (to_guess + 2 * (self.at_start - volume))).sum()
            outer = np.nan_to_num(_padded(to_white - weighted @ score, 0))
            gradient = linalg.expm_frechet(square.T, outer, compute_expm=False)[:, :-1]
            gradient += to_guess + self.at_start - volume
            return value / 2 - self.weights @ log_density, gradient.ravel() @ self.preconditioner

        options = {"gtol": GRADIENT_TOLERANCE, "maxiter": MOST_ITERATIONS}
        limits = optimize.Bounds(-LARGEST_STEP, LARGEST_STEP)
        found = optimize.minimize(
            cost, 0 * volume.ravel(), jac=True, bounds=limits, options=options
        )
        return linalg.expm(generator(found.x))


def can_register(domain: Domain) -> bool:
    """An affine map would move walls and circles, and in many dimensions it would fit noise."""
    return domain.is_whole_space and 4 * domain.dim * (domain.dim + 1) <= LEAST_POINTS


def registered(
    first: Floats,
    guides: Floats,
    local_times: Floats,
    y: Floats,
    weights: Floats,
    shape: Target,
    least_gain: float,
) -> Floats | None:
    """Returns a matrix for each time that takes (y, 1) to (z, 1), beginning with `first`.

    The paths y have shape (times, n, m). The matrices in `guides` follow their mean and covariance.
    Each step's first guess is theirs, or else the step before. None means that the frame rests,
    since motion would gain less than `least_gain` nats.
    """
    size = len(first)
    count = max(LEAST_POINTS, len(weights) // 4)
    y, weights = _padded(y[:, :count], 1), weights[:count] / weights[:count].sum()
    z = y[0] @ first
    gradients = _gradients(shape, z)
    at_start = np.tensordot(weights, gradients, 1)
    gradients = (gradients - at_start).reshape(len(z), -1)
    fisher = (gradients.T * weights) @ gradients
    penalty = (RIDGE + WHITENING) * np.kron((z.T * weights) @ z, np.eye(size - 1))
    preconditioner = np.linalg.inv(linalg.cholesky(fisher + penalty + 1e-9 * np.eye(len(fisher))))

    # This is Rao's score test. A slow law stays at rest, and leaves the features where they are.
    later = [np.tensordot(weights, _gradients(shape, y[k] @ first), 1) for k in (len(y) // 2, -1)]
    signal = (((later - at_start).reshape(2, -1) @ preconditioner) ** 2).sum(1).max()
    noise = 2 * (weights @ weights) * (preconditioner * (fisher @ preconditioner)).sum()
    if signal < SIGNIFICANT * noise + 2 * least_gain:
        return None

    likelihood = _Likelihood(shape, weights, at_start, preconditioner)

    maps, rate, motions = [first], 0 * first, [0 * first]
    for k, step in enumerate(np.diff(local_times)):
        z, guided = y[k + 1] @ maps[k], guides[k + 1] @ np.linalg.solve(guides[k], maps[k])
        guesses = linalg.expm(step * rate), np.linalg.solve(maps[k], guided)
        guess = max(guesses, key=partial(likelihood.of_map, z))
        move = guess @ likelihood.best_map(z @ guess, WHITENING * local_times[k + 1])
        maps.append(maps[k] @ move)
        rate = _logarithm(move) / step
        motions.append(motions[k] + step * rate)
    return _smoothed(np.array(maps), np.array(motions), guides, local_times, fisher / noise)


def _smoothed(
    maps: Floats, motions: Floats, guides: Floats, local_times: Floats, metric: Floats
) -> Floats:
    """Picks smoother maps by Mallows' rule, since each time has noise of its own.

    `motions` are the summed logarithms of the steps, and noise has unit size in the `metric`.
    """
    candidates = [(len(maps) - 1, maps), (1, guides @ np.linalg.solve(guides[0], maps[0]))]
    for degree in (1, 2, 3):
        powers = local_times[:, None] ** np.arange(1, degree + 1)
        steps = np.diff(np.tensordot(powers @ np.linalg.pinv(powers), motions, 1), axis=0)
        candidates.append(
            (degree, np.array([*accumulate(linalg.expm(steps), np.dot, initial=maps[0])]))
        )

    def risk(terms: int, smooth: Floats) -> float:
        misses = (np.linalg.solve(maps, smooth) - np.eye(len(maps[0])))[:, :, :-1]
        misses = misses.reshape(len(maps), -1)
        return (misses @ metric * misses).sum() + SIGNIFICANT * terms

    return min(candidates, key=lambda candidate: risk(*candidate))[1]


def _logarithm(matrix: Floats) -> Floats:
    """Integrates along the line from the identity. What comes of it is tested, so this will do."""
    change, (nodes, weights) = matrix - np.eye(len(matrix)), _GAUSS_RULE
    line = np.eye(len(matrix)) + (1 + nodes[:, None, None]) / 2 * change
    return np.tensordot(weights / 2, np.linalg.solve(line, change), 1)


def _gradients(shape: Target, z: Floats) -> Floats:
    """Returns how each point's log likelihood changes with a map near the identity."""
    return z[:, :, None] * shape(z[:, :-1])[1][:, None] + np.eye(z.shape[1], z.shape[1] - 1)


def _padded(rows: Floats, value: float) -> Floats:
    return np.concatenate([rows, np.full((*rows.shape[:-1], 1), value)], -1)
