"""The probability path that a grid gives."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from driftwell.core.arrays import Array, Floats, Rng
from driftwell.core.storage import Archive
from driftwell.distributions.base import Distribution
from driftwell.distributions.domains import Domain
from driftwell.equations.diffusion import multiply
from driftwell.equations.events import just_inside
from driftwell.grid.history import History
from driftwell.grid.meshes.coefficients import Fields
from driftwell.grid.meshes.mesh import Mesh, along, outer
from driftwell.grid.queries.cubature import adapted_rule
from driftwell.grid.queries.draws import draws_from
from driftwell.grid.queries.transport import followed, log_odds
from driftwell.grid.slab import Slab, packed_slabs, slab_at, unpacked_slabs
from driftwell.grid.steps.attempt import crossing_rate
from driftwell.solution.error import Error
from driftwell.solution.path import ProbabilityPath

# The floor under the density has this share of `accuracy` as its mass.
FLOOR = 1e-3


@dataclass(frozen=True, eq=False)
class GridPath(ProbabilityPath):
    """Slabs that follow one another. `accuracy` is the mass by which an element may be wrong.

    A faint, wide Gaussian stands in wherever it is larger than the polynomials, which there are
    noise, and outside the mesh. So the log density is finite everywhere.
    """

    slabs: tuple[Slab, ...]
    accuracy: float
    kind = "grid"
    needs_correction = False

    def log_density(self, t: float, x: Floats) -> Floats:
        return self._log_density(t, x, False)[0]

    def score(self, t: float, x: Floats) -> Floats:
        return self._log_density(t, x, True)[1]

    def velocity(self, t: float, x: Floats) -> Floats:
        drift, noise = self._fields(t, x)
        return self.domain.along_walls(x, drift - multiply(noise, self.score(t, x)))

    def current(self, t: float, x: Floats) -> Floats:
        """At a wall that absorbs, the density is zero and the velocity infinite."""
        is_exit = ((x == self.domain.walls[:, None]) & self.domain.absorbs[:, None]).any((0, 2))
        current = super().current(t, x)
        if is_exit.any():
            (mesh, values), (drift, noise) = self._at(t), self._fields(t, x := x[is_exit])
            found = mesh.interpolated(mesh.spread(values), x, gradient=True)
            found *= mesh.covers(x) * np.exp(mesh.log_weight(x)[0])
            current[is_exit] = drift * found[0, :, None] - multiply(noise, found[1:].T)
        return current

    def velocity_error(self, t: float) -> float:
        """A law with no history has errors as fine as its nodes, which diffusion would wipe out."""
        if self.t0 < self.t1:
            return super().velocity_error(t)
        (mesh, values), fields = self._at(t), self.slabs[0].fields(t)
        return self.error.figure * mesh.degree**2 * crossing_rate(mesh, fields, values)

    @property
    def loses_mass(self) -> bool:
        return bool(self.slabs[0].fates)

    def fates(self, t: float, order: int = 0) -> Floats:
        return slab_at(self.slabs, t).fates_at(t, order)

    def draw(self, t: float, n: int, rng: Rng) -> Floats:
        return draws_from(*self._at(t), n, rng)

    def transport(self, x: Floats, t_from: float, t_to: float) -> Floats:
        if self.dim > 1 or self.domain.is_periodic:
            return super().transport(x, t_from, t_to)
        (before, odds), (after, later) = (
            log_odds(m.axes[0], v) for m, v in map(self._at, (t_from, t_to))
        )
        return np.interp(np.interp(x, before, odds), later, after)

    def _integrated(self, x: Floats, before: float, after: float, width: Floats) -> Floats:
        inside = just_inside(*sorted((before, after)))

        def velocity(t: float, x: Floats) -> Floats:
            return self.velocity(np.clip(t, *inside), self.domain.fold(x))

        return self.domain.reflect(followed(velocity, x, before, after, width))

    def quadrature(self, times: Floats, n: int, rng: Rng) -> Iterator[tuple[Floats, Floats]]:
        for mesh, values in map(self._at, times):
            weights = (mesh.spread(values) * mesh.weights).ravel().clip(0)
            yield mesh.points, weights / weights.sum()

    def quadrature_for(
        self, t: float, integrand: Callable[[Floats], Array], n: int, rng: Rng
    ) -> tuple[Floats, Floats]:
        return adapted_rule(*self._at(t), integrand, n, max(self.accuracy, 1e-10), rng)

    def probability(self, t: float, low: Floats, high: Floats) -> float:
        mesh, values = self._at(t)
        parts = []
        for axis, first, last, period in zip(mesh.axes, low, high, self.domain.period, strict=True):
            turns = np.zeros(1)
            if axis.wraps and last - first < period:
                turns = (first - axis.edges[0]) // period + np.arange(2)
            elif axis.wraps:
                first, last = -np.inf, np.inf
            parts.append(np.sum([axis.integrals(first - t, last - t) for t in turns * period], 0))
        return float(np.clip((values * outer(parts)).sum(), 0, 1))

    def marginal(self, t: float, axes: list[int]) -> Self:
        whole, values = self._at(t)
        mesh, weights = Mesh(tuple(whole.axes[k] for k in axes)), whole.spread(values)
        velocities = self.velocity(t, whole.points)[:, axes].T.reshape(-1, *weights.shape)

        def summed(array: Floats, masses: list[Floats]) -> Floats:
            for k in set(range(self.dim)) - set(axes):
                array = along(k, masses[k][None], array)
            return np.moveaxis(array, axes, range(len(axes))).ravel()

        # The marginal's velocity is the mean of the whole law's, given its coordinates.
        sizes, weights = [axis.weights.ravel() for axis in whole.axes], np.abs(weights) + 1e-300
        drift = np.transpose(
            [summed(v * weights, sizes) / summed(weights, sizes) for v in velocities]
        )
        masses = summed(values, [axis.masses for axis in whole.axes]) * mesh.masses.ravel()
        fates = self.fates(t)
        fates = np.r_[fates[0], fates[1:].reshape(-1, 2)[axes].ravel()]
        arrays = masses, drift, np.zeros(len(axes) ** 2), *[fates] * self.loses_mass
        parts = ([History.constant(t, part)] for part in arrays)
        error = self.error.until(t)
        error = Error(np.array([t]), None, np.array([error.estimate]), np.array([error.figure]))
        return replace(
            self, domain=self.domain.along(axes), error=error, slabs=(Slab(t, t, mesh, *parts),)
        )

    def stored(self) -> Archive:
        return Archive({"accuracy": self.accuracy}, packed_slabs(self.slabs))

    @classmethod
    def restored(
        cls, domain: Domain, error: Error, archive: Archive, initial: Distribution | None
    ) -> Self:
        return cls(
            domain, error, unpacked_slabs(archive.arrays, domain), float(archive.header["accuracy"])
        )

    def _fields(self, t: float, x: Floats) -> Fields:
        slab = slab_at(self.slabs, t)
        (drift, noise), mesh = slab.fields(t), slab.mesh
        if len(noise) > 1:
            noise = mesh.interpolated(noise.reshape(*mesh.point_shape, *noise.shape[1:]), x)
        return Fields(mesh.interpolated(drift.reshape(*mesh.point_shape, -1), x), noise)

    def _at(self, t: float) -> tuple[Mesh, Floats]:
        slab = slab_at(self.slabs, t)
        return slab.mesh, slab.values(t)

    def _log_density(self, t: float, x: Floats, with_score: bool) -> tuple[Floats, Floats]:
        mesh, values = self._at(t)
        found = mesh.interpolated(mesh.spread(values), x, with_score).reshape(-1, len(x))
        (log_weight, score), heights = mesh.log_weight(x), found[0] * mesh.covers(x)
        low, high = mesh.ends.T
        slopes = np.where(self.domain.wraps, 0, 4 / (high - low))
        with np.errstate(all="ignore"):
            own, z = np.log(heights) + log_weight, (x - (low + high) / 2) * slopes
            floor = np.log(FLOOR * self.accuracy) - (np.log(high - low) + z**2 / 2).sum(1)
            score = score + found[1:].T / heights[:, None] if with_score else score
        return np.fmax(own, floor), np.where((own > floor)[:, None], score, -z * slopes)
