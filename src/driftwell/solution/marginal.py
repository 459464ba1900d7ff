"""The law of some of the coordinates, as a Gaussian mixture that is fitted to draws."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from driftwell.core.arrays import Floats, Rng
from driftwell.distributions.base import Distribution, GaussianMixture, mix
from driftwell.distributions.mixture_fit import fitted_mixture
from driftwell.distributions.smoothed_laws import folded
from driftwell.solution.error import Error
from driftwell.solution.path import ProbabilityPath

# The mixture is fitted to this many draws, and judged on as many others.
DRAWS = 2**15
COMPONENTS, EM_STEPS = (1, 2, 4, 8, 16, 32), 60


@dataclass(frozen=True, eq=False)
class Marginal(ProbabilityPath):
    """A law at one time. Its velocity is the mean of the whole law's, given these coordinates.

    Attributes:
        weights, means, covs: the mixture, which is folded into the domain.
        velocities: for each component, the (d + 1, d) map that gives it from `_experts`.
    """

    weights: Floats
    means: Floats
    covs: Floats
    velocities: Floats
    kind = "marginal"

    @cached_property
    def _mixture(self) -> GaussianMixture:
        return GaussianMixture(self.weights, self.means, self.covs)

    @cached_property
    def _law(self) -> Distribution:
        return folded(self._mixture, self.domain)

    def log_density(self, t: float, x: Floats) -> Floats:
        return self._law.log_density_and_score(x)[0]

    def score(self, t: float, x: Floats) -> Floats:
        return self._law.log_density_and_score(x)[1]

    def velocity(self, t: float, x: Floats) -> Floats:
        shares, inputs = _experts(self._mixture, x)
        return (shares[:, :, None] * (inputs @ self.velocities)).sum(0)

    def draw(self, t: float, n: int, rng: Rng) -> Floats:
        return self._law.draw(rng, n)

    def quadrature(self, times: Floats, n: int, rng: Rng) -> Iterator[tuple[Floats, Floats]]:
        return ((self._law.quadrature(rng, n), np.full(n, 1 / n)) for _ in times)


def marginal_of(path: ProbabilityPath, t: float, axes: list[int], rng: Rng) -> Marginal:
    """Doubles the components while that fits held-out draws better."""
    whole, domain = path.draw(t, 2 * DRAWS, rng), path.domain.along(axes)
    # Neighbouring draws may be related, so each half is kept together.
    x, held_out = np.split(whole[:, axes], 2)
    fits, scores = [], list[float]()
    for count in COMPONENTS:
        fits.append(fitted_mixture(x, count, 1e-7, EM_STEPS))
        scores.append(folded(fits[-1], domain).log_density_and_score(held_out)[0].mean())
        if len(scores) > 2 and max(scores[-2:]) < scores[-3] + _noise(fits[-3]):
            break
    best = int(np.argmax(np.array(scores) - list(map(_noise, fits))))
    # If more components still helped at the last, about as much again may be left to gain.
    misfit = _noise(fits[best]) + (scores[-1] - scores[-2]) * (best == len(COMPONENTS) - 1)
    figure = np.array([path.error.until(t).figure + misfit])

    shares, inputs = _experts(mixture := fits[best], x)
    velocity, roots = path.velocity(t, whole[:DRAWS])[:, axes], np.sqrt(shares)[:, :, None]
    maps = [np.linalg.lstsq(a, b)[0] for a, b in zip(roots * inputs, roots * velocity, strict=True)]
    parts = mixture.weights, mixture.means, mixture.covs, np.array(maps)
    return Marginal(domain, Error(np.array([t]), None, figure), *parts)


def _noise(mixture: GaussianMixture) -> float:
    """Returns the KL divergence that chance in the draws gives a fit with these parameters."""
    return len(mixture.weights) * (mixture.dim + 1) * (mixture.dim + 2) / 4 / DRAWS


def _experts(mixture: GaussianMixture, x: Floats) -> tuple[Floats, Floats]:
    """Returns each component's share of the points, and their standardised offsets with a one."""
    logs = np.array([part.log_density_and_score(x)[0] for part in mixture.parts])
    offsets = (x - mixture.means[:, None]) / np.sqrt(np.einsum("kii->ki", mixture.covs))[:, None]
    return mix(mixture.weights, logs)[1], np.pad(
        offsets, [(0, 0), (0, 0), (0, 1)], constant_values=1
    )
