"""Where the mass lives, if not on all of R^d."""

from abc import ABC, abstractmethod
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core import checks
from driftwell.core.arrays import Array, Floats


class Domain(ABC):
    """Bounds for each coordinate. A lone number stands for every coordinate."""

    def __init__(self, low: Any, high: Any) -> None:
        self.low, self.high = checks.interval(low, high, infinite=True)

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_static(cls)

    def in_dimension(self, dim: int) -> "Domain":
        if len(self.low) not in (1, dim):
            raise ValueError(f"domain must have dimension {dim}, found {len(self.low)}")
        return type(self)(np.broadcast_to(self.low, dim), self.high)

    def contains(self, x: Floats) -> Array:
        return np.ones(x.shape[:-1], bool)

    @abstractmethod
    def fold(self, x: Array, xp: Any = np) -> Array:
        """Brings points inside, as the boundary would a random walk."""

    @abstractmethod
    def images(self, x: Floats) -> tuple[Floats, Floats]:
        """Signs and offsets, each (k, d), with which sign * fold(x) + offset covers all of x."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Domain) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @property
    def _key(self) -> tuple[type, bytes, bytes]:
        return type(self), self.low.tobytes(), self.high.tobytes()

    def __repr__(self) -> str:
        return f"{type(self).__name__}(low={self.low}, high={self.high})"


def into_domain(domain: Domain | None, x: Array, xp: Any = jnp) -> Array:
    return x if domain is None else domain.fold(x, xp)


class Box(Domain):
    """Walls that no mass crosses. A bound may be infinite."""

    def __init__(self, low: Any, high: Any, walls: str = "no_flux") -> None:
        if walls == "absorbing":
            raise ValueError("absorbing walls are not supported: a flow conserves mass")
        checks.choice("walls", walls, ("no_flux", "reflecting"))
        super().__init__(low, high)

    def contains(self, x: Floats) -> Array:
        return ((x >= self.low) & (x <= self.high)).all(-1)

    def fold(self, x: Array, xp: Any = np) -> Array:
        x = x + 2 * xp.maximum(self.low - x, 0) - 2 * xp.maximum(x - self.high, 0)
        return xp.clip(x, self.low, self.high)

    def images(self, x: Floats) -> tuple[Floats, Floats]:
        sides = np.unique((x > self.high).astype(int) - (x < self.low), axis=0)
        mirrors = np.where(sides > 0, self.high, np.where(sides < 0, self.low, 0.0))
        return np.where(sides, -1.0, 1.0), 2 * mirrors

    def openness(self, z: Array, centre: Array, width: Array) -> Array:
        """A factor for each component of a velocity at x = centre + width z.

        It is 0 on that component's walls, and nearly 1 a few widths inside.
        """
        factor = jnp.ones_like(z)
        for wall, inward in ((self.low, 1), (self.high, -1)):
            place = (np.nan_to_num(wall, posinf=0, neginf=0) - centre) / width
            depth = inward * (z - place.astype(z.dtype))
            factor *= jnp.where(np.isfinite(wall), depth * jax.lax.rsqrt(1 + depth**2), 1)
        return factor


class Periodic(Domain):
    """Coordinates that wrap from `high` to `low`. One with infinite bounds does not wrap."""

    def __init__(self, low: Any, high: Any) -> None:
        super().__init__(low, high)
        self.wraps = np.isfinite(self.low)
        if (self.wraps != np.isfinite(self.high)).any():
            raise ValueError("a periodic coordinate needs two finite bounds, and a free one none")
        self.period = np.where(self.wraps, self.high - self.low, 1.0)
        self._origin = np.where(self.wraps, self.low, 0.0)

    def fold(self, x: Array, xp: Any = np) -> Array:
        return xp.where(self.wraps, self._origin + (x - self._origin) % self.period, x)

    def images(self, x: Floats) -> tuple[Floats, Floats]:
        cells = np.unique(self.wraps * np.floor((x - self._origin) / self.period), axis=0)
        # The next cell along each axis keeps the density right opposite a narrow bump.
        steps = np.eye(x.shape[1])[self.wraps]
        nearby = cells[:, None] + np.r_[0 * steps[:1], steps, -steps]
        cells = np.unique(np.r_[cells, nearby.reshape(-1, x.shape[1])], axis=0)
        return np.ones_like(cells), cells * self.period

    def is_filled_by(self, widths: Floats) -> bool:
        """Whether a law of these standard deviations has tails that overlap well on some circle."""
        return bool((self.wraps & (widths >= self.period / 4)).any())

    def copies(self, x: Floats, centre: Floats, reach: Floats) -> Floats:
        """The copies (k, n, d) of points x, whole periods apart, that lie near `centre`.

        They include all within `reach` of it, and the neighbours of the nearest.
        """
        counts = self.wraps * np.maximum(1, np.ceil(reach / self.period - 0.5)).astype(int)
        turns = np.array(list(product(*(range(-count, count + 1) for count in counts))))
        return x + self.period * (
            turns[:, None] - self.wraps * np.round((x - centre) / self.period)
        )

    def features(self, z: Array, width: Array, unrolled: Array) -> Array:
        """Periodic inputs, (n, 2d), whose first half is z itself where the law is narrow.

        If the circles are `unrolled` into lines, they are z and zeros.
        """
        wraps = self.wraps & ~unrolled
        radius = (self.period / (2 * np.pi * jnp.where(wraps, width, 1))).astype(z.dtype)
        sine = jnp.where(wraps, radius * jnp.sin(z / radius), z)
        return jnp.concatenate([sine, wraps * radius * (1 - jnp.cos(z / radius))], axis=1)
