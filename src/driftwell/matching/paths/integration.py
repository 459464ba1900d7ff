"""Carries any number of points through a window, with each point's error controlled."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core import devices
from driftwell.core.arrays import Array, Floats, Tree, take
from driftwell.matching.frame import Cloud
from driftwell.matching.networks.field import InvertibleField
from driftwell.matching.paths.runge_kutta import CASH_KARP
from driftwell.matching.paths.window import Window

# Compiled code sees blocks of one size, which bounds both memory and recompilation.
BLOCK = 512
# An accelerator needs larger ones to be busy.
LARGE_CLOUD = 16 * BLOCK


class Accuracy(NamedTuple):
    """The tolerance is in standard deviations and in nats, for one window."""

    tolerance: float
    most_steps: int
    #: One step over a whole window is too long for its own error estimate to be trusted.
    longest_step: float = 0.5


# For queries. The error estimate is of fourth order and the step of fifth, so the truth is better.
FINE = Accuracy(1e-4, 1024)
# For the error figure, which is charged for any path that needs more steps.
AUDIT = Accuracy(3e-4, 8)
# Training points only need to be about right.
ROUGH = Accuracy(5e-3, 4, 1.0)


def carry(
    window: Window, cloud: Cloud, s_from: float, s_to: float, accuracy: Accuracy = FINE
) -> tuple[Cloud, Floats]:
    """Moves a cloud of one branch, in z. Points that miss the tolerance go again in finer steps.

    Also returns the error of each point that misses it to the last, and zero for the others. A
    point's result does not depend on the others in its cloud.
    """
    misses = np.zeros(len(cloud.position))
    if window.field is None or s_from == s_to:
        return cloud, misses
    if isinstance(window.field, InvertibleField):
        resident, ends = (
            jax.device_put(window),
            [np.float32(s) if s else None for s in (s_from, s_to)],
        )
        return in_blocks(lambda block: _jump(resident, block, *ends), cloud), misses
    result, pending = jax.tree.map(np.array, cloud), np.arange(len(cloud.position))
    steps = int(np.ceil(abs(s_to - s_from) / accuracy.longest_step - 1e-9)) or 1
    while len(pending) and steps <= accuracy.most_steps:
        moved, error = carry_in_steps(window, take(cloud, pending), s_from, s_to, steps)
        for whole, part in zip(jax.tree.leaves(result), jax.tree.leaves(moved), strict=True):
            whole[pending] = part
        misses[pending] = np.where(error <= accuracy.tolerance, 0, np.nan_to_num(error, nan=np.inf))
        pending, steps = np.flatnonzero(misses), 2 * steps
    return result, misses


def carry_in_steps(
    window: Window, cloud: Cloud, s_from: float, s_to: float, steps: int
) -> tuple[Cloud, Floats]:
    """The moved cloud, and each point's estimated error."""
    resident = jax.device_put(window)
    ends = np.float64(s_from), np.float64(s_to)
    return in_blocks(lambda block: _fixed_steps(resident, block, *ends, steps), cloud)


def in_blocks(function: Callable[[Cloud], Tree], cloud: Cloud) -> Tree:
    """Applies a compiled row-wise function to a cloud of any size."""
    small = len(cloud.position) < LARGE_CLOUD or jax.default_backend() == "cpu"
    return devices.in_blocks(function, cloud, BLOCK if small else LARGE_CLOUD)


_jump = jax.jit(Window.jump)


@jax.jit
def _fixed_steps(
    window: Window, cloud: Cloud, s_from: Array, s_to: Array, steps: Array
) -> tuple[Cloud, Array]:
    length = (s_to - s_from) / steps

    def advance(index: Array, state: tuple[Cloud, Array]) -> tuple[Cloud, Array]:
        moved, slip = window.step(state[0], s_from + index * length, length, CASH_KARP)
        # Far out, and for a steep score, only relative accuracy can be had.
        errors = jax.tree.map(lambda e, v: _size(e) / (1 + _size(v) / 10), slip, moved)
        return moved, state[1] + jnp.max(jnp.stack(jax.tree.leaves(errors)), axis=0)

    return jax.lax.fori_loop(0, steps, advance, (cloud, jnp.zeros_like(cloud.position[:, 0])))


def _size(values: Array) -> Array:
    return jnp.abs(values).reshape(len(values), -1).max(1)
