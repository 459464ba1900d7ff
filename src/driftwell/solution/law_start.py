"""A computed law as the start of another problem."""

import numpy as np

from driftwell.core.arrays import Floats, Rng, precise
from driftwell.distributions.base import Distribution
from driftwell.distributions.domains import Domain
from driftwell.solution.path import ProbabilityPath, in_chunks


class LawStart(Distribution):
    """A path's law at time t. Its error goes into that of whatever starts from it."""

    def __init__(self, path: ProbabilityPath, t: float) -> None:
        self._path, self._t, self.dim = path, t, path.dim
        self.error = path.error.until(t).figure / max(path.fates(t)[0], 1e-300)

    @precise()
    def draw(self, rng: Rng, n: int) -> Floats:
        return self._path.draw(self._t, n, rng)

    @precise()
    def log_density_and_score(self, x: Floats) -> tuple[Floats, Floats]:
        path, domain = self._path, self._path.domain
        is_inside = ((domain.low <= x) & (x <= domain.high)).all(1)
        logs, score = np.full(len(x), -np.inf), np.zeros_like(x)
        logs[is_inside] = in_chunks(lambda y: path.log_density(self._t, y), x[is_inside], ())
        score[is_inside] = in_chunks(lambda y: path.score(self._t, y), x[is_inside], (self.dim,))
        return logs, score

    def has_edge(self, domain: Domain) -> bool:
        return not self._path.domain.is_whole_space and domain != self._path.domain

    def __repr__(self) -> str:
        return f"Law(dim={self.dim}, t={self._t:.4g})"
