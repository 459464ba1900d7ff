"""The region in which the mass lives, and what happens to mass at its boundary."""

import copy
from collections.abc import Callable
from itertools import product
from types import ModuleType
from typing import Any, Self

import jax
import numpy as np
from numpy.typing import ArrayLike, NDArray

from driftwell.core import checks
from driftwell.core.arrays import Array, Floats
from driftwell.core.parametric import Deferrable


@jax.tree_util.register_static
class Domain(Deferrable):
    """A box in R^d, with a kind of boundary on each side of each coordinate.

    Attributes:
        low, high: the bounds, each of shape (d,). A lone number stands for every coordinate.
        boundaries: shape (2, d), for the low and the high sides. "no_flux" is a wall that
            reflects, "absorbing" is one that removes what reaches it, "periodic" joins the two
            sides, and "open" is no boundary at all.
        walls: shape (2, d). It holds the bound where a side is a wall, and infinity elsewhere.
        absorbs: shape (2, d). It is True where a wall absorbs.
        wraps: shape (d,). It is True where a coordinate runs around a circle of length `period`.
    """

    #: For the low and the high side, a function of time if that wall moves. Its bound is infinite.
    motions: tuple[Callable[..., Any] | None, ...] = (None, None)

    def __init__(self, low: ArrayLike, high: ArrayLike, boundaries: ArrayLike) -> None:
        self.low, self.high = checks.interval(low, high, infinite=True)
        self.dim = len(self.low)
        self.boundaries = np.broadcast_to(boundaries, (2, self.dim))
        is_wall = np.isin(self.boundaries, ("no_flux", "absorbing"))
        is_joined = self.boundaries[0] == "periodic"
        self.has_walls, self.is_periodic = bool(is_wall.any()), bool(is_joined.any())
        self.is_whole_space = not (self.has_walls or self.is_periodic)
        self.walls = np.where(is_wall, [self.low, self.high], [[-np.inf], [np.inf]])
        self.absorbs = (self.boundaries == "absorbing") & np.isfinite(self.walls)
        self.wraps = is_joined & np.isfinite(self.low)
        if (self.wraps != is_joined & np.isfinite(self.high)).any():
            raise ValueError("a periodic coordinate needs two finite bounds, and a free one none")
        self.period = np.where(self.wraps, self.high - self.low, 1.0)
        self._origin = np.where(self.wraps, self.low, 0.0)

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_static(cls)

    def in_dimension(self, dim: int) -> Self:
        """Returns the domain with lone bounds repeated for each of `dim` coordinates."""
        if self.dim not in (1, dim):
            raise ValueError(f"domain must have dimension {dim}, found {self.dim}")
        return self.along(list(np.arange(dim) % self.dim))

    def along(self, axes: list[int]) -> Self:
        """Returns the domain of these coordinates alone."""
        part = copy.copy(self)
        Domain.__init__(part, self.low[axes], self.high[axes], self.boundaries[:, axes])
        return part

    def contains(self, x: Floats) -> NDArray[np.bool_]:
        """Tells for each point whether it lies between the walls."""
        return ((x >= self.walls[0]) & (x <= self.walls[1])).all(-1)

    def along_walls(self, x: Floats, velocity: Floats) -> Floats:
        """Takes out of a velocity at points x what would pass a wall that lets nothing through."""
        is_closed = (x == self.walls[:, None]) & ~self.absorbs[:, None]
        return np.where(is_closed.any(0), 0, velocity)

    def reflect(self, x: Array, xp: ModuleType = np) -> Any:
        """Mirrors points in the walls that they have passed. `xp` is NumPy or `jax.numpy`."""
        return mirrored(x, self.walls, xp) if np.isfinite(self.walls).any() else x

    def fold(self, x: Array, xp: ModuleType = np) -> Any:
        """Brings points inside, by reflecting them at walls and wrapping them around circles."""
        x = self.reflect(x, xp)
        return wrapped(x, self.wraps, self._origin, self.period, xp) if self.is_periodic else x

    def images(self, x: Floats) -> tuple[Floats, Floats]:
        """Returns signs and offsets, each (k, d), such that sign * fold(x) + offset covers x."""
        sides = (x > self.walls[1]).astype(int) - (x < self.walls[0])
        cells = np.unique(sides + self.wraps * np.floor((x - self._origin) / self.period), axis=0)
        # The next turn of each circle keeps the density right opposite a narrow bump.
        turns = np.eye(self.dim)[self.wraps]
        nearby = cells[:, None] + np.r_[np.zeros((1, self.dim)), turns, -turns]
        cells = np.unique(nearby.reshape(-1, self.dim), axis=0)
        is_mirrored = ~self.wraps & (cells != 0)
        mirrors = np.where(cells > 0, self.high, self.low)
        offsets = np.where(is_mirrored, 2 * mirrors, cells * self.period)
        return np.where(is_mirrored, -1.0, 1.0), offsets

    def is_filled_by(self, widths: Floats) -> bool:
        """Tells whether a law with these standard deviations overlaps itself on some circle."""
        return bool((self.wraps & (widths >= self.period / 4)).any())

    def copies(self, x: Floats, centre: Floats, reach: Floats) -> Floats:
        """Returns the points (k, n, d) that differ from x by whole periods and lie near `centre`.

        They include all within `reach` of it, and the neighbours of the nearest.
        """
        counts = self.wraps * np.maximum(1, np.ceil(reach / self.period - 0.5)).astype(int)
        turns = np.array(list(product(*(range(-count, count + 1) for count in counts))))
        nearest = self.wraps * np.round((x - centre) / self.period)
        return x + self.period * (turns[:, None] - nearest)

    @property
    def _key(self) -> tuple[bytes, bytes, tuple[str, ...]]:
        return self.low.tobytes(), self.high.tobytes(), tuple(self.boundaries.flat)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Domain) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(low={self.low}, high={self.high})"


