"""Carries any number of points through a window, with each point's error controlled."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core import devices
from driftwell.core.arrays import Array, Floats, stack, take
from driftwell.core.compiled import Compiled
from driftwell.core.errors import warn_of_shortfall
from driftwell.matching.frame import PathPoints
from driftwell.matching.networks.field import InvertibleField
from driftwell.matching.paths import runge_kutta
from driftwell.matching.paths.window import Window

# Compiled code sees blocks of one size, which bounds both memory and recompilation.
BLOCK = 512
# An accelerator needs larger ones to be busy.
LARGE_BLOCK = 16 * BLOCK


class Accuracy(NamedTuple):
    """How well points cross one window. The tolerance is in standard deviations and in nats."""

    tolerance: float
    most_steps: int
    #: One step over a whole window is too long for its own error estimate to be trusted.
    longest_step: float = 0.5
    warns: bool = False


# Queries use this. The error estimate is of fourth order and the step of fifth, so it is cautious.
FINE = Accuracy(1e-4, 1024, warns=True)
# The error figure uses this, and is charged for any path that needs more steps.
MODERATE = Accuracy(3e-4, 8)
# Training points only need to be about right.
ROUGH = Accuracy(5e-3, 4, 1.0)


def carry(
    window: Window, points: PathPoints, s_from: float, s_to: float, accuracy: Accuracy = FINE
) -> tuple[PathPoints, Floats]:
    """Moves points of one component, in z. Those that miss the tolerance go again in finer steps.

    It also returns the error of each point that misses it to the last, and zero for the others.
    A point's result does not depend on the other points.
    """
    misses = np.zeros(len(points.position))
    if window.field is None or s_from == s_to:
        return points, misses
    if isinstance(window.field, InvertibleField):
        resident = jax.device_put(window)
        ends = [np.float32(s) if s else None for s in (s_from, s_to)]
        return in_blocks(lambda block: _push(resident, block, *ends), points), misses
    result, pending = jax.tree.map(np.array, points), np.arange(len(points.position))
    steps = int(np.ceil(abs(s_to - s_from) / accuracy.longest_step - 1e-9)) or 1
    while len(pending) and steps <= accuracy.most_steps:
        moved, error = carry_in_steps(window, take(points, pending), s_from, s_to, steps)
        for whole, part in zip(jax.tree.leaves(result), jax.tree.leaves(moved), strict=True):
            whole[pending] = part
        misses[pending] = np.where(error <= accuracy.tolerance, 0, np.nan_to_num(error, nan=np.inf))
        pending, steps = np.flatnonzero(misses), 2 * steps
    if accuracy.warns and len(pending):
        warn_of_shortfall(
            f"the flow is too steep near t = {window.span.start:.4g} to follow "
            f"{len(pending):,} of the points, so their results may be wrong"
        )
    return result, misses


def carry_components(
    window: Window, points: PathPoints, s_from: float, s_to: float, accuracy: Accuracy = MODERATE
) -> tuple[PathPoints, Floats]:
    """Calls `carry` for each component of a mixture."""
    if window.field is None:
        return points, np.zeros(points.position.shape[:2])
    parts = [(window.component(k), take(points, k)) for k in range(len(points.position))]
    return stack([carry(*part, s_from, s_to, accuracy) for part in parts])


def carry_in_steps(
    window: Window, points: PathPoints, s_from: float, s_to: float, steps: int
) -> tuple[PathPoints, Array]:
    """Takes so many Runge-Kutta steps, and returns the points with their estimated errors."""
    resident = jax.device_put(window)
    ends = np.float64(s_from), np.float64(s_to)
    return in_blocks(lambda block: _fixed_steps(resident, block, *ends, steps), points)


def in_blocks[Tree](function: Callable[..., Tree], points: PathPoints | Array) -> Tree:
    """Applies a compiled row-wise function to any number of points."""
    small = len(jax.tree.leaves(points)[0]) < LARGE_BLOCK or jax.default_backend() == "cpu"
    return devices.in_blocks(function, points, BLOCK if small else LARGE_BLOCK)


_push = Compiled(Window.push)


@Compiled
def _fixed_steps(
    window: Window, points: PathPoints, s_from: Array, s_to: Array, steps: Array
) -> tuple[PathPoints, Array]:
    length = (s_to - s_from) / steps

    def advance(index: Array, state: tuple[PathPoints, Array]) -> tuple[PathPoints, Array]:
        step = state[0], s_from + index * length, length, runge_kutta.CASH_KARP
        moved, slip = runge_kutta.step(window.path_rates, *step)
        # Far out, and for a steep score, only relative accuracy can be had.
        errors = jax.tree.map(lambda e, v: _size(e) / (1 + _size(v) / 10), slip, moved)
        return moved, state[1] + jnp.max(jnp.stack(jax.tree.leaves(errors)), axis=0)

    return jax.lax.fori_loop(0, steps, advance, (points, jnp.zeros_like(points.position[:, 0])))


def _size(values: Array) -> Array:
    return jnp.abs(values).reshape(len(values), -1).max(1)
