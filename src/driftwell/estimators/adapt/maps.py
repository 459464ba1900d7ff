"""Finds the simplest map that undoes a change of measurement."""

from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Floats, Rng
from driftwell.estimators.adapt.calibration import (
    CHANCE_MISFIT,
    Calibration,
    column_move,
    fit_calibration,
)
from driftwell.estimators.adapt.diagnosis import WIDE
from driftwell.estimators.adapt.discriminant import fit_discriminant
from driftwell.estimators.adapt.pseudo_labels import neighbour_graph, self_trained
from driftwell.estimators.adapt.published import fit_class_flows
from driftwell.estimators.adapt.registration import fit_registration
from driftwell.estimators.adapt.row_map import RowMap
from driftwell.estimators.adapt.weights import Rows, class_means, class_weights, resampled
from driftwell.particles.global_moves import differ, quantile_move
from driftwell.particles.kernels import spreads
from driftwell.particles.moves import ColumnMove, Move
from driftwell.particles.transport import fitted_transport
from driftwell.particles.two_sample import correlations_differ

# Offsets and gains are kept up to this misfit, since a freer map would add more noise than that.
TOLERATED_MISFIT = 2.5
# With fewer rows a column, a flow would fit noise.
ROWS_A_COLUMN = 30
# Nearest rows say too little to register a wide table with fewer rows a column than this, or one
# whose classes vary in more directions.
FEWEST_A_COLUMN, MOST_DIRECTIONS = 3, 32
MOST_JUDGED = 2_048
# Classes stand clear if self-training finds this share of their rows. It may trail neighbours by so
# much.
CLEAR, SLACK = 0.85, 0.01


class FittedMap(NamedTuple):
    """A map, and the classes' `shares` of the target that it goes by.

    `is_exact` says that no test told the source from the target after a linear map.
    """

    row_map: RowMap
    shares: Floats
    is_exact: bool = False


def simplest_map(source: Rows, target: Rows, calibration: Calibration, rng: Rng) -> FittedMap:
    """Tries a map of each column by itself, and then one of whole rows."""
    x, labels, z = source.drawn, source.drawn_labels, target.drawn
    shares, units = calibration.shares.estimate, spreads(z)
    weights = class_weights(source.labels, shares, source.weights)
    move = column_move(source.x, weights, target.x, target.weights)
    like = x[resampled(class_weights(labels, shares), rng)]
    if calibration.misfit < TOLERATED_MISFIT and not correlations_differ(
        move(like) / units, z / units, rng
    ):
        is_shift = bool(np.all(move.stretch == 1))
        return FittedMap(RowMap("shift" if is_shift else "scale", [(move,)]), shares)
    own = np.bincount(labels) / len(x)
    if x.shape[1] >= WIDE:
        is_sparse = min(len(x), len(z)) < FEWEST_A_COLUMN * len(units)
        is_diffuse = is_sparse or _directions(x, labels) > MOST_DIRECTIONS
        if is_diffuse and _are_round(x, labels, least_accuracy=0):
            return _class_shifts(x, labels, z, move, (shares + own) / 2)
    else:
        curves = quantile_move(np.eye(x.shape[1]), like, z)
        # Curves can make wrong shares look right in each column, so the moments must agree too.
        if (
            not differ(curves(like), z, rng)
            and fit_calibration(curves(x), labels, z, rng).misfit < CHANCE_MISFIT
        ):
            return FittedMap(RowMap("scale", [(curves,)]), shares)
    linear, shares = fit_registration(x, labels, z, [shares, own])
    like = linear(x[resampled(class_weights(labels, shares), rng)])
    is_exact = not differ(like, z, rng)
    is_dense = min(len(like), len(z)) >= ROWS_A_COLUMN * len(units)
    if is_dense and _are_round(x, labels, CLEAR):
        return _class_shifts(x, labels, z, linear, shares)._replace(is_exact=is_exact)
    if is_dense and not is_exact:
        return FittedMap(RowMap("flow", [(linear, *fitted_transport(like, z, rng).moves)]), shares)
    return FittedMap(RowMap("linear", [(linear,)]), shares, is_exact)


def published_map(source: Rows, target: Rows) -> FittedMap:
    flows = fit_class_flows(source.drawn, source.drawn_labels, target.drawn)
    return _by_class(flows.moves, source.drawn, source.drawn_labels, flows.guesses)


def _directions(x: Floats, labels: np.ndarray) -> float:
    """Counts the directions in which the classes vary, by the participation ratio."""
    offsets = ((x - class_means(x, labels)[labels]) / spreads(x))[:MOST_JUDGED]
    gram = offsets.T @ offsets if len(offsets) > x.shape[1] else offsets @ offsets.T
    return float(gram.trace() ** 2 / ((gram**2).sum() + 1e-300))


def _are_round(x: Floats, labels: np.ndarray, least_accuracy: float) -> bool:
    """Whether self-training finds the source's own labels that often, and as well as neighbours."""
    if not labels.any():
        return False
    x, labels = x[:MOST_JUDGED], labels[:MOST_JUDGED]
    members = np.eye(labels.max() + 1)[labels]
    near = (neighbour_graph(x / spreads(x)) @ members).argmax(1)
    trained = self_trained(x, labels, x, members.mean(0))
    return bool((trained == labels).mean() >= max(least_accuracy, (near == labels).mean() - SLACK))


def _class_shifts(
    x: Floats, labels: np.ndarray, z: Floats, move: Move, shares: Floats
) -> FittedMap:
    """Labels the target by self-training, and after the `move` shifts each class onto its part."""
    means, guesses = class_means(move(x), labels), self_trained(move(x), labels, z, shares)
    arrivals = np.eye(len(means))[guesses]
    # The class's own mean counts as one more row, for a class that the target lacks.
    ends = (arrivals.T @ z + means) / (arrivals.sum(0)[:, None] + 1)
    return _by_class([(move, ColumnMove(1.0, gap)) for gap in ends - means], x, labels, guesses)


def _by_class(
    moves: list[tuple[Move, ...]], x: Floats, labels: np.ndarray, guesses: np.ndarray
) -> FittedMap:
    shares = np.bincount(guesses, minlength=len(moves)) / len(guesses)
    return FittedMap(RowMap("flow", moves, fit_discriminant(x, labels, spreads(x))), shares)
