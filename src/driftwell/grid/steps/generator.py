"""The equation on a mesh, as dy/dt = A y for the mass y of each unknown.

It is Galerkin's method with each element's own quadrature, so the mass matrix is diagonal and no
mass is made or lost inside. A wall needs no term, unless it absorbs.
"""

import operator
from collections.abc import Iterator
from functools import cached_property, partial, reduce

import numpy as np
from scipy import sparse

from driftwell.core.arrays import Floats
from driftwell.equations.drift_diffusion import DriftDiffusion
from driftwell.grid.limits import Unresolved
from driftwell.grid.meshes.coefficients import Fields, MeanField, fields_at
from driftwell.grid.meshes.features import STICKING
from driftwell.grid.meshes.mesh import Mesh, outer
from driftwell.grid.steps.exits import Exits
from driftwell.grid.steps.sides import Side

# A term pairs transposed test functions with a sum of coefficients times trial functions.
Term = tuple[sparse.csc_array, list[tuple[Floats, sparse.csr_array]]]


class Generator:
    """The operator A on one mesh.

    Where there is no mass, as in a box's corners, a steep drift would only hinder the steps.
    So it is scaled down to keep within `speed_limits`.

    Attributes:
        exits: the walls that absorb, if mass is lost. Their counters then follow the masses in y.
        is_killing: whether mass also vanishes inside, which no counter records.
    """

    def __init__(
        self,
        equation: DriftDiffusion,
        mesh: Mesh,
        sides: list[Side],
        mean_field: MeanField | None,
        t: float,
    ) -> None:
        """`sides` are the open ones, and t is a time within those that are to be solved."""
        self.mesh, self.sides, self._equation, self._mean_field = mesh, sides, equation, mean_field
        self.speed_limits = np.full(mesh.dim, np.inf)
        self.is_constant = not (equation.depends_on_time or equation.interacts)
        self._masses, self._weights = mesh.masses.ravel(), mesh.weights.ravel()
        self._known: dict[float, Fields] = {}
        self._spreading = self._product(-1, None)
        self._gradients = [self._product(k, axis.gradient) for k, axis in enumerate(mesh.axes)]
        self._highest = [self._product(k, axis.highest_terms) for k, axis in enumerate(mesh.axes)]
        self._tests = [each.T for each in (self._spreading, *self._highest, *self._gradients)]
        self.exits, self.is_killing = None, equation.killing is not None
        self._to_values = 1 / self._masses
        if equation.loses_mass:
            self.exits = Exits(mesh, equation.domain, fields_at(equation, t, mesh.points))
            self._to_values = self.exits.is_free / self._masses

    def state(self, values: Floats) -> Floats:
        """Returns y for a total mass of one."""
        y = values.ravel() * self._masses
        return (self.exits.routing @ y if self.exits else y) / y.sum()

    @property
    def sizes(self) -> Floats:
        """The diagonal of the mass matrix, with a typical entry for each counter."""
        return np.r_[
            self._masses, np.full(2 * self.mesh.dim * bool(self.exits), self._masses.mean())
        ]

    def killing(self, t: float) -> Floats:
        """Returns the killing rate at the mesh's points."""
        rates = self._equation.killing_at(t, self.mesh.points)
        if not np.isfinite(rates).all():
            raise Unresolved("its killing rate is not finite near the law")
        return rates

    def fields(self, t: float, y: Floats) -> Fields:
        """Returns the coefficients at the mesh's points. A stepper asks for one time many times."""
        key, partners = 0.0 if self.is_constant else t, None
        if self._mean_field:
            masses = self._weights * (self._spreading @ self._values(y))
            partners = self._mean_field.acting(masses / masses.sum())
        if partners or key not in self._known:
            found = fields_at(self._equation, t, self.mesh.points, partners)
            if not all(np.isfinite(part).all() for part in found):
                raise Unresolved("its drift or diffusion is not finite near the law")
            self._known = dict([*self._known.items()][-4:]) | {key: found}
        return self._known[key]

    def matrix(self, t: float, y: Floats) -> sparse.csr_array:
        """Returns A, with any mean field frozen."""
        fields, total = self.fields(t, y), sparse.csr_array((self.mesh.size,) * 2)
        outflows = self.exits.outflows(fields) if self.exits else None
        for test, terms in self._terms(t, fields, outflows):
            parts = (sparse.diags_array(c) @ trial for c, trial in terms)
            total += test.tocsr() @ reduce(operator.add, parts)
        if self.exits:
            total = self.exits.routing @ total
        if outflows is not None:
            counters = sparse.eye_array(len(y), len(outflows), k=-self.mesh.size)
            total += counters @ sparse.csr_array(outflows) @ self._spreading
        return total @ sparse.diags_array(self._to_values, shape=(self.mesh.size, len(y)))

    def rate(self, t: float, y: Floats) -> Floats:
        """Returns A y, and assembles nothing."""
        fields, values, total = self.fields(t, y), self._values(y), np.zeros(self.mesh.size)
        outflows = self.exits.outflows(fields) if self.exits else None
        for test, terms in self._terms(t, fields, outflows):
            total += test @ sum(c * (trial @ values) for c, trial in terms)
        if self.exits:
            total = self.exits.routing @ total
        if outflows is not None:
            total[self.mesh.size :] += outflows @ (self._spreading @ values)
        return total

    def by_mass(self, rates: Floats) -> Floats:
        """Turns rates that act on the values at the points into rates that act on the masses."""
        return (self._tests[0] @ rates) * self._to_values

    def _values(self, y: Floats) -> Floats:
        return y[: self.mesh.size] * self._to_values

    def _terms(self, t: float, fields: Fields, outflows: Floats | None) -> Iterator[Term]:
        drift, diffusion = fields
        if np.isfinite(self.speed_limits).any():
            excess = np.abs(drift) / (self.speed_limits + 1e-300)
            drift = drift / excess.max(1, keepdims=True, initial=1)
        absorption = np.zeros(len(drift)) if outflows is None else outflows.sum(0)
        if self.is_killing:
            absorption += self._weights * self.killing(t)
        for side in self.sides:
            absorption[side.rows] += side.rates(Fields(drift, diffusion))
        tests = iter(self._tests)
        yield next(tests), [(-absorption, self._spreading)]
        for k, rows in enumerate(self._highest):
            yield next(tests), [(-self._damping(k, drift[:, k]), rows)]
        if self._poles:
            powers, slopes = self._poles
            drift = np.where(powers == STICKING, 0, drift - (diffusion @ slopes[..., None])[..., 0])
            # An atom stands just inside its wall, with so much weight that any noise would show.
            is_free = powers != STICKING
            diffusion = diffusion * is_free[:, :, None] * is_free[:, None]
        for k, test in enumerate(tests):
            pairs = zip(diffusion[:, k].T, self._gradients, strict=True)
            spreading = [(-self._weights * each, trial) for each, trial in pairs if each.any()]
            yield test, [(self._weights * drift[:, k], self._spreading), *spreading]

    def _damping(self, k: int, drift: Floats) -> Floats:
        """Damps each element's highest term at the drift's pace, as upwinding would.

        Ripples that no element resolves would otherwise travel on for ever, or grow.
        """
        axes, shape = self.mesh.axes, self.mesh.point_shape
        speeds = np.abs(drift).reshape(*shape[:k], *axes[k].index.shape, *shape[k + 1 :])
        areas = outer(axis.levels if axis is axes[k] else axis.weights.ravel() for axis in axes)
        return (speeds.mean(k + 1) * areas).ravel()

    def _product(self, k: int, matrix: sparse.csr_array | None) -> sparse.csr_array:
        """Applies a matrix along one axis, and takes the others to their points."""
        factors = (matrix if j == k else axis.spreading for j, axis in enumerate(self.mesh.axes))
        return reduce(partial(sparse.kron, format="csr"), factors)

    @cached_property
    def _poles(self) -> tuple[Floats, Floats] | None:
        """For each point and axis, the power if it is on that wall, and the weight's slope."""
        x, powers = self.mesh.points, np.zeros(self.mesh.points.shape)
        for k, axis in enumerate(self.mesh.axes):
            for wall, power in zip(axis.points.ravel()[[0, -1]], axis.powers, strict=True):
                powers[x[:, k] == wall, k] = power
        return (powers, self.mesh.log_weight(x)[1]) if powers.any() else None
