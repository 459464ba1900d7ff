"""The interface of an initial law, and the Gaussian ones. All of it runs in NumPy."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from scipy import linalg, special

from driftwell.core import checks
from driftwell.core.arrays import Floats, Rng, slices
from driftwell.core.parametric import Deferrable
from driftwell.core.quadrature import normal_points, thinned, uniform_points
from driftwell.distributions.domains import Domain

# A mixture is evaluated on blocks of so many values, which fit the cache.
BLOCK_VALUES = 2**15
# A density takes this many numbers for each point.
MOST_MEAN_ENTRIES = 200_000


class Distribution(Deferrable, ABC):
    """A law on R^dim. `stored` names the constructor's arguments, which a file keeps."""

    dim: int
    stored: ClassVar[tuple[str, ...]] = ()
    #: The KL divergence from the law that was meant, if this one was computed.
    error = 0.0
    has_density = True

    @abstractmethod
    def draw(self, rng: Rng, n: int) -> Floats:
        """Returns independent draws, with shape (n, dim)."""

    @abstractmethod
    def log_density_and_score(self, x: Floats) -> tuple[Floats, Floats]:
        """Returns log p, of shape (n,), and its gradient, at x of shape (n, dim)."""

    def quadrature(self, rng: Rng, n: int) -> Floats:
        """Returns equally weighted points for averages, which lie more evenly than draws."""
        return thinned(lambda count: self.draw(rng, count), rng, n, self.dim)

    def has_edge(self, domain: Domain) -> bool:
        """Tells whether the density jumps or ends abruptly, other than at a wall."""
        return False

    def wide_quadrature(self, rng: Rng, n: int) -> tuple[Floats, Floats]:
        """Returns points that favour the tails, where the law allows, and importance weights.

        Any run of 2^k points that begins at a multiple of 2^k is itself evenly spread.
        """
        return self.draw(rng, n), np.ones(n)

    def __repr__(self) -> str:
        with np.printoptions(precision=4, threshold=8, edgeitems=2):
            values = (f"{key}={' '.join(str(getattr(self, key)).split())}" for key in self.stored)
            return f"{type(self).__name__}({', '.join(values)})"


class Gaussian(Distribution):
    """The normal law N(mean, cov). `cov` is a variance, a (d,) diagonal or a (d, d) matrix.

    A variance may be zero, and that coordinate is then known exactly.
    """

    stored = ("mean", "cov")

    def __init__(self, mean: Any, cov: Any) -> None:
        self.mean = checks.point("mean", mean)
        self.dim = len(self.mean)
        cov = checks.real_array("cov", cov)
        checks.square_shape("cov", cov.shape, self.dim)
        self.cov: Floats = cov if cov.ndim == 2 else cov * np.eye(self.dim)
        varies = np.ix_(*[np.diag(self.cov) != 0] * 2)
        self._factor, self.has_density = np.zeros_like(self.cov), bool(np.diag(self.cov).all())
        is_sound = np.count_nonzero(self.cov[varies]) == np.count_nonzero(self.cov)
        if self.cov.any() and not (
            is_sound and checks.least_eigenvalue("cov", self.cov[varies]) > 1e-14
        ):
            raise ValueError("cov must be positive definite, but for any rows of zeros")
        self._factor[varies] = np.linalg.cholesky(self.cov[varies])

    def from_standard(self, z: Floats) -> Floats:
        return self.mean + z @ self._factor.T

    def draw(self, rng: Rng, n: int) -> Floats:
        return self.from_standard(rng.standard_normal((n, self.dim)))

    def quadrature(self, rng: Rng, n: int) -> Floats:
        return self.from_standard(normal_points(rng, n, self.dim))

    def wide_quadrature(self, rng: Rng, n: int) -> tuple[Floats, Floats]:
        widening = widening_in(self.dim)
        z = widening * special.ndtri(uniform_points(rng, n, self.dim))
        log_weight = self.dim * np.log(widening) - (1 - widening**-2) * (z**2).sum(1) / 2
        return self.from_standard(z), np.exp(log_weight)

    def log_density_and_score(self, x: Floats) -> tuple[Floats, Floats]:
        if not self.has_density:
            raise ValueError("a Gaussian with a variance of zero has no density")
        whitener, log_volume = self.whitening()
        z = (x - self.mean) @ whitener.T
        return -(z**2).sum(1) / 2 - log_volume, -z @ whitener

    def whitening(self) -> tuple[Floats, float]:
        """Returns the matrix that standardises an offset, and minus the peak's log density."""
        log_volume = np.log(np.diag(self._factor)).sum() + self.dim * np.log(2 * np.pi) / 2
        return linalg.solve_triangular(self._factor, np.eye(self.dim), lower=True), log_volume


