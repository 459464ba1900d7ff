"""Finds where an equation is not smooth along an axis, and the weight that its law then has."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core.arrays import Array, Floats
from driftwell.core.devices import in_blocks
from driftwell.equations.drift_diffusion import DriftDiffusion
from driftwell.grid.limits import Unresolved
from driftwell.grid.meshes.coefficients import fields_at
from driftwell.tracing.event_functions import signature
from driftwell.tracing.traced import Traced

BLOCK = 2_048
# An event is narrowed down by cutting its interval into so many parts, so many times.
PARTS, ZOOMS, MOST_EVENTS = 16, 17, 2_000
# A coefficient is smooth if it bends this much less over a tenth of the distance.
SMOOTHNESS = 0.04
# A spike is this many times higher than anything beside it.
SPIKE = 5.0
# Mass that reaches a wall with no noise and no drift stays. This power then holds it as an atom.
STICKING = -1 + 1e-7
# Where the drift is finite, a higher power than this is smooth enough for a polynomial.
HIGHEST_POWER = 6.0


class Features(NamedTuple):
    """The places at which elements must end, and the jump in the log density at each."""

    pins: Floats
    jumps: Floats


def wall_power(
    equation: DriftDiffusion,
    t: float,
    k: int,
    wall: float,
    step: float,
    x: Floats,
    partners: tuple[Floats, Floats] | None,
) -> float:
    """With no flux, the log density's slope is the drift over D. This is its pole's residue."""
    places = wall + step * np.array([1e-7, 2e-7])
    drift, diffusion = fields_at(equation, t, _moved(x, k, places), partners)
    noise = np.broadcast_to(diffusion[:, k, k], len(drift)).reshape(2, -1)
    if not noise.min() > 0:
        return 0.0
    near, far = drift[:, k].reshape(2, -1) / noise * (places - wall)[:, None]
    power = np.median(2 * near - far)
    # Noise that dies out like the square of the distance never takes a path to the wall.
    if (noise[1] > 3.9 * noise[0]).all() and (power < -1 + 1e-6 or np.ptp(near) > 1e-3):
        return 0.0
    # A wall that absorbs leaves a smooth density, unless the drift keeps all paths off it.
    is_noisy = (noise[1] <= 1.2 * noise[0]).any()
    if equation.domain.absorbs[int(step < 0), k] and power < is_noisy - 1e-6:
        return 0.0
    if power < -1 + 1e-6:
        return STICKING
    is_smooth = power > HIGHEST_POWER and not is_noisy
    return 0.0 if is_smooth or abs(power) < 1e-6 else float(min(power, 10 * HIGHEST_POWER))


def features_along(
    equation: DriftDiffusion, t: float, k: int, edges: Floats, x: Floats
) -> Features:
    """Searches the lines through the points x. Only what all of them share can end an element."""
    lines, below, above = _events(equation, t, k, edges, x)
    points = [
        np.where(np.arange(x.shape[1]) == k, side[:, None], x[lines]) for side in (below, above)
    ]
    if not len(lines):
        return Features(np.empty(0), np.empty(0))
    jumps = np.subtract(*(_barrier(equation, t, k, each) for each in points))
    jumps = np.where(np.abs(jumps) > 1e-7, jumps, 0)
    widths = np.diff(edges)[np.searchsorted(edges[1:-1], above)]
    is_sharp, is_spike = _shapes(equation, t, k, points[1], widths / 20)
    pins, steps = list[float](), list[float]()
    for event in np.flatnonzero(is_sharp | (jumps != 0)):
        alike = np.abs(above - above[event]) <= 1e-10 * widths[event]
        totals = np.bincount(lines[alike], jumps[alike], len(x))
        is_shared = len(set(lines[alike])) == len(x) and np.ptp(totals) < 1e-7
        if jumps[event] and not (is_shared and np.isfinite(totals[0])):
            raise Unresolved("its diffusion or potential steps unevenly, or not along a coordinate")
        if is_spike[event] and not is_shared:
            raise Unresolved("it has a narrow obstacle that follows no coordinate")
        if is_shared and event == np.flatnonzero(alike)[0]:
            pins.append(above[event])
            steps.append(totals[0])
    return Features(np.array(pins), np.array(steps))


def _events(
    equation: DriftDiffusion, t: float, k: int, edges: Floats, x: Floats
) -> tuple[Array, Floats, Floats]:
    """Returns each event's line, and the places just before and after it."""
    lines, intervals = (
        np.arange(len(x)).repeat(len(edges) - 1),
        np.tile(np.c_[edges[:-1], edges[1:]], (len(x), 1)),
    )
    direction = np.eye(x.shape[1])[k]
    codes = partial(
        _codes, equation, equation.potentials, np.float64(t), x[0], direction * np.ptp(edges)
    )
    for _ in range(ZOOMS):
        if len(lines) > MOST_EVENTS:
            raise Unresolved("its coefficients turn or switch too often")
        if len(lines):
            places = np.linspace(intervals[:, 0], intervals[:, 1], PARTS + 1, axis=1)
            points = np.where(direction > 0, places[:, :, None], x[lines, None])
            found = in_blocks(codes, points.reshape(-1, len(direction)), BLOCK)
            rows, parts = np.nonzero(np.diff(found.reshape(places.shape)))
            # Rounding can make one event flicker, so one part of a very short interval will do.
            is_short = np.ptp(intervals, axis=1) < 1e-9 * np.abs(intervals).max(1)
            is_first, is_last = np.diff(rows, prepend=-1) > 0, np.diff(rows, append=-1) != 0
            low = places[rows, parts][is_first | ~is_short[rows]]
            high = places[rows, parts + 1][is_last | ~is_short[rows]]
            lines, intervals = lines[rows[is_first | ~is_short[rows]]], np.c_[low, high]
    return lines, intervals[:, 0], intervals[:, 1]


