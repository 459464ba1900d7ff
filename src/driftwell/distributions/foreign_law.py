"""A start that is known only by its density and its draws, whose edges have to be found."""

import numpy as np

from driftwell.core.arrays import Floats, Rng
from driftwell.core.jumps import find_jump
from driftwell.distributions.base import Distribution
from driftwell.distributions.domains import Domain
from driftwell.distributions.smoothed_laws import folded
from driftwell.distributions.stein_check import fails_stein_identity

# A density counts as ending smoothly if, just inside its support, it is this many nats down.
FADED = 12.0
# A median is taken over at least so many draws.
LEAST_DRAWS = 4_096


class ForeignLaw(Distribution):
    """`low` and `high` are the stated bounds of its support, which may be too wide."""

    low: Floats
    high: Floats

    def wide_quadrature(self, rng: Rng, n: int) -> tuple[Floats, Floats]:
        """Half of the points are draws, and half are draws pushed outwards into the tails."""
        x = self.draw(rng, max(n, LEAST_DRAWS))
        centre, widening = np.median(x, axis=0), 1 + 1 / np.sqrt(self.dim)
        x = x[:n]
        pushed = centre + widening * (x - centre)
        # A push that would leave the support is not made, and that point counts as a plain draw.
        x[::2] = np.where(self._supports(pushed)[:, None], pushed, x)[::2]
        stays = ~self._supports(centre + widening * (x - centre))
        log_density = self.log_density_and_score(x)[0]
        source = self.log_density_and_score(centre + (x - centre) / widening)[0]
        ratio = np.exp(np.minimum(source - self.dim * np.log(widening) - log_density, 500))
        return x, 2 / (1 + stays + ratio)

    def _supports(self, x: Floats) -> np.ndarray:
        return np.isfinite(self.log_density_and_score(x)[0])

    def has_edge(self, domain: Domain) -> bool:
        """Looks at the stated bounds, then between draws, and then tests the draws."""
        law = folded(self, domain)
        x = law.draw(np.random.default_rng(0), 256)
        faint = np.median(law.log_density_and_score(x)[0]) - FADED
        return (
            self._ends_steeply(law, domain, np.median(x, axis=0), faint)
            or find_jump(lambda y: np.maximum(law.log_density_and_score(y)[0], faint), x)
            is not None
            or fails_stein_identity(law, domain)
        )

    def _ends_steeply(
        self, law: Distribution, domain: Domain, centre: Floats, faint: float
    ) -> bool:
        """Tells whether `law`, this one folded into the domain, is dense at a stated bound."""
        for bound in (self.low, self.high):
            for axis in np.flatnonzero(np.isfinite(bound)):
                sides = np.array([centre, centre])
                sides[:, axis] = bound[axis] + np.array([1e-3, -1e-3]) * (centre - bound)[axis]
                inside, outside = law.log_density_and_score(sides)[0]
                if inside > faint and outside == -np.inf and domain.contains(sides[1]):
                    return True
        return False
