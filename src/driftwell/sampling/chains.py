"""Runs many Markov chains side by side, whose moves leave the target exactly invariant."""

from collections.abc import Callable

import numpy as np

from driftwell.core.arrays import Floats, Rng, Scalar, stack
from driftwell.particles.log_density import LogDensity, ScoredPoints
from driftwell.sampling.modes import Component

# These shares of the proposals come from a component that is so much wider, to cover heavy tails.
WIDTH_SHARES, WIDTHS = np.array([0.86, 0.11, 0.03]), np.array([1.0, 1.8, 4.0])
# The aim is above HMC's usual 0.65, since one step size must serve all chains.
AIMED_ACCEPTANCE, MOST_LEAPFROGS = 0.85, 48
# While this share of independent proposals is accepted, few of the costly HMC steps are needed.
GOOD_ACCEPTANCE = 0.7
# In a funnel's neck, the target is so many times narrower than its component, in so many
# directions (or in all, if there are fewer).
NARROWNESS, NECK_DIRECTIONS = 3.0, 12
# Two components are connected if this many HMC steps of one round went from one to the other.
LEAST_CROSSINGS = 10


class Chains:
    """Alternates two Metropolis moves, which are both guided by a Gaussian mixture.

    An independence step proposes a fresh draw from the mixture, and so weighs the modes. A step
    of Hamiltonian Monte Carlo (HMC) takes its mass matrix from the chain's current component.
    """

    def __init__(
        self, target: LogDensity, components: list[Component], size: int, rng: Rng
    ) -> None:
        self._target, self._rng, self.components = target, rng, components
        self._step_size, self._duration = 0.7 * target.dim**-0.25, np.pi / 2
        self.met_boundary = False
        first = target(self._proposals(size))
        self.points = target(np.resize(first.x[np.isfinite(first.log_density)], first.x.shape))

    def advance(self, moves: int, kept: int) -> ScoredPoints:
        """Makes so many moves, and returns evenly spaced states with leading axes (kept, size)."""
        states, self._crossings = [], np.zeros((len(self.components),) * 2, int)
        for move in range(1, moves + 1):
            if self.independence_step() < GOOD_ACCEPTANCE or move % 4 == 0:
                self.hmc_step()
            if move % (moves // kept) == 0:
                states.append(self.points)
        return stack(states)

    def independence_step(self) -> float:
        """Proposes a draw from the mixture to each chain, and returns the acceptance rate."""
        trial = self._target(self._proposals(len(self.points.x)))
        if not self.met_boundary and np.isinf(trial.log_density).any():
            self.met_boundary = bool(self._target.is_outside_support(trial.x).any())
        before, after = np.split(self._log_shares(np.r_[self.points.x, trial.x])[1], 2)
        chances = self._chances(trial, before - after)
        self.points = self.points.replaced(self._rng.random(len(chances)) < chances, trial)
        return float(chances.mean())

    def hmc_step(self) -> None:
        """Takes each chain along one leapfrog trajectory, and adapts the step size."""
        rng, trial, n = self._rng, self.points, len(self.points.x)
        shares = self._log_shares(trial.x)[0]
        labels = (shares + rng.gumbel(size=shares.shape)).argmax(0)
        by_label = self._by_label(labels)
        duration = self._duration * rng.uniform(0.7, 1.6)
        leapfrogs = int(np.clip(np.ceil(duration / self._step_size), 1, MOST_LEAPFROGS))
        # Unequal steps avoid resonance, and the short ones get into narrow necks.
        step = self._step_size * rng.uniform(0.05, 1.3, (n, 1)) ** 0.5
        first = momentum = rng.standard_normal(trial.x.shape)
        for leapfrog in range(leapfrogs + 1):
            force = by_label(Component.standardise_score, trial.score)
            momentum = momentum + step * force * (0.5 if leapfrog in (0, leapfrogs) else 1)
            if leapfrog < leapfrogs:
                velocity = by_label(lambda component, rows: rows @ component.factor.T, momentum)
                trial = self._target(trial.x + step * velocity)
        log_odds = (first**2 - momentum**2).sum(1) / 2
        # Shorter steps would not help a trajectory that leaves the support or its component.
        inside = max(np.isfinite(trial.log_density).mean(), 0.3 if self.met_boundary else 1)
        rate = min(self._chances(trial, log_odds).mean() / inside, 1)
        self._step_size = min(self._step_size * np.exp(rate - AIMED_ACCEPTANCE), 1.2)
        ends = self._log_shares(trial.x)[0]
        moved = rng.random(n) < self._chances(trial, log_odds + (ends - shares)[labels, range(n)])
        self.points = self.points.replaced(moved, trial)
        np.add.at(self._crossings, (shares.argmax(0)[moved], ends.argmax(0)[moved]), 1)

    def refit(self, x: Floats, score: Floats) -> None:
        """Fits each component to its share of the draws x (n, d), whose scores are given.

        The covariance is the geometric mean of the draws' one and the inverse of the scores' one.
        """
        shares, components, longest = np.exp(self._log_shares(x)[0]), [], 1.0
        for component, share in zip(self.components, shares, strict=True):
            mean, factor, mass = component.mean, component.factor, share.sum()
            if mass > 10 * (self._target.dim + 2):
                centre, covariance = _moments(component.standardise(x), share / mass)
                factor = factor @ np.linalg.cholesky(covariance + 1e-4 * np.eye(len(covariance)))
                curvatures, axes = np.linalg.eigh(_moments(score @ factor, share / mass)[1])
                narrowing = curvatures.clip(0.5, 1e4) ** -0.25
                longest = max(longest, 1 / narrowing.min())
                mean, factor = component.place(centre), factor @ (axes * narrowing)
            components.append(Component(mean, factor, np.log(mass + 1)))
        self.components, self._duration = components, np.pi / 2 * longest

    def are_connected(self) -> bool:
        """Tells whether the last round's HMC steps link all components, as they do on a ring."""
        from scipy.sparse.csgraph import connected_components  # slow to import

        return connected_components(self._crossings >= LEAST_CROSSINGS)[0] == 1

    def necks(self, x: Floats, score: Floats) -> tuple[float, list[Component]]:
        """Returns the share of the draws that lie in funnels' necks, and components to cover them.

        Neither move gets far into a neck, so much mass may lie unseen beyond those draws.
        """
        dim, labels = self._target.dim, self._log_shares(x)[0].argmax(0)
        score = self._by_label(labels)(Component.standardise_score, score)
        # For a Gaussian these are chi-squared, with the mean dim.
        squares = (score**2).sum(1)
        limit = 2 * dim + NARROWNESS**2 * min(dim + 4, NECK_DIRECTIONS)
        in_neck = squares > limit * max(1, np.median(squares) / dim)
        found = []
        for label, count in enumerate(np.bincount(labels[in_neck])):
            if count and count >= in_neck.sum() / (2 * len(self.components)):
                rows = in_neck & (labels == label)
                found.append(self._cover_neck(self.components[label], x[rows], score[rows]))
        return float(in_neck.mean()), found

    def _cover_neck(self, component: Component, x: Floats, score: Floats) -> Component:
        """Fits the half of the draws around a random one, since a banana has a neck at each end."""
        z = component.standardise(x)
        near = np.argsort(((z - self._rng.choice(z)) ** 2).sum(1))[: len(z) // 2 + 1]
        curvatures, axes = np.linalg.eigh(score[near].T @ score[near] / len(near))
        factor = component.factor @ (axes * curvatures.clip(1, 1e4) ** -0.5)
        return Component(x[near].mean(0), factor, np.log(len(near)))

    def _weights(self) -> Floats:
        """Returns the mixture's weights. A floor lets an underrated component recover."""
        log_masses = np.array([component.log_mass for component in self.components])
        masses = np.exp(log_masses - log_masses.max())
        return 0.8 * masses / masses.sum() + 0.2 / len(masses)

    def _proposals(self, n: int) -> Floats:
        labels = self._rng.choice(len(self.components), n, p=self._weights())
        z = self._rng.standard_normal((n, self._target.dim))
        z *= self._rng.choice(WIDTHS, (n, 1), p=WIDTH_SHARES)
        return self._by_label(labels)(Component.place, z)

    def _log_shares(self, x: Floats) -> tuple[Floats, Floats]:
        """Returns the logs of each component's share (k, n) and of the mixture's density (n,)."""
        squares = np.array([(part.standardise(x) ** 2).sum(1) for part in self.components])
        heights = np.log(WIDTH_SHARES) - x.shape[1] * np.log(WIDTHS)
        logs = _log_sum(heights[:, None, None] - squares / (2 * WIDTHS**2)[:, None, None])
        logs += (np.log(self._weights()) - [part.log_volume for part in self.components])[:, None]
        total = _log_sum(logs)
        return logs - total, total

    def _by_label(self, labels: np.ndarray) -> Callable[..., Floats]:
        """Returns a map that applies a function of (component, rows) to each component's rows."""
        groups = [(self.components[k], np.flatnonzero(labels == k)) for k in np.unique(labels)]

        def apply(function: Callable[[Component, Floats], Floats], rows: Floats) -> Floats:
            result = np.empty_like(rows)
            for component, own in groups:
                result[own] = function(component, rows.take(own, axis=0))
            return result

        return apply

    def _chances(self, trial: ScoredPoints, log_proposal_ratio: Scalar) -> Floats:
        """Returns the Metropolis-Hastings acceptance probabilities. An undefined one is zero."""
        log_odds = log_proposal_ratio + trial.log_density - self.points.log_density
        return np.exp(np.fmax(np.minimum(log_odds, 0), -np.inf))


def _log_sum(logs: Floats) -> Floats:
    """Computes `np.logaddexp.reduce` over the first axis, several times faster."""
    top = logs.max(0)
    return top + np.log(np.exp(np.maximum(logs - top, -40)).sum(0))


def _moments(rows: Floats, weights: Floats) -> tuple[Floats, Floats]:
    mean = weights @ rows
    return mean, ((rows - mean).T * weights) @ (rows - mean)
