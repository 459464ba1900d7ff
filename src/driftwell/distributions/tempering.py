"""Draws from a smooth log density, by sequential Monte Carlo from a Gaussian mixture."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import optimize, special

from driftwell.core.arrays import Floats, Rng
from driftwell.distributions.domains import Domain
from driftwell.distributions.hamiltonian import Target, moved
from driftwell.distributions.mixture_fit import fitted_mixture
from driftwell.distributions.population import Population

# The mixture has a component for this many points times the dimension, up to the most.
POINTS_PER_COMPONENT, MOST_COMPONENTS = 12, 16
# The smoothing keeps its tails wider than the law's.
SMOOTHING, EM_STEPS = 0.02, 20
# Each stage of tempering keeps this share of the effective size.
KEPT_SIZE = 0.6
# These moves separate the copies that the last resampling made.
LAST_MOVES = 3


class Proposal:
    """A Gaussian mixture over some points. Each circle is cut open opposite their mean."""

    def __init__(self, domain: Domain, x: Floats) -> None:
        turns = np.exp(2j * np.pi * x / domain.period * domain.wraps).mean(0)
        self._domain, self._centre = domain, np.angle(turns) * domain.period / (2 * np.pi)
        count = np.clip(len(x) // (POINTS_PER_COMPONENT * domain.dim), 1, MOST_COMPONENTS)
        self._mixture = fitted_mixture(self._opened(x), count, SMOOTHING, EM_STEPS)

    def draw(self, rng: Rng, n: int) -> tuple[Floats, float]:
        """Returns draws from the part of the mixture that lies in the domain, and its mass."""
        kept: list[Floats] = []
        while (count := sum(map(len, kept))) < n:
            x = self._mixture.draw(rng, n)
            kept.append(x[self._domain.contains(x) & (self._opened(x) == x).all(1)])
        return np.concatenate(kept)[:n], count / (n * len(kept))

    def log_mass(
        self, log_density: Callable[[Floats], Floats], n: int, rng: Rng
    ) -> tuple[float, float]:
        """Returns the log of a density's mass by importance sampling, and its variance."""
        x, inside = self.draw(rng, n)
        logs = log_density(x) - self(x)[0]
        squares = (special.softmax(logs) ** 2).sum()
        return special.logsumexp(logs) + np.log(inside / n), max(squares - inside / n, 1e-12)

    def __call__(self, x: Floats) -> tuple[Floats, Floats]:
        return self._mixture.log_density_and_score(self._opened(x))

    def _opened(self, x: Floats) -> Floats:
        period, wraps = self._domain.period, self._domain.wraps
        return x - wraps * period * np.round((x - self._centre) / period)


def tempered_draws(
    target: Target, power: float, proposal: Proposal, domain: Domain, n: int, rng: Rng
) -> Floats:
    """Returns n draws from the target's density to this `power`."""

    def between(share: float, x: Floats) -> tuple[Floats, Floats]:
        own = [share * power * part for part in target(x)]
        if share < 1:
            own = [a + (1 - share) * b for a, b in zip(own, proposal(x), strict=True)]
        return own[0], own[1]

    x, share = proposal.draw(rng, n)[0], 0.0
    while share < 1:
        gaps = power * target(x)[0] - proposal(x)[0]
        gaps = np.fmax(gaps - np.nanmax(gaps), -1e6)
        excess = partial(_excess_size, gaps)
        step = 1 - share if excess(1 - share) >= 0 else optimize.brentq(excess, 0, 1 - share)
        share = 1.0 if step == 1 - share else share + step
        x = Population(x, np.exp(step * gaps)).resampled(n, rng).x
        x = moved(partial(between, share), domain, x, LAST_MOVES if share == 1 else 1, rng)
    return domain.fold(x)


def _excess_size(log_weights: Floats, power: float) -> float:
    weights = special.softmax(power * log_weights)
    return 1 / (weights @ weights) / len(weights) - KEPT_SIZE
