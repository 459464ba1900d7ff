"""Finds one linear map of the source onto the target, as point clouds are registered.

It pairs the rows by optimal transport, regresses each row's partners on it, and repeats. Optimal
transport alone moves rows as little as it can, and so undoes neither a turn nor a shear.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.estimators.adapt.couplings import coupling, telling_units
from driftwell.estimators.adapt.features import principal_axes
from driftwell.estimators.adapt.pseudo_labels import neighbour_graph, smoothed
from driftwell.estimators.adapt.weights import class_weights
from driftwell.particles.global_moves import gaussian_map
from driftwell.particles.kernels import squared_distances
from driftwell.particles.moves import AffineMove

# A round costs the square of the rows, so starts are tried on fewer.
MOST_ROWS, TRIAL_ROWS = 1_024, 600
# The constants below were chosen on distorted digits, moons and tables. None is sharply tuned.
TRIAL_ROUNDS, LAST_ROUNDS, SETTLED, SWEEPS = 15, 8, 1e-4, 8
# The entropy's weight, as a share of the mean squared distance to the nearest row.
BLUR = 0.05
# Rows may give up some mass, and the shares follow that part of the way. If they followed all of
# it, one class could be stretched over the whole target.
FIRMNESS, FOLLOWED = 0.9, 0.5
# A direction with less than this share of the mean variance is too thin to be stretched.
THIN = 0.05
# The pairs lag behind the map, so each round goes further than they say.
MOMENTUM = 0.7
# The leading plane is tried at these degrees. Past a right angle, the turn back is the likelier.
TURNS = (20, -20, 40, -40, 60, -60, 80, -80)
# A turn is tried if it brings the sets this much closer, and kept if it ends that much closer.
CLOSER, CLEARLY_CLOSER = 0.75, 0.5


class Registration(NamedTuple):
    """The `move` of source rows, and the classes' `shares` of the target."""

    move: AffineMove
    shares: Floats


class _Fit(NamedTuple):
    """The shares and the matrix of a registration, as they were at first and as they are."""

    first_shares: Floats
    shares: Floats
    first_matrix: Floats
    matrix: Floats


def fit_registration(
    source: Floats, labels: np.ndarray, target: Floats, guesses: Sequence[Floats]
) -> Registration:
    """Registers rows in random order, from `guesses` at the shares, and keeps the best.

    The first rows of the source must hold every class.
    """
    units, centre = telling_units(source, labels, target), target.mean(0)
    x, z = (source - source.mean(0)) / units, (target - centre) / units
    size, axes = np.sqrt(z.var(0).sum()) or 1.0, principal_axes(np.r_[x, z])
    x, z = x @ axes / size, z @ axes / size
    best = min((_trial(x, labels, z, shares) for shares in guesses), key=lambda trial: trial[0])[1]
    _, shares, _, matrix = _refined(x, labels, z, best, MOST_ROWS, LAST_ROUNDS)
    weights = class_weights(labels, shares)
    change = _matched(x - weights @ x, weights, z, matrix) - np.eye(len(matrix))
    matrix = np.eye(len(units)) + (axes / units[:, None]) @ change @ (axes.T * units)
    return Registration(AffineMove(weights @ source, matrix, centre), shares)


def _trial(x: Floats, labels: np.ndarray, z: Floats, shares: Floats) -> tuple[float, _Fit]:
    """Registers a few rows from one guess at the shares. Returns the sets' distance and the fit.

    A symmetric table fits as well after a wrong turn. So a turned start must end clearly closer.
    """
    weights = class_weights(labels, shares)
    plain = _matched(x - weights @ x, weights, z, np.eye(x.shape[1]))
    options = [plain, *(plain @ turn for turn in _turns(z))]
    distances = np.array([_distance(x, labels, z, shares, matrix) for matrix in options])
    least_turn = int(np.argmax(distances * CLOSER <= distances.min()))
    trials = []
    for matrix in (options[index] for index in sorted({0, least_turn})):
        start = _Fit(shares, shares, matrix, matrix)
        fit = _refined(x, labels, z, start, TRIAL_ROWS, TRIAL_ROUNDS)
        trials.append((_distance(x, labels, z, fit.shares, fit.matrix), fit))
    return trials[-1 if trials[-1][0] < CLEARLY_CLOSER * trials[0][0] else 0]


def _turns(z: Floats) -> Iterator[Floats]:
    """Yields rotations of the leading plane, in whitened coordinates to keep the covariance."""
    sizes, axes = np.linalg.eigh(z.T @ z)
    if len(sizes) > 1 and sizes[-2] > 1e-6 * sizes[-1]:
        plane, lengths = axes[:, -2:], np.sqrt(sizes[-2:])
        for angle in np.radians(TURNS):
            cos, sin = np.cos(angle) - 1, np.sin(angle)
            change = (plane / lengths) @ np.array([[cos, sin], [-sin, cos]]) @ (plane * lengths).T
            yield np.eye(len(sizes)) + change


def _distance(x: Floats, labels: np.ndarray, z: Floats, shares: Floats, matrix: Floats) -> float:
    """Returns the mean squared distance to the other set's nearest row, summed over both sets."""
    weights = class_weights(labels, shares)
    squares = squared_distances((x[:TRIAL_ROWS] - weights @ x) @ matrix, z[:TRIAL_ROWS])
    return np.average(squares.min(1), weights=weights[:TRIAL_ROWS] + 1e-12) + squares.min(0).mean()


def _refined(x: Floats, labels: np.ndarray, z: Floats, fit: _Fit, rows: int, rounds: int) -> _Fit:
    """Alternates pairing and regression, on the first rows of each set."""
    (start, shares, first, matrix), rows = fit, max(rows, len(fit.shares))
    x, labels, z = x[:rows], labels[:rows], z[:rows] - z[:rows].mean(0)
    members, graph = np.eye(len(start), dtype=np.float32)[labels], neighbour_graph(z)
    partners, before = z.astype(np.float32), None
    for _ in range(rounds):
        weights = class_weights(labels, start + FOLLOWED * (shares - start))
        own = x - weights @ x
        # Regression shrinks, so the spread is restored.
        moved = own @ _matched(own, weights, z, matrix)
        costs = squared_distances(moved.astype(np.float32), partners)
        costs /= BLUR * costs.min(0).mean() + 0.01
        plan = coupling(costs, weights, SWEEPS, FIRMNESS)
        masses = plan.sum(1)
        paired = own - masses @ own
        gram = paired.T * masses @ paired
        # The first map counts as much as one row a column.
        ridge = (gram.trace() / len(x) + 1e-12) * np.eye(len(gram))
        fitted = np.linalg.solve(gram + ridge, paired.T @ (plan @ partners) + ridge @ first)
        step = fitted - (matrix if before is None else before)
        matrix = fitted + MOMENTUM * step * (before is not None)
        before, shares = fitted, smoothed(graph, plan.T @ members).sum(0)
        shares /= shares.sum()
        if weights @ ((own @ step) ** 2).sum(1) < SETTLED:
            break
    return _Fit(start, shares, first, fitted)


def _matched(x: Floats, weights: Floats, z: Floats, matrix: Floats) -> Floats:
    """Follows the matrix by the least further change that gives x the covariance of z."""
    own, wanted = matrix.T @ (x.T * weights @ x) @ matrix, z.T @ z / len(z)
    floor = (THIN * (own + wanted).trace() / 2 / len(own) + 1e-12) * np.eye(len(own))
    return matrix @ gaussian_map(own + floor, wanted + floor)
