"""A frame that follows the affine part of the equation's own flow.

The law's shape is frozen in z, and the frame moves so that the velocity it lacks has no constant
and no linear part. For a linear equation nothing is then lacking, and there is nothing to train.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core.arrays import Array, Floats, stack, take, to_host, transposed
from driftwell.equations.base import Equation, Law
from driftwell.matching import chebyshev
from driftwell.matching.frame import FRAME_TERMS, Cloud, Frame
from driftwell.matching.paths.residual import DIFFUSION_FLOOR, Crowd, residual_at
from driftwell.matching.paths.runge_kutta import radau_nodes
from driftwell.matching.paths.window import Window

NODES = radau_nodes(FRAME_TERMS - 1)
# Between the nodes, and near the start, where a transient that the frame misses would show.
CHECKS = np.array([0.003, 0.08, 0.45, 0.8, 0.97])
MOST_ITERATIONS = 30
# Of the usual goal. It leaves about float64's rounding.
FURTHER = 1e-16
# Few points show how an affine velocity answers a nudge, which is this share of a width.
FEW_PEERS, NUDGE = 64, 0.01

_TO_SERIES = np.linalg.inv(chebyshev.basis(np.r_[0.0, NODES], FRAME_TERMS))
_RATES, _MODES = np.linalg.eig((chebyshev.slopes(NODES, FRAME_TERMS) @ _TO_SERIES)[:, 1:])


class Split(NamedTuple):
    """The missing rate as offset + linear @ z + rest. Leading axes: phases, then branches.

    `steepness` is the fastest relative motion that the rest gives any point, as in the tails of a
    cubic drift.
    """

    offset: Floats
    linear: Floats
    stiffness: Floats
    steepness: float
    affine_energy: float
    rest_energy: float


def split_residual(
    equation: Equation,
    window: Window,
    peers: Cloud,
    weights: Floats,
    phases: Sequence[float] | Floats,
) -> Split:
    """`peers` are in z, with mean zero and unit covariance in each branch."""
    z, rows = peers.position, []
    branches = [(window.branch(b), take(peers, b)) for b in range(len(weights))]
    for s in map(np.float64, phases):
        crowd = Crowd.of(window.pose(s).place(z), weights) if equation.interacts else Crowd()
        rows.append([residual_at(equation, branch, s, cloud, crowd) for branch, cloud in branches])
    residual = stack([stack(row) for row in to_host(rows)])
    rate, m = residual.missing_rate, z.shape[1]
    offset, linear = rate.mean(2), transposed(rate) @ z / m
    if not np.isfinite(linear).all() or not np.isfinite(residual.stiffness).all():
        return Split(offset, linear, residual.stiffness, np.inf, np.inf, np.inf)
    floor = 1e-12 if equation.has_bound else DIFFUSION_FLOOR
    metric = np.linalg.inv(residual.stiffness + floor * np.eye(equation.dim)) / 4
    rest = rate - offset[:, :, None] - z @ transposed(linear)
    moments = (
        offset[..., None] * offset[..., None, :] + linear @ transposed(linear),
        transposed(rest) @ rest / m,
    )
    affine, other = (float((metric * moment).sum((2, 3)).mean(0) @ weights) for moment in moments)
    steepness = float((np.abs(rest).max(3) / (1 + np.abs(z).max(2))).max())
    return Split(offset, linear, residual.stiffness, steepness, affine, other)


def follow(
    equation: Equation, resting: Window, peers: Cloud, weights: Floats, goal: float
) -> Window | None:
    """Collocation, from a frame at rest, until the affine energy at the nodes is under `goal`.

    Returns None if the window is too long for that. A mean field can amplify what is left, and
    would do so alike in every solve, so with an interaction it goes on while it gains.
    """
    origin, window, least, reached = resting.pose(0.0), resting, np.inf, None
    # The unknowns are the frame at the nodes, in the z of the window's start.
    offsets = np.zeros((len(NODES), *origin.mean.shape))
    maps = np.tile(np.eye(equation.dim), (*offsets.shape[:2], 1, 1))
    for iteration in range(MOST_ITERATIONS):
        split = split_residual(equation, window, peers, weights, NODES)
        if reached and not split.affine_energy < least:
            break
        excess = split.affine_energy - split.rest_energy / 100
        reached = window if excess <= goal else None
        if excess <= (goal * FURTHER if equation.interacts else goal):
            break
        if not split.affine_energy < (np.inf if iteration < 5 else 4 * least):
            break
        least = min(least, split.affine_energy)
        shift, turn = _correction(maps, split)
        offsets, maps = offsets + shift, maps + turn @ maps
        if not (np.linalg.det(maps) > 0).all() or not np.abs(maps).max() < 1e3:
            break
        means = origin.mean + (origin.scale @ offsets[..., None])[..., 0]
        window = resting._replace(
            frame=Frame(_series(origin.mean, means), _series(origin.scale, origin.scale @ maps))
        )
    return reached


def _correction(maps: Floats, split: Split) -> tuple[Floats, Floats]:
    """A simplified Newton step.

    In whitened coordinates all stiffness comes from the diffusion K, which pulls the mean back at
    the rate K, and the symmetric part of the scale at 2K. Both are diagonal in K's eigenbasis.
    """
    rates, axes = np.linalg.eigh(split.stiffness[len(NODES) // 2])
    into = transposed(axes)
    to_modes = np.linalg.inv(_MODES)
    offset = np.tensordot(to_modes, into @ split.offset[..., None], 1)
    linear = np.tensordot(to_modes, into @ split.linear @ axes, 1)
    pace, row, column = _RATES[:, None, None, None], rates[:, :, None], rates[:, None, :]
    symmetric = (linear + transposed(linear)) / 2 / (pace + row + column)
    spin = ((linear - transposed(linear)) / 2 - (row - column) * symmetric) / pace
    shift = maps @ axes @ np.tensordot(_MODES, offset / (pace + row), 1).real
    turn = axes @ np.tensordot(_MODES, symmetric + spin, 1).real @ into
    return shift[..., 0], maps @ turn @ np.linalg.inv(maps)


def _series(first: Floats, at_nodes: Floats) -> Floats:
    series = np.tensordot(_TO_SERIES[:, 1:], at_nodes - first, 1)
    series[0] += first
    return np.moveaxis(series, 0, 1)


def e_folds(equation: Equation, window: Window, peers: Cloud, weights: Floats) -> float:
    """By how many a small shift or stretch of the whole law grows in a window. `peers` are in z.

    A mean field can make those unstable, and collocation over many e-folds would damp them.
    """
    pose = window.pose(0.5)
    x, log_density, score = pose.leave(take(peers, (slice(None), slice(FEW_PEERS))))
    law = Law(np.concatenate(log_density), np.concatenate(score), *Crowd.of(x, weights))
    nudges = NUDGE * np.eye(2 * equation.dim + 1)[:, 1:]
    responses = np.asarray(_responses(equation, pose.time, law, nudges))
    rates = np.linalg.eigvals(np.nan_to_num(responses[1:] - responses[0]) / NUDGE)
    return float(rates.real.max() * (window.clock.end - window.clock.start))


@jax.jit
def _responses(equation: Equation, t: Array, law: Law, nudges: Array) -> Array:
    """How fast the law shifts and stretches, in widths, after each row of shifts and stretches."""
    offsets = law.samples - law.weights @ law.samples
    widths = jnp.sqrt(law.weights @ offsets**2)

    def at(nudge: Array) -> Array:
        shift, stretch = nudge.reshape(2, -1)
        x = law.samples + shift * widths + stretch * offsets
        log_density = law.log_density - jnp.log1p(stretch).sum()
        v = equation.velocity(t, x, Law(log_density, law.score / (1 + stretch), x, law.weights))
        return jnp.concatenate([law.weights @ v / widths, law.weights @ (v * offsets) / widths**2])

    return jax.lax.map(at, nudges)
