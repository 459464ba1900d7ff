"""A start whose groups of coordinates are independent."""

from typing import Any

import numpy as np
from scipy import linalg

from driftwell.core import checks
from driftwell.core.arrays import Floats, Rng
from driftwell.distributions.base import Distribution, Gaussian
from driftwell.distributions.conversion import as_distribution
from driftwell.distributions.domains import Domain
from driftwell.distributions.rough_laws import PointMass


class Product(Distribution):
    """Independent laws, whose coordinates follow one another. Each has a density or is a point."""

    def __init__(self, *laws: Any) -> None:
        checks.count("the number of laws in a Product", len(laws), most=checks.MAX_DIMENSION)
        self.parts: list[Distribution] = []
        for law in map(as_distribution, laws):
            if not (law.has_density or isinstance(law, PointMass | Gaussian | Product)):
                raise ValueError(f"a Product's laws must have densities or be points, found {law}")
            law = Gaussian(law.samples[0], 0.0) if isinstance(law, PointMass) else law
            self.parts += law.parts if isinstance(law, Product) else [law]
        ends = np.cumsum([part.dim for part in self.parts])
        self.dim = checks.count(
            "the dimension of a Product", int(ends[-1]), most=checks.MAX_DIMENSION
        )
        self.columns = np.split(np.arange(self.dim), ends[:-1])
        self.has_density = all(part.has_density for part in self.parts)
        self.error = sum(part.error for part in self.parts)

    def simplified(self) -> Distribution:
        """Returns one Gaussian if all parts are, since that takes a first step exactly."""
        normal = [part for part in self.parts if isinstance(part, Gaussian)]
        if len(normal) < len(self.parts):
            return self
        means, covs = [part.mean for part in normal], [part.cov for part in normal]
        return Gaussian(np.concatenate(means), linalg.block_diag(*covs))

    def draw(self, rng: Rng, n: int) -> Floats:
        return np.hstack([part.draw(rng, n) for part in self.parts])

    def log_density_and_score(self, x: Floats) -> tuple[Floats, Floats]:
        pairs = zip(self.parts, self.columns, strict=True)
        logs, scores = zip(
            *(part.log_density_and_score(x[:, own]) for part, own in pairs), strict=True
        )
        return np.sum(logs, axis=0), np.hstack(scores)

    def has_edge(self, domain: Domain) -> bool:
        pairs = zip(self.parts, self.columns, strict=True)
        return any(part.has_edge(domain.along(list(own))) for part, own in pairs)

    def wide_quadrature(self, rng: Rng, n: int) -> tuple[Floats, Floats]:
        """Each point favours the tails of one part, so that the weights stay even."""
        x, weights = self.draw(rng, n), np.ones(n)
        for k, (part, own) in enumerate(zip(self.parts, self.columns, strict=True)):
            rows = np.arange(k, n, len(self.parts))
            wide, wide_weights = part.wide_quadrature(rng, n)
            x[np.ix_(rows, own)], weights[rows] = wide[: len(rows)], wide_weights[: len(rows)]
        return x, weights

    def __repr__(self) -> str:
        return f"Product({', '.join(map(repr, self.parts))})"
