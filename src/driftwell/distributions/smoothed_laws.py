"""What a rough start has become after a short time, and any law folded into a domain."""

from abc import abstractmethod
from typing import Self

import numpy as np
from scipy import special

from driftwell.core.arrays import Floats, Rng, slices
from driftwell.core.devices import HOST_PAIRS
from driftwell.core.quadrature import uniform_points
from driftwell.distributions.base import Distribution, Gaussian, mix_with_scores, widening_in
from driftwell.distributions.domains import Domain

MOST_IMAGES = 3_000


class Blurred(Distribution):
    """A rough law plus Gaussian noise. Its tails are the noise's."""

    @abstractmethod
    def widened(self, factor: float) -> Self:
        """Returns the same law with the noise multiplied by `factor`."""

    def wide_quadrature(self, rng: Rng, n: int) -> tuple[Floats, Floats]:
        wider = self.widened(widening_in(self.dim))
        x = wider.draw(rng, n)
        return x, np.exp(self.log_density_and_score(x)[0] - wider.log_density_and_score(x)[0])


class BlurredPoints(Blurred):
    """An equal mixture of Gaussians with the means `centres` and the one covariance `cov`."""

    stored = ("centres", "cov")

    def __init__(self, centres: Floats, cov: Floats) -> None:
        self.centres, self.cov, self.dim = centres, cov, centres.shape[1]
        self._kernel = Gaussian(np.zeros(self.dim), cov)

    def widened(self, factor: float) -> Self:
        return type(self)(self.centres, factor**2 * self.cov)

    def draw(self, rng: Rng, n: int) -> Floats:
        return self.centres[rng.integers(len(self.centres), size=n)] + self._kernel.draw(rng, n)

    def log_density_and_score(self, x: Floats) -> tuple[Floats, Floats]:
        # log N(x - c) = log N(x) + x . P c - c . P c / 2, with P the precision.
        middle = self.centres.mean(0)
        log_density, score = self._kernel.log_density_and_score(x - middle)
        pulls = -self._kernel.log_density_and_score(self.centres - middle)[1]
        heights = -((self.centres - middle) * pulls).sum(1) / 2 - np.log(len(pulls))
        for rows in slices(len(x), max(1, HOST_PAIRS // len(pulls))):
            logits = (x[rows] - middle) @ pulls.T + heights
            top = logits.max(1, keepdims=True)
            shares = np.exp((logits - top).astype(np.float32).clip(-60))
            total = shares.sum(1, keepdims=True, dtype=float)
            log_density[rows] += (top + np.log(total))[:, 0]
            score[rows] += shares @ pulls / total
        return log_density, score


class BlurredBox(Blurred):
    """A uniform law on a box, plus independent Gaussian noise of standard deviation `blur`."""

    stored = ("low", "high", "blur")

    def __init__(self, low: Floats, high: Floats, blur: Floats) -> None:
        self.low, self.high, self.blur, self.dim = low, high, blur, len(low)

    def widened(self, factor: float) -> Self:
        return type(self)(self.low, self.high, factor * self.blur)

    def draw(self, rng: Rng, n: int) -> Floats:
        return self._from_uniform(rng.random((n, 2 * self.dim)))

    def quadrature(self, rng: Rng, n: int) -> Floats:
        return self._from_uniform(uniform_points(rng, n, 2 * self.dim))

    def _from_uniform(self, u: Floats) -> Floats:
        inside, noise = np.split(u, 2, axis=1)
        return self.low + (self.high - self.low) * inside + self.blur * special.ndtri(noise)

    def log_density_and_score(self, x: Floats) -> tuple[Floats, Floats]:
        half, offset = (self.high - self.low) / 2, x - (self.high + self.low) / 2
        near, far = (half - np.abs(offset)) / self.blur, (-half - np.abs(offset)) / self.blur
        log_near = special.log_ndtr(near)
        log_mass = log_near + np.log1p(-np.exp(special.log_ndtr(far) - log_near))
        slope = np.exp(-(far**2) / 2 - log_mass) - np.exp(-(near**2) / 2 - log_mass)
        score = np.sign(offset) * slope / (np.sqrt(2 * np.pi) * self.blur)
        return (log_mass - np.log(2 * half)).sum(1), score


class Folded(Distribution):
    """A law wrapped onto a periodic domain, or mirrored in a box's walls.

    Periodic points stay unwrapped, so that a bump across the seam stays in one piece.
    """

    def __init__(self, base: Distribution, domain: Domain) -> None:
        self.base, self.domain, self.dim = base, domain, base.dim
        self._signs, self._offsets = domain.images(
            base.wide_quadrature(np.random.default_rng(0), 2**13)[0]
        )
        if len(self._signs) > MOST_IMAGES:
            raise ValueError(
                "initial crosses the domain's boundary in too many coordinates at once"
            )

    def draw(self, rng: Rng, n: int) -> Floats:
        return self.domain.reflect(self.base.draw(rng, n))

    def quadrature(self, rng: Rng, n: int) -> Floats:
        return self.domain.reflect(self.base.quadrature(rng, n))

    def wide_quadrature(self, rng: Rng, n: int) -> tuple[Floats, Floats]:
        x, weights = self.base.wide_quadrature(rng, n)
        return self.domain.reflect(x), weights

    def log_density_and_score(self, x: Floats) -> tuple[Floats, Floats]:
        # A law that covers one period has both of its ends on one point, which counts once.
        x = x + self.domain.wraps * 1e-13 * (self.domain.period + np.abs(x))
        inside, total = self.domain.fold(x), (np.full(len(x), -np.inf), np.zeros_like(x))
        for sign, offset in zip(self._signs, self._offsets, strict=True):
            log_density, score = self.base.log_density_and_score(sign * inside + offset)
            total = mix_with_scores(np.ones(2), [total, (log_density, sign * score)])
        return total


def folded(law: Distribution, domain: Domain) -> Distribution:
    return law if domain.is_whole_space else Folded(law, domain)
