"""Walls that move with time, in one dimension."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core.arrays import Array, Floats, Scalar, precise
from driftwell.core.devices import in_blocks
from driftwell.core.parametric import is_traced
from driftwell.core.pytrees import Compilable
from driftwell.distributions.domains import Box, Domain
from driftwell.tracing.traced import Traced

# Walls that meet are held this share of their first distance apart. No mass survives between them.
NARROWEST = 1e-4
# A jump is sought among this many times, and then so often again within the likeliest interval.
BLOCK, ZOOMS = 512, 4
# A smaller change, as a share of a bound's size, is rounding in float32.
ROUNDING = 1e-6


class WallMotion(Compilable):
    """The map x = shift(t) + scale(t) z, under which the walls rest where they were at time 0.

    Each side has a function in `motions`, or else a bound in `fixed`, infinite if it is open.
    """

    numbers, structure = ("_motions", "_first"), ("_is_wall",)

    def __init__(self, motions: Sequence[Callable[..., Any] | None], fixed: Any) -> None:
        self._motions = [
            motion and Traced(name, motion, t=()).expect(())
            for name, motion in zip(("low", "high"), motions, strict=True)
        ]
        self._first = fixed
        self._is_wall = tuple(
            bool(motion or is_traced(bound) or np.isfinite(bound))
            for motion, bound in zip(motions, fixed, strict=True)
        )
        self._first = self._first_bounds()

    def _first_bounds(self) -> Array:
        return self.bounds(0.0)

    def bounds(self, t: Scalar) -> Array:
        pairs = zip(self._motions, self._first, strict=True)
        return jnp.stack([motion(t) if motion else fixed for motion, fixed in pairs])

    def shift_and_scale(self, t: Scalar) -> tuple[Array, Array]:
        now, side, scale = self.bounds(t), self._is_wall.index(True), jnp.ones(())
        if all(self._is_wall):
            scale = jnp.maximum((now[1] - now[0]) / (self._first[1] - self._first[0]), NARROWEST)
        return now[side] - scale * self._first[side], scale

    def frame(self, t: Scalar) -> Array:
        """Returns the shift and the scale, and then their rates of change."""
        values, rates = jax.jvp(self.shift_and_scale, (jnp.float64(t),), (jnp.ones(()),))
        return jnp.stack([*values, *rates])


class MovingWalls(WallMotion):
    """Walls whose motion has been checked up to t1, and can be read on the host."""

    def __init__(self, domain: Domain, t1: float) -> None:
        if domain.dim > 1 or domain.is_periodic:
            raise ValueError("a wall can move only in one dimension, and not on a circle")
        super().__init__(domain.motions, domain.walls[:, 0])
        self.first_box = Box(self._first[0], self._first[1], domain.boundaries.T.tolist())
        self._require_smooth(t1)

    def _first_bounds(self) -> Array:
        return self._motion_at(np.zeros(1))[0][0]

    def frames_at(self, times: Floats) -> Floats:
        return self._motion_at(times)[2]

    @precise()
    def _motion_at(self, times: Floats) -> tuple[Floats, Floats, Floats]:
        return in_blocks(partial(_bounds_speeds_and_frames, self), times, BLOCK)

    def _require_smooth(self, t1: float) -> None:
        """The equation feels a wall's speed, so a move that has none would go unnoticed."""
        times = np.linspace(0, t1, BLOCK)
        frames = self.frames_at(times)
        if not (is_sound := np.isfinite(frames).all(1)).all():
            raise ValueError(
                "a wall must have a finite place and speed, and has none at "
                f"t = {times[is_sound.argmin()]:.4g}"
            )
        if (frames[:, 1] <= NARROWEST).any() and not self.first_box.absorbs.any():
            raise ValueError("walls that let no mass through must not meet")
        least = 0.0
        for _ in range(ZOOMS):
            bounds, speeds = (each[:, self._is_wall] for each in self._motion_at(times)[:2])
            moves = np.diff(times)[:, None] * (speeds[1:] + speeds[:-1]) / 2
            jumps = np.abs(np.diff(bounds, axis=0) - moves).max(1)
            least = least or ROUNDING * np.abs(bounds).max()
            times = np.linspace(times[jumps.argmax()], times[jumps.argmax() + 1], BLOCK)
        if jumps.max() > least:
            raise ValueError(
                f"a wall must not jump, and does at t = {times[0]:.4g}: let the move take some time"
            )


@jax.jit
def _bounds_speeds_and_frames(walls: MovingWalls, times: Array) -> tuple[Array, Array, Array]:
    bounds, speeds = jax.jvp(jax.vmap(walls.bounds), (times,), (jnp.ones_like(times),))
    return bounds, speeds, jax.vmap(walls.frame)(times)