def mirrored(x: Array, walls: Array, xp: ModuleType) -> Any:
    """Mirrors points in the walls (2, d). A point on a wall keeps its whole derivative."""
    low, high = walls
    x = x + 2 * xp.where(x < low, low - x, 0) - 2 * xp.where(x > high, x - high, 0)
    return xp.where(x < low, low, xp.where(x > high, high, x))


def wrapped(x: Array, wraps: Array, origin: Array, period: Array, xp: ModuleType) -> Any:
    """Moves the coordinates that wrap into the one period that begins at `origin`."""
    return xp.where(wraps, origin + (x - origin) % period, x)


def whole_space(dim: int) -> Domain:
    """Returns the domain that is all of R^dim."""
    return Domain(np.full(dim, -np.inf), np.inf, "open")


class Box(Domain):
    """A domain with walls, which by default let no mass through. A bound may be infinite.

    Args:
        low, high: the bounds. In one dimension, either may be a continuous function of time.
        walls: "no_flux" or "absorbing", or a list with an entry for each coordinate. An entry is
            one of those words, "periodic", or a pair of words for the low and the high side.
    """

    def __init__(self, low: Any, high: Any, walls: Any = "no_flux") -> None:
        low, high = (
            b[0] if isinstance(b, list | tuple) and len(b) == 1 else b for b in (low, high)
        )
        self.motions = tuple(bound if callable(bound) else None for bound in (low, high))
        low, high = checks.interval(
            -np.inf if callable(low) else low, np.inf if callable(high) else high, infinite=True
        )
        entries = walls if isinstance(walls, list | tuple) else [walls]
        self._may_be_pair = len(low) == 1 and all(isinstance(entry, str) for entry in entries)
        kinds = np.transpose([_sides(entry) for entry in entries])
        if not entries or (len(low) != len(entries) and 1 not in (len(low), len(entries))):
            raise ValueError(f"walls must have {len(low)} entries, found {len(entries)}")
        low, high, _ = np.broadcast_arrays(low, high, kinds[0])
        super().__init__(low, high, kinds)

    def in_dimension(self, dim: int) -> Self:
        """For one coordinate, two words can only be its low and its high side."""
        if (dim, self.dim) == (1, 2) and self._may_be_pair:
            low, high = (
                m or b[0] for m, b in zip(self.motions, (self.low, self.high), strict=True)
            )
            return type(self)(low, high, [self.boundaries[0].tolist()])
        return super().in_dimension(dim)

    @property
    def entries(self) -> list[Any] | None:
        """The argument `walls` that gives these boundaries, or None if that is the default."""
        if (self.boundaries == "no_flux").all():
            return None
        return [low if low == high else [low, high] for low, high in self.boundaries.T.tolist()]

    def __repr__(self) -> str:
        return super().__repr__()[:-1] + (f", walls={self.entries})" if self.entries else ")")


def _sides(entry: Any) -> list[str]:
    """Reads one coordinate's entry of `walls`, which is a word or a pair of them."""
    sides = list(entry) if isinstance(entry, list | tuple) and len(entry) == 2 else [entry] * 2
    for side in sides:
        checks.choice("walls", side, ("no_flux", "reflecting", "absorbing", "periodic"))
    if sides.count("periodic") == 1:
        raise ValueError(f"a periodic coordinate must be so on both sides, found {entry}")
    return [side.replace("reflecting", "no_flux") for side in sides]


class Periodic(Domain):
    """A domain whose coordinates wrap from `high` to `low`, unless their bounds are infinite."""

    def __init__(self, low: ArrayLike, high: ArrayLike) -> None:
        super().__init__(low, high, "periodic")
