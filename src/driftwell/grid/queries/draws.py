"""Exact draws from a density on a mesh, by rejection from the cells between its nodes."""

import numpy as np

from driftwell.core.arrays import Array, Floats, Rng
from driftwell.grid.meshes.axis import Axis
from driftwell.grid.meshes.mesh import Mesh, along, outer

# Nodes lie so close that a resolved density exceeds a cell's corners by less than this.
HEADROOM = 1.25
GRADING = np.geomspace(1e-11, 1e-2, 19)


def draws_from(mesh: Mesh, values: Floats, n: int, rng: Rng) -> Floats:
    samples, cells, ceilings = mesh.spread(values), list(map(Cells, mesh.axes)), values
    for k, (axis, each) in enumerate(zip(mesh.axes, cells, strict=True)):
        ceilings = along(k, axis.interpolation(each.edges), ceilings)
    for k, size in enumerate(ceilings.shape):
        ceilings = np.maximum(*(ceilings.take(np.arange(size - 1) + side, k) for side in (0, 1)))
    ceilings = HEADROOM * ceilings.clip(0)
    totals = np.cumsum(ceilings * outer(each.masses for each in cells))
    kept = [np.empty((0, mesh.dim))]
    while (missing := n - sum(map(len, kept))) > 0:
        count = int(min(1.1 * missing * totals[-1], 2**18)) + 16
        chosen = np.searchsorted(totals[:-1], rng.random(count) * totals[-1], side="right")
        places = zip(cells, np.unravel_index(chosen, ceilings.shape), strict=True)
        x = np.stack([each.drawn(index, rng) for each, index in places], 1)
        kept.append(x[rng.random(count) * ceilings.flat[chosen] < mesh.interpolated(samples, x)])
    return np.concatenate(kept)[:n]


class Cells:
    """The intervals between an axis's nodes, each cut into `parts`, and their weighted sizes."""

    def __init__(self, axis: Axis, parts: int = 1) -> None:
        # Cells shrink towards a pole, since the polynomial there may be tiny and yet hold an atom.
        nodes = axis.edges[:-1, None] + axis.widths[:, None] * axis.rule.nodes[:, :-1]
        graded = axis.edges[[0, -1]] + np.outer(GRADING, axis.widths[[0, -1]] * [1, -1])
        self.edges = np.unique(
            np.r_[nodes.ravel(), axis.edges[-1], graded[:, axis.powers != 0].ravel()]
        )
        count = len(self.edges)
        self.edges = np.interp(
            np.arange(parts * (count - 1) + 1) / parts, np.arange(count), self.edges
        )
        element = axis.locate(self.edges[:-1])[0]
        is_flipped = (element == len(axis.widths) - 1) & (axis.powers[1] != 0)
        self._origins, widths = axis.edges[element + is_flipped], axis.widths[element]
        self._exponents = 1 + axis.powers[0] * (element == 0) + axis.powers[1] * is_flipped
        self._steps = np.where(is_flipped, -widths, widths)
        shares = (np.array([self.edges[:-1], self.edges[1:]]) - self._origins) / self._steps
        self._measures = np.abs(shares) ** self._exponents
        self.masses = (
            np.ptp(self._measures, axis=0) * widths * axis.levels[element] / self._exponents
        )

    def drawn(self, cells: Array, rng: Rng) -> Floats:
        low, high = self._measures[:, cells]
        shares = (low + rng.random(len(cells)) * (high - low)) ** (1 / self._exponents[cells])
        return self._origins[cells] + shares * self._steps[cells]
