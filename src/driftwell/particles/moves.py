"""A transport is a sequence of these maps. Each acts on every row by itself."""

from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.particles.kernels import kernel_means


class AffineMove(NamedTuple):
    """Maps x to (x - origin) @ matrix + shift."""

    origin: Floats
    matrix: Floats
    shift: Floats

    def __call__(self, x: Floats) -> Floats:
        moved = (x - self.origin) @ self.matrix
        moved += self.shift
        return moved


class ColumnMove(NamedTuple):
    """Maps x to x * stretch + shift."""

    stretch: Floats | float
    shift: Floats

    def __call__(self, x: Floats) -> Floats:
        return x * self.stretch + self.shift


class SlicedMove(NamedTuple):
    """Maps `knots` to `images` along each of k orthonormal `directions`, and is linear between.

    Past the last knots it goes on as a shift.
    """

    directions: Floats  # (k, d)
    knots: Floats  # (k, levels)
    images: Floats  # (k, levels)

    def __call__(self, x: Floats) -> Floats:
        along = zip(self.directions @ x.T, self.knots, self.images, strict=True)
        shifts = [np.interp(places, knots, images - knots) for places, knots, images in along]
        return x + np.transpose(shifts) @ self.directions


class KernelMove(NamedTuple):
    """Adds to x a kernel average of the `shifts` that were estimated at `anchors`.

    x @ basis gives the anchors' coordinates, in which the kernel has unit width.
    """

    basis: Floats  # (d, k)
    anchors: Floats  # (m, k)
    shifts: Floats  # (m, d)

    def __call__(self, x: Floats) -> Floats:
        return x + self.displacement(x)

    def displacement(self, x: Floats) -> Floats:
        return kernel_means(x @ self.basis, self.anchors, self.shifts)[0]


Move = AffineMove | ColumnMove | SlicedMove | KernelMove


def applied(moves: tuple[Move, ...], x: Floats) -> Floats:
    for move in moves:
        x = move(x)
    return x
