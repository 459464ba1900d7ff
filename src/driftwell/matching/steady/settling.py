"""Simulates an SDE until its paths have forgotten where they began."""

from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Floats, Rng
from driftwell.core.errors import SolveError
from driftwell.distributions.population import Population
from driftwell.equations.drift_diffusion import DriftDiffusion
from driftwell.equations.paths.attractors import RUNS_OFF, Attractors
from driftwell.equations.rates import mixing_rate
from driftwell.matching.density.frame import embedded
from driftwell.matching.density.paths import Stepping
from driftwell.matching.density.planning import MIXING, pilot_paths
from driftwell.matching.training.budget import Budget

PATHS = 2_048
# The simulation lasts between these many windows, and takes at most this share of the time.
LEAST_WINDOWS, MOST_WINDOWS, TIME_SHARE = 8, 1_024, 0.2
# Paths have forgotten a time once it explains less than this share of any later variance.
FORGOTTEN = 0.06
# A law that widens by this factor each time that its age doubles, so many times over, runs off.
WIDENING, WIDENINGS = 1.25, 3


class Settled(NamedTuple):
    """Points of the steady law, and the length of a window of time.

    Attributes:
        memory: the slowest relaxation time, in windows.
        has_mixed: whether the simulation was long enough for the paths to forget their starts.
    """

    x: Floats
    span: float
    stepping: Stepping
    memory: float
    has_mixed: bool

    def later(self, equation: DriftDiffusion, threads: Executor, rng: Rng) -> Settled:
        """Carries the points through one window."""
        starts = Population(self.x, np.ones(len(self.x)))
        stepping, paths = pilot_paths(equation, self.stepping, 0.0, self.span, starts, threads, rng)
        ends = Population(equation.domain.fold(paths[-1]), starts.weights).finite()
        if ends.weights.mean() < 0.99:
            raise SolveError(RUNS_OFF)
        return self._replace(x=ends.x, stepping=stepping)

    def multiplied(self, n: int, equation: DriftDiffusion, threads: Executor, rng: Rng) -> Settled:
        """Returns at least n points, as copies that a window has taken apart."""
        copies = rng.permutation(np.tile(self.x, (-(-n // len(self.x)), 1)))
        return self._replace(x=copies).later(equation, threads, rng)


def settled(
    equation: DriftDiffusion, attractors: Attractors, budget: Budget, threads: Executor, rng: Rng
) -> Settled:
    """Paths begin at every attractor that is known, so that a slow exchange between them shows."""
    groups, stepping = attractors.groups, Stepping.of(equation)
    own, others = (np.resize(x, (PATHS // 2, equation.dim)) for x in (groups[0], np.vstack(groups)))
    x, spreads, age = rng.permutation(np.r_[own, others]), list[Floats](), 0
    # The first points are too few to have a covariance, so they are scattered.
    timeless = equation.restated(t1=np.inf)
    scattered = x + 0.3 * x.std(0) * rng.standard_normal(x.shape)
    span = MIXING[1] / mixing_rate(timeless, 0.0, equation.domain.fold(scattered))
    state = Settled(x, span, stepping, np.inf, False)
    while True:
        before, lag = state.x, max(age, LEAST_WINDOWS // 2)
        for _ in range(lag):
            state = state.later(equation, threads, rng)
        age, share = age + lag, _remembered(equation, before, state.x)
        spreads.append(np.subtract(*np.quantile(state.x, [0.9, 0.1], 0)))
        memory = lag / max(-np.log(share.clip(FORGOTTEN / 4, 1)) / 2, 1e-3)
        if age >= LEAST_WINDOWS and share < FORGOTTEN:
            return state._replace(memory=memory, has_mixed=True)
        if age >= MOST_WINDOWS or budget.exhausted or 2 * budget.share_used > TIME_SHARE:
            break
    growths = np.divide(spreads[1:], spreads[:-1])[-WIDENINGS:]
    if len(growths) == WIDENINGS and age >= MOST_WINDOWS / 8 and (growths > WIDENING).all(0).any():
        raise SolveError(RUNS_OFF)
    return state._replace(memory=memory)


def _remembered(equation: DriftDiffusion, before: Floats, after: Floats) -> np.float64:
    """Returns the largest share of a coordinate's or a square's variance that the past explains."""
    features = []
    for x in (before, after):
        # Ranks give a heavy tail no more say than the bulk has.
        ranks = embedded(equation.domain, x).argsort(0).argsort(0) / len(x) - 0.5
        both = np.c_[ranks, ranks**2]
        features.append((both - both.mean(0)) / both.std(0))
    shares = (features[0] @ np.linalg.lstsq(*features)[0]).var(0)
    chance = features[0].shape[1] / len(before)
    return (shares.max() - chance) / (1 - chance)
