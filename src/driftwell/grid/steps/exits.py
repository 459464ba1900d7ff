"""The walls of a mesh that absorb. Each side has a counter, which gains the mass that it takes."""

import numpy as np
from scipy import sparse

from driftwell.core.arrays import Floats
from driftwell.distributions.domains import Domain
from driftwell.grid.meshes.coefficients import Fields
from driftwell.grid.meshes.mesh import Mesh
from driftwell.grid.steps.sides import Side, sides_of

# The noise dies out at a wall if it is this much smaller there than at the next node.
FADING = 1e-3


class Exits:
    """Where noise crosses a wall the density is zero. Where none does, the drift takes mass out.

    Attributes:
        is_free: whether each unknown may hold mass.
        routing: the matrix that appends the counters, and sends to them what reaches a zero.
    """

    def __init__(self, mesh: Mesh, domain: Domain, fields: Fields) -> None:
        # The mesh may end short of a wall, and no path reaches one that has a power.
        is_exit = domain.absorbs.T & (mesh.ends == domain.walls.T)
        is_exit &= np.equal([axis.powers for axis in mesh.axes], 0)
        self._outflows: list[Side] = []
        is_zero = np.zeros((mesh.dim, 2, *mesh.shape))
        for side in sides_of(mesh, is_exit):
            k, end = side.axis, side.end
            noise = np.resize(fields.diffusion[:, k, k], mesh.point_shape)
            if noise.take(-end, k).max() > FADING * noise.take(1 - 3 * end, k).max():
                np.moveaxis(is_zero[k, end], k, 0)[-end] = 1
            else:
                self._outflows.append(side)
        shares = is_zero.reshape(2 * mesh.dim, -1)
        self.is_free = ~shares.any(0)
        parts = (
            sparse.diags_array(1.0 * self.is_free),
            sparse.csr_array(shares / shares.sum(0).clip(1)),
        )
        self.routing = sparse.vstack(parts, "csr")

    def outflows(self, fields: Fields) -> Floats | None:
        """Returns how fast the drift fills each counter from each point, if it fills any."""
        if not self._outflows:
            return None
        rates = np.zeros((2 * fields.drift.shape[1], len(fields.drift)))
        for side in self._outflows:
            rates[2 * side.axis + side.end, side.rows] = side.outflow(fields)
        return rates
