"""The probability path between walls that move."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from driftwell.core.arrays import Array, Floats, Rng
from driftwell.core.storage import Archive
from driftwell.distributions.base import Distribution
from driftwell.distributions.domains import Box, Domain
from driftwell.equations.events import just_inside
from driftwell.equations.moving_walls import NARROWEST, MovingWalls
from driftwell.grid.history import History, joined_at, packed_histories, unpacked_histories
from driftwell.grid.path import GridPath
from driftwell.grid.slab import slab_at
from driftwell.solution.error import Error
from driftwell.solution.path import ProbabilityPath

# After the last slab, the walls are noted in this many pieces of so many times.
LAST_PIECES, PIECE_TIMES = 16, 9


@dataclass(frozen=True, eq=False)
class MovingPath(ProbabilityPath):
    """The path `inner` of z, where x = shift + scale z. `frames` come from `MovingWalls`."""

    inner: GridPath
    frames: list[History]
    kind = "moving_grid"
    needs_correction = False

    @classmethod
    def of(cls, inner: GridPath, walls: MovingWalls, domain: Domain) -> Self:
        """The stepper's times resolve the walls' motion, since the equation feels it."""
        spans = [h.times for slab in inner.slabs for h in slab.masses if h.times[0] < slab.end]
        if (end := inner.slabs[-1].end) < inner.t1:
            stops = np.linspace(end, inner.t1, LAST_PIECES + 1)
            spans += list(np.linspace(stops[:-1], stops[1:], PIECE_TIMES, axis=1))
        frames = [
            History(times, walls.frames_at(times.clip(*just_inside(*times[[0, -1]]))), np.eye(4))
            for times in spans
        ]
        return cls(domain, inner.error, inner, frames)

    @property
    def loses_mass(self) -> bool:
        return self.inner.loses_mass

    def between_fixed_walls(self) -> GridPath:
        return self.inner

    def fates(self, t: float, order: int = 0) -> Floats:
        return self.inner.fates(t, order)

    def log_density(self, t: float, x: Floats) -> Floats:
        z, is_inside = self._to_z(t, x)
        logs = self.inner.log_density(t, z) - np.log(self._frame(t)[1])
        return np.where(is_inside[:, 0], logs, -np.inf)

    def score(self, t: float, x: Floats) -> Floats:
        z, is_inside = self._to_z(t, x)
        return is_inside * self.inner.score(t, z) / self._frame(t)[1]

    def velocity(self, t: float, x: Floats) -> Floats:
        (z, is_inside), (_, scale, shift_rate, scale_rate) = self._to_z(t, x), self._frame(t)
        return is_inside * (shift_rate + scale_rate * z + scale * self.inner.velocity(t, z))

    def current(self, t: float, x: Floats) -> Floats:
        (z, is_inside), (_, _, shift_rate, scale_rate) = self._to_z(t, x), self._frame(t)
        carried = (shift_rate + scale_rate * z) * np.exp(self.log_density(t, x))[:, None]
        return carried + is_inside * self.inner.current(t, z)

    def draw(self, t: float, n: int, rng: Rng) -> Floats:
        return self._to_x(t, self.inner.draw(t, n, rng))

    def transport(self, x: Floats, t_from: float, t_to: float) -> Floats:
        return self._to_x(t_to, self.inner.transport(self._to_z(t_from, x)[0], t_from, t_to))

    def quadrature(self, times: Floats, n: int, rng: Rng) -> Iterator[tuple[Floats, Floats]]:
        for t, (z, weights) in zip(times, self.inner.quadrature(times, n, rng), strict=True):
            yield self._to_x(t, z), weights

    def quadrature_for(
        self, t: float, integrand: Callable[[Floats], Array], n: int, rng: Rng
    ) -> tuple[Floats, Floats]:
        z, weights = self.inner.quadrature_for(t, lambda z: integrand(self._to_x(t, z)), n, rng)
        return self._to_x(t, z), weights

    def probability(self, t: float, low: Floats, high: Floats) -> float:
        return self.inner.probability(t, *self._to_z(t, np.array([low, high]))[0])

    def stored(self) -> Archive:
        header, arrays = self.inner.stored()
        arrays |= packed_histories("frames", self.frames)
        return Archive(header, arrays | {"first_walls": self.inner.domain.walls})

    @classmethod
    def restored(
        cls, domain: Domain, error: Error, archive: Archive, initial: Distribution | None
    ) -> Self:
        low, high = archive.arrays["first_walls"]
        inner = GridPath.restored(
            Box(low, high, domain.boundaries.T.tolist()), error, archive, None
        )
        return cls(domain, error, inner, unpacked_histories("frames", archive.arrays))

    def _frame(self, t: float) -> Floats:
        frame = joined_at(self.frames, t)
        return np.r_[frame[0], max(frame[1], NARROWEST), frame[2:]]

    def _to_x(self, t: float, z: Floats) -> Floats:
        shift, scale = self._frame(t)[:2]
        return shift + scale * z

    def _to_z(self, t: float, x: Floats) -> tuple[Floats, Array]:
        """Returns the nearest z between the walls, and whether x itself lies between them."""
        shift, scale = self._frame(t)[:2]
        z, edges = (x - shift) / scale, slab_at(self.inner.slabs, t).mesh.axes[0].edges
        nearest = z.clip(*self.inner.domain.walls)
        with np.errstate(invalid="ignore"):
            return nearest, np.abs(z - nearest) <= 1e-9 * np.ptp(edges)
