"""Adapts as Liu et al. (2024) do: optimal transport guesses labels, and each class then flows."""

from typing import NamedTuple

import numpy as np

from driftwell.core import checks
from driftwell.core.arrays import Floats
from driftwell.estimators.adapt.couplings import coupling, telling_units
from driftwell.estimators.adapt.features import fit_ridge, principal_axes
from driftwell.particles.divergences import REVERSE_KL
from driftwell.particles.kernel_step import kernel_step
from driftwell.particles.kernels import median_distance, squared_distances
from driftwell.particles.local_linear import FitSettings
from driftwell.particles.moves import ColumnMove, Move

# Both the coupling and the field cost the square of the rows.
MOST_ROWS, MOST_ANCHORS = 2_048, 32
ROUNDS, SWEEPS = 8, 30
# Against a median squared distance of one: the weights of the entropy and of the classifier's loss.
BLUR, LOSS = 0.06, 0.1
# With this damping a whole step would close the gap between two distant classes at once.
SETTINGS, STEP = FitSettings(REVERSE_KL, ridge=1.0, damping=1.0, steps=2, reach=2.0), 0.2


class ClassFlows(NamedTuple):
    """For each class its `moves`, a shift and then one a round, and the target's guessed labels."""

    moves: list[tuple[Move, ...]]
    guesses: np.ndarray


def fit_class_flows(source: Floats, labels: np.ndarray, target: Floats) -> ClassFlows:
    """Follows the local-linear field of a kernel that is zero between classes.

    Rows are in random order, and the first rows of the source hold every class.
    """
    centring = ColumnMove(1.0, target.mean(0) - source.mean(0))
    x, labels, target = centring(source[:MOST_ROWS]), labels[:MOST_ROWS], target[:MOST_ROWS]
    basis, back = _coordinates(x, labels, target)
    members, centre = np.eye(labels.max() + 1)[labels], target.mean(0)
    z = (target - centre) @ basis
    moves: list[list[Move]] = [[centring] for _ in members.T]
    predicted = fit_ridge((x - centre) @ basis, members)(z) + members.mean(0)
    for _ in range(ROUNDS):
        # The squared bandwidth is half the median squared distance.
        costs = squared_distances((x - centre) @ basis, z) / 2
        costs += LOSS * squared_distances(members, predicted)
        plan = coupling(costs / BLUR, np.full(len(x), 1 / len(x)), SWEEPS)
        carried = len(z) * plan.T @ members
        predicted, guesses = fit_ridge(z, carried)(z) + carried.mean(0), carried.argmax(1)
        for label in np.unique(guesses):
            own = x[labels == label]
            step = kernel_step(own[:MOST_ANCHORS], own, target[guesses == label], basis, SETTINGS)
            moves[label].append(move := step.as_move(STEP * back))
            x[labels == label] = move(own)
    return ClassFlows([tuple(own) for own in moves], guesses)


def _coordinates(source: Floats, labels: np.ndarray, target: Floats) -> tuple[Floats, Floats]:
    """Returns the maps to the target's principal axes, in bandwidths, and back."""
    units = telling_units(source, labels, target)
    axes = principal_axes(z := (target - target.mean(0)) / units)
    along = z @ axes
    axes = axes @ np.linalg.eigh(along.T @ along)[1][:, -checks.MAX_DIMENSION :]
    width = median_distance(np.r_[source, target] / units @ axes) / np.sqrt(2)
    return axes / units[:, None] / width, width * axes.T * units
