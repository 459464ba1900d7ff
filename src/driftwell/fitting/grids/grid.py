"""A product of axes that carries masses, and reads densities off them."""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from driftwell.core.arrays import Array, Scalar, namespace
from driftwell.fitting.grids.axis import Axis, Circle, Line
from driftwell.fitting.grids.layout import LINEAR_SCALE, Layout
from driftwell.fitting.model.sde import Coefficients, ParametricSDE

# Where time is stepped explicitly, the map that evens the nodes out errs by about exp(-this).
MAP_EXPONENT = 7.0
# A wall's power is measured this share of the axis away from it. A higher one needs no care.
NEAR_WALL, HIGHEST_POWER = 1e-7, 3.0
# The last modes of a series tell its error. They are this share of all, and at least so many.
LAST_SHARE, FEWEST_LAST = 1 / 10, 3
OUTER_SHARE = 0.1
ROUNDING = 1e-14
NUMBERS_AT_A_TIME = 2**20


class Resolution(NamedTuple):
    """The nodes along each axis, and a factor on the margins that a layout asks for."""

    size: int
    widening: float

    def __str__(self) -> str:
        return f"a grid of {self.size} nodes an axis"


class Grid:
    """A law's masses fill the last axes of an array, in the shape `shape`.

    `at_wall` (2, d) tells which sides are the SDE's own. With no layout, all are.
    """

    def __init__(self, sde: ParametricSDE, layout: Layout | None, resolution: Resolution) -> None:
        self.sde, walls, xp, size = sde, sde.walls, sde.backend.xp, resolution.size
        self.top_speed: Array | float = np.inf
        if layout is not None and layout.speed is not None and sde.dim > 1:
            # A steep drift in the box's empty corners would only shorten the explicit steps.
            self.top_speed = resolution.widening * layout.speed
        if layout is None:
            ends = walls.bounds
            centre, scale = ends.mean(0), LINEAR_SCALE * (ends[1] - ends[0])
        else:
            centre, scale = layout.centre, layout.scale
            ends = centre + scale * xp.sinh(layout.ends + resolution.widening * layout.margins).T
        is_reached = np.array([[1], [-1]]) * (walls.bounds - ends) >= 0
        self.at_wall = walls.absorbs | (walls.is_wall & is_reached)
        self._ends = ends = xp.where(self.at_wall | walls.wraps, walls.bounds, ends)
        evenness = 1 / np.cosh(MAP_EXPONENT / size) if sde.dim > 1 or sde.interacts else 0.0
        self.axes: list[Axis] = [
            Circle(size, own) if wraps else Line(size, centre[i], scale[i], own, evenness)
            for i, (wraps, own) in enumerate(zip(walls.wraps, ends.T, strict=True))
        ]
        self.points = xp.stack(xp.meshgrid(*(a.nodes for a in self.axes), indexing="ij"), -1)
        self.weights = outer([axis.weights for axis in self.axes])
        self.shape = self.weights.shape
        self.middle = self.points[tuple(size // 2 for size in self.shape)]

    def total(self, masses: Array, keepdims: bool = False) -> Array:
        return namespace(masses).sum(masses, tuple(range(-self.sde.dim, 0)), keepdims=keepdims)

    def along(self, axis: int, matrix: Array, values: Array) -> Array:
        """Applies a matrix to one of the last d axes of an array."""
        after = self.sde.dim - 1 - axis
        if after < 2:
            return matrix @ values if after else values @ matrix.T
        found = matrix @ values.reshape(*values.shape[:-2], -1)
        return found.reshape(*found.shape[:-1], *values.shape[-2:])

    def start(self) -> Array:
        """Returns the masses of the SDE's start, with any that strays past a wall mirrored."""

        def shares(i: int) -> Callable[[Array], Array]:
            reflect, repeats = self.sde.walls.reflect, np.ones(self.sde.dim)
            return lambda x: self.axes[i].shares(reflect(x[..., None] * repeats)[..., i])

        points = max(self.shape) * (4 if self.sde.dim == 1 else 3) // 2
        return self.sde.start.on_grid([shares(i) for i in range(self.sde.dim)], points)

    def densities(self, masses: Array, which: Any, t: Scalar, x: Array) -> tuple[Array, Array]:
        """Returns the density at each x (n, d) of the law `masses[which]`, and its likely error.

        If `which` is None, each point has its own law.
        """
        backend = self.sde.backend
        series, modes = self._series(masses, t, x)
        is_early = outer([np.arange(k) < k - _last_count(k) for k in series.shape[1:]])
        noise = series**2 * np.where(is_early, ROUNDING**2, 1)

        def at(rows: Any) -> tuple[Array, Array]:
            own, laws = [mode[rows] for mode in modes], rows if which is None else which[rows]
            return _summed(series[laws], own), _summed(noise[laws], [mode**2 for mode in own])

        blocks = -(-len(x) * self.weights.size // NUMBERS_AT_A_TIME)
        if blocks == 1:
            values, squares = at(slice(None))
        else:
            order = np.resize(np.arange(len(x)), (blocks, -(-len(x) // blocks)))
            values, squares = (found.ravel()[: len(x)] for found in backend.map(at, order))
        return values, backend.xp.sqrt(backend.constant(squares))

    def peaks(self, masses: Array) -> Array:
        """Returns the greatest density of each law at the nodes."""
        return (namespace(masses).abs(masses) / self.weights).reshape(len(masses), -1).max(1)

    def log_gaussians(self, masses: Array, which: Any, x: Array) -> Array:
        """Stands in for `densities` with the laws' moments, which even a coarse grid gets right."""
        xp, points = self.sde.backend.xp, self.points.reshape(-1, self.sde.dim) - self.middle
        masses = masses.reshape(len(masses), -1)
        totals = xp.abs(masses.sum(1, keepdims=True)) + ROUNDING
        means = masses @ points / totals
        variances = xp.abs(masses @ points**2 / totals - means**2) + ROUNDING * points.var(0)
        squares = ~self.sde.walls.wraps * (x - self.middle - means[which]) ** 2 / variances[which]
        return -(squares + xp.log(2 * np.pi * variances[which])).sum(1) / 2

    def last_modes_of(self, masses: Array) -> Array:
        """Returns the parts of laws in the last modes of each axis, along a new first axis."""
        parts = [
            self.along(i, matrix, masses)
            for i, axis in enumerate(self.axes)
            for matrix in axis.last_modes(_last_count(len(axis.nodes)))
        ]
        return self.sde.backend.constant(self.sde.backend.xp.stack(parts))

    def beside_open_sides(self, masses: Array) -> Array:
        """Returns the part of a law on the outer nodes, at the sides where the grid cuts it off."""
        is_cut = ~(self.at_wall | self.sde.walls.wraps)
        places = np.moveaxis(np.indices(self.shape), 0, -1) / (np.array(self.shape) - 1)
        is_outer = is_cut[0] & (places < OUTER_SHARE) | is_cut[1] & (places > 1 - OUTER_SHARE)
        return self.sde.backend.constant(masses * is_outer.any(-1))

    def midpoint_masses(self, masses: Array, count: int) -> tuple[Array, Array]:
        """Returns k laws on a grid of `count` points an axis: points (n, d) and masses (k, n)."""
        xp, rules = self.sde.backend.xp, [axis.midpoint_rule(count) for axis in self.axes]
        for i, (axis, (x, sizes)) in enumerate(zip(self.axes, rules, strict=True)):
            masses = self.along(i, axis.projection(x) * sizes[:, None], masses)
        points = xp.stack(xp.meshgrid(*(x for x, _ in rules), indexing="ij"), -1)
        return points.reshape(-1, self.sde.dim), masses.reshape(len(masses), -1)

    def _series(self, masses: Array, t: Scalar, points: Array) -> tuple[Array, list[Array]]:
        """Returns the laws' series, and each axis' modes at the `points` (n, d)."""
        modes = []
        for i, (axis, x) in enumerate(zip(self.axes, points.T, strict=True)):
            to_series, values = axis.modes(x, self._powers(t, i), self._is_zero(t, i))
            masses = self.along(i, to_series, masses)
            modes.append(values)
        return masses, modes

    def _is_zero(self, t: Scalar, axis: int) -> Array:
        """The density vanishes on a wall that absorbs, if noise crosses it."""
        if not (absorbs := self.sde.walls.absorbs[:, axis]).any():
            return absorbs
        return absorbs & (self._along_axis(t, axis, self._ends[:, axis]).diagonal[:, axis] > 0)

    def _along_axis(self, t: Scalar, axis: int, places: Array) -> Coefficients:
        """Returns the coefficients on the line through the grid's middle."""
        is_own = np.arange(self.sde.dim) == axis
        return self.sde.coefficients(
            t, self.sde.backend.xp.where(is_own, places[:, None], self.middle)
        )

    def _powers(self, t: Scalar, axis: int) -> Array | None:
        """Where the noise fades at a wall, the density goes as a power of the distance to it."""
        sde, xp = self.sde, self.sde.backend.xp
        reflects = sde.walls.is_wall[:, axis] & ~sde.walls.absorbs[:, axis]
        if sde.has_additive_noise or not reflects.any():
            return None
        ends = self._ends[:, axis]
        step = NEAR_WALL * (ends[::-1] - ends)
        here = self._along_axis(t, axis, xp.concatenate([ends + step, ends + 2 * step]))
        near, far = here.diagonal[:, axis].reshape(2, 2)
        found = here.drift[:2, axis] * step / near - xp.log2(far / near)
        is_needed = self.at_wall[:, axis] & reflects & (found < HIGHEST_POWER)
        return xp.where(is_needed, xp.maximum(found, -1), 0)


def outer(vectors: list[Array]) -> Array:
    return reduce(lambda a, b: a[..., None] * b, vectors)


def _last_count(modes: int) -> int:
    return max(FEWEST_LAST, round(LAST_SHARE * modes))


def _summed(series: Array, modes: list[Array]) -> Array:
    """Sums each row's series (n, k, ...) over its modes, each of shape (n, k)."""
    for mode in reversed(modes):
        series = namespace(mode).einsum(
            "nik,nk->ni", series.reshape(len(mode), -1, mode.shape[1]), mode
        )
    return series[:, 0]