class GaussianMixture(Distribution):
    """A mixture with weights (k,), means (k, d), and k covariances as `Gaussian` takes them."""

    stored = ("weights", "means", "covs")

    def __init__(self, weights: Any, means: Any, covs: Any) -> None:
        weights, means = checks.real_array("weights", weights), checks.rows("means", means)
        checks.count("the number of entries in means", means.size, most=MOST_MEAN_ENTRIES)
        covs = checks.real_array("covs", covs)
        covs = covs if covs.ndim else np.full(len(means), covs)
        if weights.shape != (len(means),) or len(covs) != len(means):
            raise ValueError(
                f"weights and covs must have one entry for each of {len(means)} means, "
                f"found shapes {weights.shape} and {covs.shape}"
            )
        if (weights < 0).any() or abs(weights.sum() - 1) > 1e-3:
            raise ValueError(f"weights must be non-negative and sum to 1, found {weights}")
        kept = weights > 0
        self.weights, self.means = weights[kept] / weights.sum(), means[kept]
        self.parts = [Gaussian(*pair) for pair in zip(self.means, covs[kept], strict=True)]
        if not all(part.has_density for part in self.parts):
            raise ValueError("covs must be positive definite, found a variance of zero")
        self.covs, self.dim = np.stack([part.cov for part in self.parts]), means.shape[1]

    def draw(self, rng: Rng, n: int) -> Floats:
        return mixed_draws(self.weights, self.parts, rng, n)

    def log_density_and_score(self, x: Floats) -> tuple[Floats, Floats]:
        whiteners, log_volumes = map(
            np.array, zip(*map(Gaussian.whitening, self.parts), strict=True)
        )
        log_density, score = np.empty(len(x)), np.empty(x.shape)
        for rows in slices(len(x), max(BLOCK_VALUES // self.means.size, 64)):
            # NumPy is fastest with the points on the last axis.
            z = whiteners @ (np.ascontiguousarray(x[rows].T) - self.means[:, :, None])
            logs = -np.einsum("kin,kin->kn", z, z) / 2 - log_volumes[:, None]
            log_density[rows], shares = mix(self.weights, logs)
            z *= shares[:, None]
            score[rows] = -z.reshape(self.means.size, -1).T @ whiteners.reshape(-1, self.dim)
        return log_density, score


def widening_in(dim: int) -> float:
    """Returns how much wider a Gaussian proposal can be and keep half its effective size."""
    return 1 + 0.5 / np.sqrt(dim) + 0.5 / dim


def mixed_draws(weights: Floats, parts: Sequence[Distribution], rng: Rng, n: int) -> Floats:
    """Returns draws from a mixture, in random order."""
    sizes = zip(parts, rng.multinomial(n, weights), strict=True)
    return rng.permutation(np.concatenate([part.draw(rng, size) for part, size in sizes]))


def mix_with_scores(weights: Floats, parts: list[tuple[Floats, Floats]]) -> tuple[Floats, Floats]:
    """Returns a mixture's log density and score, given those of its components."""
    log_densities, scores = map(np.array, zip(*parts, strict=True))
    total, shares = mix(weights, log_densities)
    return total, (shares[:, :, None] * scores).sum(0)


def mix(weights: Floats, log_densities: Floats) -> tuple[Floats, Floats]:
    """Returns a mixture's log density (n,) and the responsibilities (k, n) of its components."""
    joint = np.log(weights)[:, None] + log_densities
    top = np.nan_to_num(joint.max(0), posinf=0, neginf=0)
    total = (terms := np.exp(joint - top)).sum(0)
    with np.errstate(divide="ignore"):
        return top + np.log(total), terms / np.where(total > 0, total, 1)
