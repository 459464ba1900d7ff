"""Runs many Markov chains side by side, whose moves leave the target exactly invariant."""

from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Floats, Rng, Scalar, take
from driftwell.particles.log_density import LogDensity, ScoredPoints
from driftwell.sampling.approximation.mixture import Mixture, drawn_labels

# The aim is above HMC's usual 0.65, since one step size must serve all chains.
AIMED_ACCEPTANCE, MOST_STEPS = 0.88, 64
# A quarter of a period, pi / 2, gives independent draws of a Gaussian. A little more makes them
# antithetic, which sharpens the means.
DURATION = 1.9
# While this share of independent proposals is accepted, few of the costly HMC steps are needed.
GOOD_ACCEPTANCE = 0.7
# This share of the chains takes far shorter steps than the rest.
SHORT_SHARE = 0.1
# Where the density jumps to zero, this share of the trajectories is to end in its support.
AIMED_INSIDE = 0.4
# A trajectory has diverged if it gains this much energy, as in Stan.
DIVERGENT_ENERGY = 1_000.0
# Two components are connected if this many HMC steps since the last refit went between them.
LEAST_CROSSINGS = 10


class Move(NamedTuple):
    """Holds the chains' points after a move, and marks those whose trajectory diverged in it."""

    x: Floats
    log_density: Floats
    score: Floats
    diverged: np.ndarray


