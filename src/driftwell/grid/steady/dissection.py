"""Factorises a mesh's matrix by nested dissection, with a dense block for each cut.

In three dimensions this is several times faster than SuperLU, since all the work is in BLAS.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from driftwell.core.arrays import Array, Floats
from driftwell.grid.limits import Meter
from driftwell.grid.meshes.mesh import Mesh

# One unit of the meter's work is worth this many operations in BLAS.
OPERATIONS_A_UNIT = 1_200


class Front(NamedTuple):
    """The unknowns of one cut, and those that border the part of the mesh which it divides."""

    own: Array
    border: Array
    inverse: Floats
    onto_own: Floats
    onto_border: Floats


class DissectedFactors:
    """Solves with a matrix whose entries join only unknowns that share an element."""

    def __init__(self, matrix: sparse.csr_array, mesh: Mesh, meter: Meter) -> None:
        places = np.indices(mesh.shape).reshape(mesh.dim, -1).T
        is_seam = ((places == 0) & [axis.wraps for axis in mesh.axes]).any(1)
        cuts = [*_cuts(places, np.flatnonzero(~is_seam), mesh.degree), (np.flatnonzero(is_seam), 1)]
        columns, is_done = matrix.T.tocsr(), np.zeros(mesh.size, bool)
        self._fronts, pending = list[Front](), list[tuple[Array, Floats]]()
        for own, parts in cuts if is_seam.any() else cuts[:-1]:
            updates, out, into = [pending.pop() for _ in range(parts)], matrix[own], columns[own]
            is_done[own] = True
            border = np.unique(
                np.concatenate([out.indices, into.indices, *(u[0] for u in updates)])
            )
            border, n = border[~is_done[border]], len(own)
            both, position = np.r_[own, border], np.empty(mesh.size, int)
            meter.spend(len(both) ** 2 * (2 * n + 300) // OPERATIONS_A_UNIT)
            position[both], front = np.arange(len(both)), np.zeros((len(both),) * 2)
            front[:n], front[n:, :n] = out[:, both].toarray(), into[:, border].toarray().T
            for rows, update in updates:
                front[np.ix_(position[rows], position[rows])] += update
            inverse = np.linalg.inv(front[:n, :n])
            onto_own, onto_border = inverse @ front[:n, n:], front[n:, :n].copy()
            pending.append((border, front[n:, n:] - onto_border @ onto_own))
            self._fronts.append(Front(own, border, inverse, onto_own, onto_border))

    def solve(self, right: Floats, trans: str = "N") -> Floats:
        """Takes the arguments of `SuperLU.solve`."""
        y = np.array(right, float)
        for own, border, inverse, onto_own, onto_border in self._fronts:
            if trans == "N":
                y[own] = inverse @ y[own]
            y[border] -= (onto_border if trans == "N" else onto_own.T) @ y[own]
        for own, border, inverse, onto_own, onto_border in reversed(self._fronts):
            y[own] -= (onto_own if trans == "N" else onto_border.T) @ y[border]
            if trans != "N":
                y[own] = inverse.T @ y[own]
        return y


def _cuts(places: Array, nodes: Array, degree: int) -> Iterator[tuple[Array, int]]:
    """Yields the unknowns of each cut, after the two parts that it divides, with their number."""
    low, high = places[nodes].min(0) // degree, -(-places[nodes].max(0) // degree)
    if (high - low).max() < 2:
        yield nodes, 0
        return
    k = (high - low).argmax()
    sides = places[nodes, k] - (low[k] + high[k]) // 2 * degree
    yield from _cuts(places, nodes[sides < 0], degree)
    yield from _cuts(places, nodes[sides > 0], degree)
    yield nodes[sides == 0], 2
