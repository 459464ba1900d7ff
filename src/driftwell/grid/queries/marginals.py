"""The joint density of some coordinates, summed on the mesh. It is what pictures need."""

from collections.abc import Sequence

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.grid.meshes.mesh import Mesh, along
from driftwell.grid.slab import Slab, slab_at


def marginal_density(slabs: Sequence[Slab], t: float, axes: Sequence[int], x: Floats) -> Floats:
    """Takes rising `axes` and points (n, len(axes)). No velocity is found, so it is quick."""
    slab = slab_at(slabs, t)
    values, others = slab.values(t), tuple(set(range(slab.mesh.dim)) - set(axes))
    for k in others:
        values = along(k, slab.mesh.axes[k].masses[None], values)
    mesh = Mesh(tuple(slab.mesh.axes[k] for k in axes))
    heights = mesh.interpolated(mesh.spread(values.squeeze(others)), x)
    return heights.clip(0) * mesh.covers(x) * np.exp(mesh.log_weight(x)[0])