def _barrier(equation: DriftDiffusion, t: float, k: int, x: Floats) -> Floats:
    """Returns log D + V / D, whose jump the log density makes good."""
    noise = np.broadcast_to(fields_at(equation, t, x).diffusion[:, k, k], len(x)) + 1e-300
    heights = sum(c * in_blocks(term.on_rows, x, BLOCK) for c, term in equation.potentials)
    return np.log(noise) + heights / noise


def _shapes(
    equation: DriftDiffusion, t: float, k: int, x: Floats, steps: Floats
) -> tuple[Array, Array]:
    """Tells where a coefficient is not smooth, and where it has a spike that nodes could miss."""
    offsets = np.array([0, -1, 1, -10, 10])[:, None, None] * steps[:, None] * np.eye(x.shape[1])[k]
    points = (x + offsets).reshape(-1, x.shape[1])
    drift, diffusion = fields_at(equation, t, points)
    noise = np.broadcast_to(np.einsum("nii->ni", diffusion), drift.shape)
    values = np.c_[drift, noise, equation.killing_at(t, points)].reshape(5, len(x), -1)
    near, far = (np.abs(values[i] + values[i + 1] - 2 * values[0]) for i in (1, 3))
    is_sharp = near > SMOOTHNESS * far + 1e-6 * np.abs(values).max(0)
    return is_sharp.any(1), (np.abs(values[0]) > SPIKE * np.abs(values[1:]).max(0)).any(1)


def _moved(x: Floats, k: int, places: Floats) -> Floats:
    return np.where(np.arange(x.shape[1]) == k, places[:, None, None], x).reshape(-1, x.shape[1])


@jax.jit
def _codes(
    equation: DriftDiffusion,
    potentials: tuple[tuple[float, Traced], ...],
    t: Array,
    partner: Array,
    direction: Array,
    x: Array,
) -> Array:
    def code(point: Array) -> Array:
        def terms(s: Array) -> list[Array]:
            moved = point + s * direction
            return equation.terms_inside(t, moved, partner) + [
                term(moved) for _, term in potentials
            ]

        return signature(terms, jnp.zeros(()), jnp.ones(()))

    return jax.vmap(code)(x)
