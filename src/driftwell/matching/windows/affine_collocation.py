"""Moves a frame so that it follows the affine part of the equation's own flow.

The law's shape is frozen in z, and the frame moves so that the residual has no constant and no
linear part. For a linear equation no residual then remains, and there is nothing to train.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core.arrays import Array, Floats
from driftwell.equations.base import Equation, LawOnPoints
from driftwell.matching import chebyshev
from driftwell.matching.frame import FRAME_TERMS, MovingFrame
from driftwell.matching.paths.points import MeanField, WeightedPoints
from driftwell.matching.paths.residual import DIFFUSION_FLOOR, LawSamples, metric_of, residuals
from driftwell.matching.paths.runge_kutta import radau_nodes
from driftwell.matching.paths.window import Window

NODES = radau_nodes(FRAME_TERMS - 1)
# These lie between the nodes, and near the start, where a transient that is missed would show.
CHECKS = np.array([0.003, 0.08, 0.45, 0.8, 0.97])
MOST_ITERATIONS = 30
# A frame's polynomials follow this much exponential growth closely.
MOST_E_FOLDS = 2.0
# So few points show how an affine velocity answers a perturbation of this share of a width.
FEW_POINTS, PERTURBATION = 64, 0.01

_TO_SERIES = np.linalg.inv(chebyshev.basis(np.r_[0.0, NODES], FRAME_TERMS))
_RATES, _MODES = np.linalg.eig((chebyshev.slopes(NODES, FRAME_TERMS) @ _TO_SERIES)[:, 1:])


class AffinePart(NamedTuple):
    """The least-squares fit offset + linear @ z to the residual, and the energy that it leaves."""

    offset: Floats  # (times, components, d)
    linear: Floats
    diffusivity: Array
    #: The fastest relative motion that the remainder gives any point.
    steepness: float = np.inf
    energy: float = np.inf
    remaining_energy: float = np.inf


def affine_part(
    equation: Equation, window: Window, bulk: WeightedPoints, local_times: Floats
) -> AffinePart:
    """Fits the residual of a window with no field, whose frame whitens `bulk` at s = 0."""
    points = bulk.entering(window)
    laws = MeanField.of(equation, bulk).samples(window, local_times)
    found = residuals(equation, window, local_times, points, laws)
    rate, diffusivity = np.asarray(found.rate), np.asarray(found.diffusivity)
    z, n = points.position, points.position.shape[1]
    offset, linear = rate.mean(2), rate.mT @ np.asarray(z) / n
    if not np.isfinite(linear).all() or not np.isfinite(diffusivity).all():
        return AffinePart(offset, linear, diffusivity)
    metric = metric_of(diffusivity, 1e-12 if equation.has_bound else DIFFUSION_FLOOR)
    rest = rate - offset[:, :, None] - z @ linear.mT
    moments = (offset[..., None] * offset[..., None, :] + linear @ linear.mT, rest.mT @ rest / n)
    energies = (float((metric * m).sum((2, 3)).mean(0) @ bulk.component_weights) for m in moments)
    steepness = float((np.abs(rest).max(3) / (1 + np.abs(z).max(2))).max())
    return AffinePart(offset, linear, diffusivity, steepness, *energies)


def follow_affine_part(
    equation: Equation, resting: Window, bulk: WeightedPoints, negligible: float
) -> tuple[Window, bool] | None:
    """Returns the window with a moving frame, and whether the energy that remains is negligible.

    It returns None if the window is too long for a frame to follow the law.
    """
    # A mean field can amplify what is left, alike in every solve, so it is solved to rounding.
    amplifies, goal = equation.interacts, negligible / 1e4
    moving = _collocated(equation, resting, bulk, goal, goal * 1e-16 if amplifies else goal)
    if moving is None:
        return None
    part = affine_part(equation, moving, bulk, CHECKS)
    if not part.energy <= negligible / 100 + part.remaining_energy < np.inf:
        return None
    is_exact = part.remaining_energy <= negligible
    # Collocation over many e-folds would damp an unstable mode.
    if is_exact and amplifies and _e_folds(equation, moving, bulk) > MOST_E_FOLDS:
        return None
    return moving, is_exact


def _collocated(
    equation: Equation, resting: Window, bulk: WeightedPoints, goal: float, ideal: float
) -> Window | None:
    """Iterates until the affine energy at the nodes is under `ideal`, or stalls under `goal`."""
    origin, window, least, reached = resting.map_at(0.0), resting, np.inf, None
    # The unknowns are the frame at the nodes, in the z of the window's start.
    offsets = np.zeros((len(NODES), *origin.mean.shape))
    maps = np.tile(np.eye(equation.dim), (*offsets.shape[:2], 1, 1))
    for iteration in range(MOST_ITERATIONS):
        part = affine_part(equation, window, bulk, NODES)
        if reached and not part.energy < least:
            break
        excess = part.energy - part.remaining_energy / 100
        reached = window if excess <= goal else None
        if excess <= ideal or not part.energy < (np.inf if iteration < 5 else 4 * least):
            break
        least = min(least, part.energy)
        shift, turn = _newton_step(maps, part)
        offsets, maps = offsets + shift, maps + turn @ maps
        if not (np.linalg.det(maps) > 0).all() or not np.abs(maps).max() < 1e3:
            break
        means = origin.mean + (origin.scale @ offsets[..., None])[..., 0]
        frame = MovingFrame(_series(origin.mean, means), _series(origin.scale, origin.scale @ maps))
        window = resting._replace(frame=frame)
    return reached


def _newton_step(maps: Floats, part: AffinePart) -> tuple[Floats, Floats]:
    """Takes a simplified Newton step, whose Jacobian holds only the diffusion K.

    In whitened coordinates all stiffness comes from K, which pulls the mean back at the rate K,
    and the symmetric part of the scale at 2K. Both are diagonal in K's eigenbasis.
    """
    rates, axes = np.linalg.eigh(part.diffusivity[len(NODES) // 2])
    into = axes.mT
    to_modes = np.linalg.inv(_MODES)
    offset = np.tensordot(to_modes, into @ part.offset[..., None], 1)
    linear = np.tensordot(to_modes, into @ part.linear @ axes, 1)
    in_time, row, column = _RATES[:, None, None, None], rates[:, :, None], rates[:, None, :]
    symmetric = (linear + linear.mT) / 2 / (in_time + row + column)
    spin = ((linear - linear.mT) / 2 - (row - column) * symmetric) / in_time
    shift = maps @ axes @ np.tensordot(_MODES, offset / (in_time + row), 1).real
    turn = axes @ np.tensordot(_MODES, symmetric + spin, 1).real @ into
    return shift[..., 0], maps @ turn @ np.linalg.inv(maps)


def _series(first: Array, at_nodes: Array) -> Floats:
    series = np.tensordot(_TO_SERIES[:, 1:], at_nodes - first, 1)
    series[0] += first
    return np.moveaxis(series, 0, 1)


def _e_folds(equation: Equation, window: Window, bulk: WeightedPoints) -> float:
    """Returns by how many e-folds a small shift or stretch of the whole law grows in a window."""
    affine = window.map_at(0.5)
    x, log_density, score = affine.to_x(bulk.chosen(slice(FEW_POINTS)).entering(window))
    samples = LawSamples.of(x, bulk.component_weights)
    law = LawOnPoints(np.concatenate(log_density), np.concatenate(score), *samples)
    changes = PERTURBATION * np.eye(2 * equation.dim + 1)[:, 1:]
    responses = np.asarray(_responses(equation, affine.time, law, changes))
    rates = np.linalg.eigvals(np.nan_to_num(responses[1:] - responses[0]) / PERTURBATION)
    return float(rates.real.max() * (window.span.end - window.span.start))


@jax.jit
def _responses(equation: Equation, t: Array, law: LawOnPoints, changes: Array) -> Array:
    """Returns how fast the law shifts and stretches, in widths, after each row of `changes`."""
    offsets = law.samples - law.weights @ law.samples
    widths = jnp.sqrt(law.weights @ offsets**2)

    def after(change: Array) -> Array:
        shift, stretch = change.reshape(2, -1)
        x = law.samples + shift * widths + stretch * offsets
        log_density, score = law.log_density - jnp.log1p(stretch).sum(), law.score / (1 + stretch)
        v = equation.velocity(t, x, LawOnPoints(log_density, score, x, law.weights))
        return jnp.concatenate([law.weights @ v / widths, law.weights @ (v * offsets) / widths**2])

    return jax.lax.map(after, changes)
