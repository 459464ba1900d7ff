"""Metropolis-adjusted moves of all particles at once, which leave the target exactly in place."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.particles.log_density import LogDensity
from driftwell.sampling.climbing import Cloud
from driftwell.sampling.modes import Bump

# These shares of the jumps are drawn from a bump that is so much wider, to cover heavier tails.
WIDTH_SHARES, WIDTHS = np.array([0.86, 0.11, 0.03]), np.array([1.0, 1.8, 4.0])
AIMED_ACCEPTANCE, MOST_LEAPS = 0.85, 48
# While this share of jumps succeeds, the bumps fit so well that few gradient moves are needed.
GOOD_JUMPS = 0.7
# In a neck, the target is over this many times narrower than the bump that should cover it.
NARROWNESS = 3.0
# So many narrow directions make a neck, however many other parameters there are.
NECK_DIRECTIONS = 12
# Two bumps are neighbours if this many glides of one round went from one to the other.
LEAST_CROSSINGS = 10


class Draws(NamedTuple):
    """What chains passed through. Leading axes run over moves, then chains."""

    x: Floats
    score: Floats


class Chains:
    """A jump draws afresh from the bumps, and so weighs the modes. A glide follows Hamilton's
    equations in the coordinates of the particle's own bump.
    """

    def __init__(
        self, target: LogDensity, bumps: list[Bump], size: int, rng: np.random.Generator
    ) -> None:
        self._target, self._rng, self.bumps = target, rng, bumps
        self._step, self.duration = 0.7 * target.dim**-0.25, np.pi / 2
        self._jump_rate, self.met_boundary = 0.0, False
        cloud = Cloud.at(target, self._proposals(size))
        inside = np.flatnonzero(np.isfinite(cloud.log_density))
        self.cloud = Cloud.at(target, cloud.x[np.resize(inside, size)])

    def advance(self, moves: int, kept: int) -> Draws:
        """Keeps so many of the states, evenly spaced."""
        states, self._crossings = [], np.zeros((len(self.bumps),) * 2, int)
        for move in range(1, moves + 1):
            self._jump()
            if self._jump_rate < GOOD_JUMPS or move % 4 == 0:
                self._glide()
            if move % (moves // kept) == 0:
                states.append(self.cloud)
        return Draws(np.array([s.x for s in states]), np.array([s.score for s in states]))

    def refit(self, draws: Draws) -> None:
        """Each bump takes the geometric mean of its covariance and its scores' inverse one."""
        x, score = (values.reshape(-1, self._target.dim) for values in draws)
        shares, bumps, longest = np.exp(self._log_shares(x)[0]), [], 1.0
        for bump, share in zip(self.bumps, shares, strict=True):
            mass = share.sum()
            if mass > 10 * (self._target.dim + 2):
                z, pulls = bump.standardise(x), score @ bump.factor
                centre, spread = _moments(z, share / mass)
                root = np.linalg.cholesky(spread + 1e-4 * np.eye(len(spread)))
                bends, axes = np.linalg.eigh(_moments(pulls @ root, share / mass)[1])
                narrowing = bends.clip(0.5, 1e4) ** -0.25
                longest = max(longest, 1 / narrowing.min())
                bump = Bump(bump.place(centre), bump.factor @ root @ (axes * narrowing), 0.0)
            bumps.append(replace(bump, log_mass=np.log(mass + 1)))
        self.bumps, self.duration = bumps, np.pi / 2 * longest

    def are_joined(self) -> bool:
        """Whether the last round's glides link all bumps, as the parts of one ring are linked."""
        from scipy.sparse.csgraph import connected_components  # slow to import

        return connected_components(self._crossings >= LEAST_CROSSINGS)[0] == 1

    def necks(self, draws: Draws) -> tuple[float, list[Bump]]:
        """The share of the draws that lie in necks, and a bump for each bump's neck.

        Glides get only a little way into a funnel's neck, and jumps never aim at it. Unless few
        draws lie even at its entrance, much mass may lie unseen beyond.
        """
        dim = self._target.dim
        x, score = (values.reshape(-1, dim) for values in draws)
        labels = self._log_shares(x)[0].argmax(0)
        pulls = self._by_label(labels)(_pull, score)
        # For a Gaussian these are chi-squared, with the mean dim.
        squares = (pulls**2).sum(1)
        limit = 2 * dim + NARROWNESS**2 * min(dim + 4, NECK_DIRECTIONS)
        in_neck = squares > limit * max(1, np.median(squares) / dim)
        found = []
        for label, count in enumerate(np.bincount(labels[in_neck])):
            if count and count >= in_neck.sum() / (2 * len(self.bumps)):
                rows = in_neck & (labels == label)
                found.append(self._neck_bump(self.bumps[label], x[rows], pulls[rows]))
        return float(in_neck.mean()), found

    def _neck_bump(self, bump: Bump, x: Floats, pulls: Floats) -> Bump:
        """For the nearer half of a neck's draws, since a banana has a neck at each end."""
        z = bump.standardise(x)
        near = np.argsort(((z - self._rng.choice(z)) ** 2).sum(1))[: len(z) // 2 + 1]
        bends, axes = np.linalg.eigh(pulls[near].T @ pulls[near] / len(near))
        factor = bump.factor @ (axes * bends.clip(1, 1e4) ** -0.5)
        return Bump(x[near].mean(0), factor, np.log(len(near)))

    @property
    def _odds(self) -> Floats:
        """Of proposing each bump. A floor lets a bump that was misjudged be found out."""
        log_masses = np.array([bump.log_mass for bump in self.bumps])
        odds = np.exp(log_masses - log_masses.max())
        return 0.8 * odds / odds.sum() + 0.2 / len(odds)

    def _proposals(self, n: int) -> Floats:
        labels = self._rng.choice(len(self.bumps), n, p=self._odds)
        z = self._rng.standard_normal((n, self._target.dim))
        z *= self._rng.choice(WIDTHS, (n, 1), p=WIDTH_SHARES)
        return self._by_label(labels)(Bump.place, z)

    def _log_shares(self, x: Floats) -> tuple[Floats, Floats]:
        """Each bump's share of the proposals' density (k, n), and that density, as logarithms."""
        squares = np.array([(bump.standardise(x) ** 2).sum(1) for bump in self.bumps])
        heights = np.log(WIDTH_SHARES) - x.shape[1] * np.log(WIDTHS)
        logs = _log_sum(heights[:, None, None] - squares / (2 * WIDTHS**2)[:, None, None])
        logs += (np.log(self._odds) - [bump.log_volume for bump in self.bumps])[:, None]
        total = _log_sum(logs)
        return logs - total, total

    def _by_label(self, labels: np.ndarray) -> Callable[..., Floats]:
        """A map that applies a function of (bump, rows) to each bump's own rows."""
        groups = [(self.bumps[k], np.flatnonzero(labels == k)) for k in np.unique(labels)]

        def apply(function: Callable[[Bump, Floats], Floats], rows: Floats) -> Floats:
            if len(groups) == 1:
                return function(groups[0][0], rows)
            result = np.empty_like(rows)
            for bump, own in groups:
                result[own] = function(bump, rows.take(own, axis=0))
            return result

        return apply

    def _accept(self, trial: Cloud, log_odds: Floats) -> float:
        chances = _chances(log_odds + trial.log_density - self.cloud.log_density)
        self.cloud = self.cloud.where(self._rng.random(len(chances)) < chances, trial)
        return float(chances.mean())

    def _jump(self) -> None:
        trial = Cloud.at(self._target, self._proposals(len(self.cloud.x)))
        if not self.met_boundary and np.isinf(trial.log_density).any():
            self.met_boundary = bool(self._target.is_outside_support(trial.x).any())
        before, after = np.split(self._log_shares(np.r_[self.cloud.x, trial.x])[1], 2)
        self._jump_rate = self._accept(trial, before - after)

    def _glide(self) -> None:
        rng, trial, n = self._rng, self.cloud, len(self.cloud.x)
        shares = self._log_shares(trial.x)[0]
        labels = (shares + rng.gumbel(size=shares.shape)).argmax(0)
        by_label = self._by_label(labels)
        leaps = int(
            np.clip(np.ceil(self.duration * rng.uniform(0.7, 1.6) / self._step), 1, MOST_LEAPS)
        )
        # Unequal steps avoid resonance, and the short ones get into narrow necks.
        step = self._step * rng.uniform(0.05, 1.3, (n, 1)) ** 0.5
        first = momentum = rng.standard_normal(trial.x.shape)
        for leap in range(leaps + 1):
            pull = by_label(_pull, trial.score)
            momentum = momentum + step * pull * (0.5 if leap in (0, leaps) else 1)
            if leap < leaps:
                velocity = by_label(lambda bump, rows: rows @ bump.factor.T, momentum)
                trial = Cloud.at(self._target, trial.x + step * velocity)
        log_odds = (first**2 - momentum**2).sum(1) / 2
        # Shorter steps would not help a glide that ends outside the support, or in another bump.
        inside = max(np.isfinite(trial.log_density).mean(), 0.3 if self.met_boundary else 1)
        rate = _chances(log_odds + trial.log_density - self.cloud.log_density).mean() / inside
        ends = self._log_shares(trial.x)[0]
        self._accept(trial, log_odds + (ends - shares)[labels, np.arange(n)])
        moved = (self.cloud.x == trial.x).all(1)
        np.add.at(self._crossings, (shares.argmax(0)[moved], ends.argmax(0)[moved]), 1)
        self._step = min(self._step * np.exp(min(rate, 1) - AIMED_ACCEPTANCE), 1.2)


def _pull(bump: Bump, score: Floats) -> Floats:
    """The score in the bump's own coordinates."""
    return score @ bump.factor


def _log_sum(logs: Floats) -> Floats:
    """Over the first axis. It is several times faster than `np.logaddexp.reduce`."""
    top = logs.max(0)
    return top + np.log(np.exp(np.maximum(logs - top, -40)).sum(0))


def _chances(log_odds: Floats) -> Floats:
    """Of acceptance, by the Metropolis rule."""
    return np.exp(np.fmax(np.minimum(log_odds, 0), -np.inf))


def _moments(rows: Floats, weights: Floats) -> tuple[Floats, Floats]:
    mean = weights @ rows
    return mean, ((rows - mean).T * weights) @ (rows - mean)
