"""A product of axes, with arrays over its unknowns and over its elements' own points."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from math import prod

import numpy as np

from driftwell.core.arrays import Array, Floats, slices
from driftwell.grid.meshes.axis import Axis

# Interpolation gathers about this many numbers at a time.
GATHERED = 2**20


@dataclass(frozen=True, eq=False)
class Mesh:
    """`values` have the shape of the unknowns, and are the density over the weight function."""

    axes: tuple[Axis, ...]

    @property
    def dim(self) -> int:
        return len(self.axes)

    @property
    def degree(self) -> int:
        return self.axes[0].degree

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def point_shape(self) -> tuple[int, ...]:
        return tuple(axis.index.size for axis in self.axes)

    @property
    def ends(self) -> Floats:
        """The box, with shape (d, 2)."""
        return np.array([axis.edges[[0, -1]] for axis in self.axes])

    @cached_property
    def points(self) -> Floats:
        """All elements' points, with shape (n, d)."""
        return lattice([axis.points.ravel() for axis in self.axes])

    @cached_property
    def weights(self) -> Floats:
        return outer(axis.weights.ravel() for axis in self.axes)

    @cached_property
    def masses(self) -> Floats:
        return outer(axis.masses for axis in self.axes)

    def spread(self, values: Floats) -> Floats:
        """Repeats the values that elements share, which gives one for each point."""
        return values[np.ix_(*(axis.index.ravel() for axis in self.axes))]

    def fitted(self, densities: Floats) -> Floats:
        """Returns the values that keep the mass of the densities at the points."""
        for k, axis in enumerate(self.axes):
            shares = axis.weights.ravel() * np.exp(-axis.log_weight(axis.points.ravel())[0])
            gathering = axis.spreading.T.toarray() * shares / axis.masses[:, None]
            densities = along(k, gathering, densities)
        return densities

    def densities_on(self, other: Mesh, values: Floats) -> Floats:
        """Returns the density at another mesh's points."""
        for k, (axis, target) in enumerate(zip(self.axes, other.axes, strict=True)):
            weights = np.exp(axis.log_weight(target.points.ravel())[0])
            values = along(k, weights[:, None] * axis.interpolation(target.nodes), values)
        return values

    def samples_on(self, other: Mesh, values: Floats) -> Floats:
        """Returns the density at another mesh's points, over that mesh's weight function."""
        logs = other.log_weight(other.points)[0].reshape(other.point_shape)
        return self.densities_on(other, values) * np.exp(-logs)

    def log_weight(self, x: Floats) -> tuple[Floats, Floats]:
        """Returns the log of the weight function, and its gradient."""
        logs, slopes = np.array([*map(Axis.log_weight, self.axes, x.T, strict=True)]).swapaxes(0, 1)
        return logs.sum(0), slopes.T

    def interpolated(self, samples: Floats, x: Floats, gradient: bool = False) -> Floats:
        """Interpolates an array over the points, which may have further axes.

        With `gradient`, a first axis holds the values and then their slope along each coordinate.
        """
        side, tail = self.degree + 1, samples.shape[self.dim :]
        split = samples.reshape(*(n for a in self.axes for n in a.index.shape), -1)
        blocks = split.transpose(*range(0, 2 * self.dim, 2), *range(1, 2 * self.dim, 2), -1)
        found = np.empty((1 + self.dim * gradient, len(x), prod(tail)))
        for rows in slices(len(x), max(1, GATHERED // (side**self.dim * prod(tail)))):
            elements, bases = zip(*map(Axis.basis, self.axes, x[rows].T, strict=True), strict=True)
            partial = [blocks[elements]]
            for axis, column, basis in zip(self.axes, x[rows].T, bases, strict=True):
                pairs = [(basis, each) for each in partial]
                pairs += [(axis.basis(column, slopes=True)[1], partial[0])] if gradient else []
                partial = [b[:, None] @ each.reshape(len(b), side, -1) for b, each in pairs]
            found[:, rows] = np.array(partial)[:, :, 0]
        found = found.reshape(len(found), len(x), *tail)
        return found if gradient else found[0]

    def covers(self, x: Floats) -> Array:
        return np.all([*map(Axis.covers, self.axes, x.T, strict=True)], axis=0)


def along(axis: int, matrix: Array, array: Array) -> Floats:
    """Applies a matrix along one axis of an array."""
    return np.moveaxis(np.tensordot(matrix, array, (1, axis)), 0, axis)


def outer(vectors: Iterable[Floats]) -> Floats:
    return reduce(np.multiply.outer, vectors)


def lattice(coordinates: Sequence[Floats]) -> Floats:
    return np.stack(np.meshgrid(*coordinates, indexing="ij"), -1).reshape(-1, len(coordinates))


def sums_along(axis: int, array: Floats) -> Floats:
    """Sums over all the other axes."""
    return array.sum(tuple(k for k in range(array.ndim) if k != axis))
