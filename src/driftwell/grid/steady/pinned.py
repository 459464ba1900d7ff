"""Solves A y = f to a small relative error, however rarely mass passes between wells.

One unknown in each well is pinned, which leaves the others a quick way out and so a good condition.
The pins then form a small Markov chain. That is solved as Grassmann, Taksar and Heyman do, with
each diagonal entry taken as the sum of the flows out, so that nothing cancels.
"""

import numpy as np
from scipy import linalg, sparse

from driftwell.core.arrays import Array, Floats
from driftwell.grid.limits import Meter, Unresolved
from driftwell.grid.meshes.mesh import Mesh
from driftwell.grid.steady.dissection import DissectedFactors
from driftwell.grid.steps.attempt import MOST_IMPLICIT_DIMENSIONS
from driftwell.grid.steps.krylov import FACTOR_COST, SOLVE_COST, factorised


class PinnedSolver:
    """`losses` is the rate at which each unknown's mass leaves for good.

    If it is zero, what leaks from the mesh goes back to its own well, and A is singular.

    Attributes:
        longest_stay: the longest mean time for which mass stays in a well.
        longest_odds: how many times mass comes back to a pin, at most, before it leaves the well.
    """

    def __init__(
        self, matrix: sparse.csr_array, mesh: Mesh, pins: Array, losses: Floats, meter: Meter
    ) -> None:
        self._is_free = abs(matrix).sum(0) > 0
        self._is_inner, self._meter = self._is_free.copy(), meter
        self._is_inner[pins] = False
        mask = sparse.diags_array(1.0 * self._is_inner)
        inner = (mask @ matrix @ mask - sparse.diags_array(1.0 - self._is_inner)).tocsr()
        try:
            if mesh.dim > MOST_IMPLICIT_DIMENSIONS:
                self._factors = DissectedFactors(inner, mesh, meter)
            else:
                meter.spend(mesh.size, FACTOR_COST)
                self._factors = factorised(inner)
        except (RuntimeError, np.linalg.LinAlgError) as error:
            raise Unresolved("some of its states never reach the others") from error
        shapes = -self._inner(matrix[:, pins].toarray(), "N")
        shapes[pins, np.arange(len(pins))] = 1
        self._pins, self._rows, self._shapes = pins, matrix[pins], shapes
        self._is_closed = not losses.any()
        self._eliminate(losses)
        if self._is_closed:
            # The stays are those before reaching an earlier pin, so the heaviest must be first.
            order = np.argsort(-np.abs(self._chain_weights() * shapes.sum(0)))
            self._pins, self._rows, self._shapes = (
                pins[order],
                matrix[pins[order]],
                shapes[:, order],
            )
            self._eliminate(losses)

    def steady(self) -> Floats:
        """Returns the y of mass one for which A y is zero."""
        y = self._shapes @ self._chain_weights()
        return y / y.sum()

    def solve(self, right: Floats) -> Floats:
        """Returns y. If A is singular, the right side must add up to zero."""
        y = self._inner(right, "N")
        left = linalg.solve_triangular(self._upper, right[self._pins] - self._rows @ y)
        return y + self._shapes @ linalg.solve_triangular(self._lower, left, lower=True)

    def solve_backward(self, right: Floats) -> Floats:
        """Returns the u for which the transpose of A gives the right side."""
        left = linalg.solve_triangular(self._lower, self._shapes.T @ right, "T", lower=True)
        at_pins = linalg.solve_triangular(self._upper, left, "T")
        u = self._inner(right - self._rows.T @ at_pins, "T")
        u[self._pins] = at_pins
        return u

    def _inner(self, right: Floats, trans: str) -> Floats:
        self._meter.spend(right.size, SOLVE_COST)
        return self._factors.solve((right.T * self._is_inner).T, trans)

    def _chain_weights(self) -> Floats:
        first = np.eye(len(self._pins))[0]
        weights = linalg.solve_triangular(self._lower, -first, lower=True)
        return weights / np.abs(weights).max()

    def _eliminate(self, losses: Floats) -> None:
        """Writes the chain's matrix as an upper triangle times a lower one."""
        flows, losses = self._rows @ self._shapes, losses @ self._shapes
        masses, outflows = self._shapes.sum(0), np.ones(len(flows))
        with np.errstate(all="ignore"):
            for k in range(len(flows) - 1, self._is_closed - 1, -1):
                outflows[k] = flows[:k, k].sum() + losses[k]
                shares = flows[k, :k] / outflows[k]
                flows[:k, :k] += np.outer(flows[:k, k], shares)
                losses[:k] += losses[k] * shares
                masses[:k] += masses[k] * shares
            self._upper = np.eye(len(flows)) - np.triu(flows, 1) / outflows
            self._lower = np.tril(flows, -1) - np.diag(outflows)
            odds = np.abs(self._rows[:, self._pins].diagonal() / outflows)
            self.longest_odds = odds[self._is_closed :].max(initial=0)
            self.longest_stay = np.abs(masses / outflows)[self._is_closed :].max(initial=0)
        if not (np.isfinite(self._upper + self._lower).all() and self.longest_stay < 1e280):
            raise Unresolved("its mass never leaves some well, or too seldom for a float to hold")
