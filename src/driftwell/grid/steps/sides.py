"""The sides of a mesh. Those that are no wall or seam absorb, so a small box shows as a leak."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Array, Floats
from driftwell.grid.meshes.coefficients import Fields
from driftwell.grid.meshes.mesh import Mesh


class Side(NamedTuple):
    """One end of an axis, the mesh's points on it, and the areas that they stand for.

    `reach` is about the distance between nodes there.
    """

    axis: int
    end: int
    rows: Array
    areas: Floats
    reach: float

    def rates(self, fields: Fields) -> Floats:
        """Mass leaves as fast as the drift and the noise could bring it."""
        noise = fields.diffusion[self.rows % len(fields.diffusion), self.axis, self.axis]
        return self.areas * (np.abs(fields.drift[self.rows, self.axis]) + noise / self.reach)

    def outflow(self, fields: Fields) -> Floats:
        """Returns how fast the drift alone takes mass out, at each point."""
        return self.areas * ((2 * self.end - 1) * fields.drift[self.rows, self.axis]).clip(0)

    def leak(self, fields: Fields, samples: Floats, noise: float) -> float:
        """Returns how fast mass leaves, as far as the marginal density here exceeds `noise`."""
        values = samples.ravel()[self.rows]
        signal = 1 - noise / max(self.areas @ values, noise, 1e-300)
        return max(0.0, self.rates(fields) @ values) * signal


def sides_of(mesh: Mesh, is_wanted: Array) -> Iterator[Side]:
    """`is_wanted` has shape (d, 2)."""
    rows = np.arange(mesh.weights.size).reshape(mesh.point_shape)
    for k, end in np.argwhere(is_wanted).tolist():
        axis, own = mesh.axes[k], rows.take(-end, k).ravel()
        areas = mesh.weights.flat[own] * axis.levels[-end] / axis.weights[-end, -end]
        yield Side(k, end, own, areas, axis.widths[-end] / axis.degree)
