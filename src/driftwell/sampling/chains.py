"""Metropolis-adjusted moves of all particles at once, which leave the target exactly in place."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.particles.log_density import LogDensity
from driftwell.sampling.modes import Bump, Cloud

# One jump in ten is drawn from a bump that is this much wider, which covers heavier tails.
WIDE_SHARE, WIDENING = 0.1, 2.0
AIMED_ACCEPTANCE, MOST_LEAPS = 0.85, 48
# While this share of jumps succeeds, the bumps fit so well that few gradient moves are needed.
GOOD_JUMPS = 0.7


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
        states = []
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
            bumps.append(bump._replace(log_mass=np.log(mass + 1)))
        self.bumps, self.duration = bumps, np.pi / 2 * longest

    @property
    def _odds(self) -> Floats:
        """Of proposing each bump. A floor lets a bump that was misjudged be found out."""
        log_masses = np.array([bump.log_mass for bump in self.bumps])
        odds = np.exp(log_masses - log_masses.max())
        return 0.8 * odds / odds.sum() + 0.2 / len(odds)

    def _proposals(self, n: int) -> Floats:
        labels = self._rng.choice(len(self.bumps), n, p=self._odds)
        z = self._rng.standard_normal((n, self._target.dim))
        z[self._rng.random(n) < WIDE_SHARE] *= WIDENING
        return self._by_label(labels, z, Bump.place)

    def _log_shares(self, x: Floats) -> tuple[Floats, Floats]:
        """Each bump's share of the proposals' density (k, n), and that density, as logarithms."""
        squares = np.array([(bump.standardise(x) ** 2).sum(1) for bump in self.bumps])
        wide = np.log(WIDE_SHARE) - x.shape[1] * np.log(WIDENING) - squares / (2 * WIDENING**2)
        logs = np.logaddexp(np.log1p(-WIDE_SHARE) - squares / 2, wide)
        logs += (np.log(self._odds) - [bump.log_volume for bump in self.bumps])[:, None]
        total = np.logaddexp.reduce(logs)
        return logs - total, total

    def _by_label(
        self, labels: np.ndarray, rows: Floats, function: Callable[[Bump, Floats], Floats]
    ) -> Floats:
        if len(self.bumps) == 1:
            return function(self.bumps[0], rows)
        result = np.empty_like(rows)
        for label, bump in enumerate(self.bumps):
            result[labels == label] = function(bump, rows[labels == label])
        return result

    def _accept(self, trial: Cloud, log_odds: Floats) -> float:
        log_odds = np.nan_to_num(log_odds + trial.log_density - self.cloud.log_density, nan=-np.inf)
        self.cloud = self.cloud.where(-self._rng.exponential(size=len(log_odds)) < log_odds, trial)
        return float(np.exp(np.minimum(log_odds, 0)).mean())

    def _jump(self) -> None:
        trial = Cloud.at(self._target, self._proposals(len(self.cloud.x)))
        self.met_boundary |= bool(np.isinf(trial.log_density).any())
        before, after = np.split(self._log_shares(np.r_[self.cloud.x, trial.x])[1], 2)
        self._jump_rate = self._accept(trial, before - after)

    def _glide(self) -> None:
        rng, trial, n = self._rng, self.cloud, len(self.cloud.x)
        shares = self._log_shares(trial.x)[0]
        labels = (shares + rng.gumbel(size=shares.shape)).argmax(0)
        leaps = int(
            np.clip(np.ceil(self.duration * rng.uniform(0.7, 1.6) / self._step), 1, MOST_LEAPS)
        )
        # Unequal steps avoid resonance, and the short ones get into narrow necks.
        step = self._step * rng.uniform(0.05, 1.3, (n, 1)) ** 0.5
        first = momentum = rng.standard_normal(trial.x.shape)
        for leap in range(leaps + 1):
            pull = self._by_label(labels, trial.score, lambda bump, rows: rows @ bump.factor)
            momentum = momentum + step * pull * (0.5 if leap in (0, leaps) else 1)
            if leap < leaps:
                velocity = self._by_label(labels, momentum, lambda bump, rows: rows @ bump.factor.T)
                trial = Cloud.at(self._target, trial.x + step * velocity)
        log_odds = (first**2 - momentum**2).sum(1) / 2
        log_odds += (self._log_shares(trial.x)[0] - shares)[labels, np.arange(n)]
        # A glide that ends outside the support says nothing of the step's accuracy.
        inside = max(np.isfinite(trial.log_density).mean(), 0.3 if self.met_boundary else 1)
        rate = self._accept(trial, log_odds) / inside
        self._step = min(self._step * np.exp(min(rate, 1) - AIMED_ACCEPTANCE), 1.2)


def _moments(rows: Floats, weights: Floats) -> tuple[Floats, Floats]:
    mean = weights @ rows
    return mean, ((rows - mean).T * weights) @ (rows - mean)
