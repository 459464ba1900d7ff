"""Draws from a smooth log density, by sequential Monte Carlo from a Gaussian mixture."""

from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial

import numpy as np
from scipy import optimize, special

from driftwell.core.arrays import Array, Floats, Rng
from driftwell.distributions.domains import Domain
from driftwell.distributions.hamiltonian import Target, metric_of, moved
from driftwell.distributions.mixture_fit import fitted_mixture, mixture_of_groups
from driftwell.distributions.population import Population

# The mixture has a component for this many points a dimension, or more in many, up to the most.
POINTS_PER_COMPONENT, MOST_COMPONENTS = 12, 16
# The smoothing keeps its tails wider than the law's.
SMOOTHING, EM_STEPS = 0.02, 20
# Each stage of tempering keeps this share of the effective size.
KEPT_SIZE = 0.6
# These moves separate the copies that the last resampling made.
LAST_MOVES = 3
# A mass is the mean of between these many runs, each on so many points.
LEAST_RUNS, MOST_RUNS, PLAIN_POINTS, TEMPERED_POINTS = 8, 256, 2**14, 2_048
# Importance sampling will do if the mixture is within this KL divergence of the law.
PLAIN_DIVERGENCE = 2.0


class Proposal:
    """A Gaussian mixture over some points. Each circle is cut open opposite their mean.

    In many dimensions there are too few points to find modes, unless their `groups` are given.
    """

    def __init__(self, domain: Domain, x: Floats, groups: Array | None = None) -> None:
        turns = np.exp(2j * np.pi * x / domain.period * domain.wraps).mean(0)
        self.domain, self._centre = domain, np.angle(turns) * domain.period / (2 * np.pi)
        needed = max(POINTS_PER_COMPONENT, domain.dim) * domain.dim
        if groups is None:
            count = np.clip(len(x) // needed, 1, MOST_COMPONENTS)
            self._mixture = fitted_mixture(self._opened(x), count, SMOOTHING, EM_STEPS)
        else:
            self._mixture = mixture_of_groups(self._opened(x), groups, needed, SMOOTHING)

    def draw(self, rng: Rng, n: int) -> tuple[Floats, float]:
        """Returns draws from the part of the mixture that lies in the domain, and its mass."""
        kept: list[Floats] = []
        while (count := sum(map(len, kept))) < n:
            x = self._mixture.draw(rng, n)
            kept.append(x[self.domain.contains(x) & (self._opened(x) == x).all(1)])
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
        period, wraps = self.domain.period, self.domain.wraps
        return x - wraps * period * np.round((x - self._centre) / period)


def tempered_draws(target: Target, proposal: Proposal, n: int, rng: Rng) -> Floats:
    """Returns n draws from the target's density."""
    x = tempered(target, 1.0, proposal, n, rng)[0].resampled(n, rng).x
    return proposal.domain.fold(moved(target, proposal.domain, x, LAST_MOVES, rng))


def log_mass_of(
    target: Target,
    log_density: Callable[[Floats], Floats],
    proposal: Proposal,
    x: Floats,
    variance: float,
    must_stop: Callable[[], bool],
    threads: Executor,
    rng: Rng,
) -> tuple[float, float]:
    """Measures the log of a density's mass to this variance, and returns it with the one reached.

    It averages independent runs of importance sampling, or else of tempering if that has to be.
    Other points x of the law set the moves, since a run's own points would bias it.
    """
    factor = metric_of(x, target(x)[1])
    first = proposal.log_mass(log_density, PLAIN_POINTS, rng)[0]
    is_plain = np.mean(log_density(x) - first - proposal(x)[0]) < PLAIN_DIVERGENCE

    def measured(rng: Rng) -> float:
        if is_plain:
            return proposal.log_mass(log_density, PLAIN_POINTS, rng)[0]
        return tempered(target, 1.0, proposal, TEMPERED_POINTS, rng, factor)[1]

    logs = list(threads.map(measured, rng.spawn(LEAST_RUNS)))
    while True:
        shares = special.softmax(logs)
        # So few runs may understate their own spread.
        reached = shares.var() * len(logs) ** 2 / (len(logs) - 3)
        if reached <= variance or len(logs) >= MOST_RUNS or must_stop():
            return special.logsumexp(logs) - np.log(len(logs)), reached + 1e-12
        logs += threads.map(measured, rng.spawn(LEAST_RUNS // 2))


def tempered(
    target: Target, power: float, proposal: Proposal, n: int, rng: Rng, factor: Floats | None = None
) -> tuple[Population, float]:
    """Returns n weighted points of the target's density to this `power`, and its log mass."""

    def between(share: float, x: Floats) -> tuple[Floats, Floats]:
        pairs = zip(target(x), proposal(x), strict=True)
        log_density, score = (share * power * a + (1 - share) * b for a, b in pairs)
        return log_density, score

    (x, inside), share = proposal.draw(rng, n), 0.0
    log_mass = np.log(inside)
    while True:
        gaps = power * target(x)[0] - proposal(x)[0]
        gaps = np.fmax(gaps - (highest := np.nanmax(gaps)), -1e6)
        excess = partial(_excess_size, gaps)
        step = 1 - share if excess(1 - share) >= 0 else optimize.brentq(excess, 0, 1 - share)
        weights = np.exp(step * gaps)
        log_mass += step * highest + np.log(weights.mean())
        points = Population(x, weights / weights.mean())
        if step == 1 - share:
            return points, log_mass
        share, x = share + step, points.resampled(n, rng).x
        x = moved(partial(between, share), proposal.domain, x, 1, rng, factor)


def _excess_size(log_weights: Floats, power: float) -> float:
    weights = special.softmax(power * log_weights)
    return 1 / (weights @ weights) / len(weights) - KEPT_SIZE