class Chains:
    """Alternates two Metropolis moves, which are both guided by a mixture.

    An independence step proposes a fresh draw from the mixture, and so weighs the modes. A step
    of Hamiltonian Monte Carlo (HMC) runs in the coordinates that make the chain's component white.
    """

    def __init__(self, target: LogDensity, mixture: Mixture, size: int, rng: Rng) -> None:
        self._target, self._rng, self.mixture = target, rng, mixture
        self._step_size, self._duration = 0.7 * target.dim**-0.25, DURATION
        self._crossings = np.zeros((len(mixture.components),) * 2, int)
        self.moves, self._tuning_steps, self.met_boundary = 0, 0, False
        self._acceptance, self._reach = 1.0, 1.0
        first = target(mixture.proposals(size, rng, is_wide=False))
        first = take(first, np.resize(np.flatnonzero(np.isfinite(first.log_density)), size))
        # Neighbouring chains form a group for R-hat, and groups must start apart.
        labels = mixture.log_shares(first.x)[0].argmax(0)
        self.points = take(first, np.lexsort((first.log_density, labels)))

    def move(self) -> Move:
        self.moves += 1
        diverged = np.zeros(len(self.points.x), bool)
        # A proposal is worth its gradient if it moves a chain as often as one step of HMC does.
        is_worthwhile = self._acceptance >= min(self._step_size / self._duration, GOOD_ACCEPTANCE)
        if is_worthwhile or len(self.mixture.components) > 1 or self.moves % 8 == 1:
            self._acceptance = self.independence_step()
        if self._acceptance < GOOD_ACCEPTANCE or self.moves % 4 == 0:
            diverged = self.hmc_step()
        return Move(*self.points, diverged)

    def independence_step(self) -> float:
        """Proposes a draw from the mixture to each chain, and returns the acceptance rate."""
        trial = self._target(self.mixture.proposals(len(self.points.x), self._rng))
        if not self.met_boundary and np.isinf(trial.log_density).any():
            self.met_boundary = self._meets_boundary(trial)
        before, after = np.split(self.mixture.log_shares(np.r_[self.points.x, trial.x])[1], 2)
        chances = self._chances(trial, before - after)
        self.points = self.points.replaced(self._rng.random(len(chances)) < chances, trial)
        return float(chances.mean())

    def hmc_step(self) -> np.ndarray:
        """Takes each chain along one trajectory, and returns which ones diverged.

        The motion in a standard Gaussian is a rotation, which is followed exactly. Only the rest
        of the force limits the step (split HMC, Shahbaba et al., 2014).
        """
        rng, mixture, trial, n = self._rng, self.mixture, self.points, len(self.points.x)
        shares = self._log_shares(trial.x)
        labels = drawn_labels(shares, rng)
        duration = self._reach * self._duration * rng.uniform(0.8, 1.2)
        # Long trajectories are wasted before the mixture has been refitted a few times.
        most = min(8 + 2 * self.moves, MOST_STEPS)
        steps = int(min(duration / self._step_size + rng.random(), most)) or 1
        # Unequal steps avoid resonance, and a few far shorter ones free chains from steep places.
        step = min(duration / steps, 2 * self._step_size) * rng.uniform(0.8, 1.2, (n, 1))
        step *= np.minimum(rng.random((n, 1)) / SHORT_SHARE, 1) ** 2
        cos, sin = np.cos(step), np.sin(step)
        z = mixture.standardise(labels, trial.x)
        start = placed = mixture.place(labels, z)
        first = momentum = rng.standard_normal(z.shape)
        for count in range(steps + 1):
            force = placed.whiten_score(trial.score) + z
            momentum = momentum + force * (step / 2 if count in (0, steps) else step)
            if count < steps:
                z, momentum = cos * z + sin * momentum, cos * momentum - sin * z
                placed = mixture.place(labels, z)
                trial = self._target(placed.x)
        log_odds = (first**2 - momentum**2).sum(1) / 2 + placed.log_volume - start.log_volume
        is_inside = np.isfinite(trial.log_density) | (not self.met_boundary)
        gain = self.points.log_density - trial.log_density - log_odds
        diverged = is_inside & ~(gain < DIVERGENT_ENERGY)
        # A trajectory that leaves the support needs to be shorter, and not to have shorter steps.
        self._reach = min(self._reach * np.exp(is_inside.mean() - AIMED_INSIDE), 1)
        if is_inside.any():
            self._tune(self._chances(trial, log_odds)[is_inside].mean(), diverged)
        ends = self._log_shares(trial.x)
        moved = rng.random(n) < self._chances(trial, log_odds + (ends - shares)[labels, range(n)])
        self.points = self.points.replaced(moved, trial)
        np.add.at(self._crossings, (shares.argmax(0)[moved], ends.argmax(0)[moved]), 1)
        return diverged

    def refit(self, x: Floats, scores: Floats) -> None:
        """Fits the mixture and the trajectories' duration to draws (n, d) and their scores."""
        few = x[self._rng.permutation(len(x))[:512]]
        mixture = self.mixture.refitted(x, scores, self.met_boundary, self._rng)
        if len(mixture.components) > 1 and self.are_connected():
            # Several Gaussians along one funnel or ridge may be one hierarchical component.
            joined = Mixture(mixture.components[:1]).refitted(
                x, scores, self.met_boundary, self._rng
            )
            loss = np.mean(mixture.log_shares(few)[1] - joined.log_shares(few)[1])
            mixture = joined if loss < 0.2 + 0.05 * self._target.dim else mixture
        self.mixture, x = mixture, few
        z = self.mixture.standardise(self._log_shares(x).argmax(0), x)
        # What the fit cannot make Gaussian is wider than one, and takes longer to cross.
        self._duration = DURATION * max(1, np.quantile(np.abs(z), 0.9, axis=0).max() / 1.645 - 0.1)
        self._tuning_steps = 0
        self._crossings = np.zeros((len(mixture.components),) * 2, int)

    def are_connected(self) -> bool:
        """Tells whether HMC steps link all components, as they do on a ring."""
        links = self._crossings + self._crossings.T >= LEAST_CROSSINGS
        return bool(
            np.linalg.matrix_power(links | np.eye(len(links), dtype=bool), len(links)).all()
        )

    def _tune(self, acceptance: float, diverged: np.ndarray) -> None:
        """Adapts the step size, by less and less after each refit."""
        self._tuning_steps += 1
        # With this weight, long steps cannot keep up a share of divergences over a hundredth.
        shortfall = AIMED_ACCEPTANCE - acceptance + min(20 * diverged.mean(), 0.3)
        self._step_size *= np.exp(-shortfall * min(2, 3 / np.sqrt(self._tuning_steps)))
        self._step_size = min(self._step_size, DURATION)

    def _meets_boundary(self, trial: ScoredPoints) -> bool:
        return bool(self._target.is_outside_support(trial.x[np.isinf(trial.log_density)]).any())

    def _log_shares(self, x: Floats) -> Floats:
        is_alone = len(self.mixture.components) == 1
        return np.zeros((1, len(x))) if is_alone else self.mixture.log_shares(x)[0]

    def _chances(self, trial: ScoredPoints, log_proposal_ratio: Scalar) -> Floats:
        """Returns the Metropolis-Hastings acceptance probabilities. An undefined one is zero."""
        log_odds = log_proposal_ratio + trial.log_density - self.points.log_density
        return np.exp(np.fmax(np.minimum(log_odds, 0), -np.inf))
