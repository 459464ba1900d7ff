"""Trains the worst windows of a finished sweep further.

The worst window sets a solution's error. Training it again leaves the other windows' laws as they
are, and so their errors too.
"""

from functools import partial
from typing import NamedTuple, Self

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.matching.density.check import window_limits
from driftwell.matching.density.effort import CONVERGENCE_ORDER, affordable_rounds
from driftwell.matching.density.sweep import DensitySweeper, Swept
from driftwell.matching.density.training import LogDensity
from driftwell.matching.training.budget import Budget

# A repair brings each window's upper limit to this share of `tol`, if the budget allows.
AIM = 0.45
# A window takes at most this multiple of the rounds that it has had.
MOST_MULTIPLE = 4.0
# In rounds, a repair costs this much, each window on the way this, and each that it trains this.
FIXED_COST, PASSING_COST, WINDOW_COST = 30.0, 0.6, 5.0
# The check of a window costs this share of its training.
CHECK_COST = 0.25
# A repair can stop at any window, so it plans for nearly all of `max_time`.
PLANNED_SHARE = 0.99


class Repair(NamedTuple):
    """Each window's further rounds, and whether those should bring the sweep within `tol`."""

    rounds: Floats
    is_enough: bool

    @classmethod
    def of(cls, last: Swept, budget: Budget, tol: float) -> Self:
        """Brings the worst windows down to one level, the lowest that the budget allows."""
        taken = np.array([each.record.rounds for each in last.path.trained])
        limits, most = window_limits(last.checks), min(affordable_rounds(budget, 1, PLANNED_SHARE))
        for level in np.unique(np.r_[AIM * tol, limits].clip(AIM * tol)):
            multiples = (limits / level) ** (1 / CONVERGENCE_ORDER) * (limits > level)
            rounds = np.trim_zeros(np.ceil(taken * multiples.clip(max=MOST_MULTIPLE)), "b")
            overhead = PASSING_COST * len(rounds) + WINDOW_COST * np.count_nonzero(rounds)
            if FIXED_COST + overhead + (1 + CHECK_COST) * rounds.sum() <= most:
                break
        return cls(rounds, bool(level < 0.9 * tol and 0 < multiples.max() <= MOST_MULTIPLE))

    def made(self, sweeper: DensitySweeper, last: Swept) -> Swept:
        """Keeps each window that has become better."""
        trained, checks = list(last.path.trained), list(last.checks)
        points, optimiser, has_changed = sweeper.first_points(), None, False
        before: LogDensity = sweeper.start.log_density
        for k, rounds in enumerate(np.r_[self.rounds, 0][: len(trained)].astype(int)):
            window, _, (taken, *_), _ = trained[k]
            size = sweeper.points_for(self.rounds[k : k + 2].max(initial=0))
            starts = points.enriched(before(points.x), size, sweeper.rng)
            task = sweeper.planner.task_for(window, before, starts, sweeper.threads, sweeper.rng)
            attempt = partial(sweeper.attempt, checks[k - 1] if k else None, False, task, optimiser)
            follows_change, has_changed = has_changed, False
            if rounds and not sweeper.budget.exhausted:
                check, optimiser, taken = attempt(taken, rounds)
                if has_changed := check.cautious_estimate < checks[k].cautious_estimate:
                    trained[k], checks[k] = sweeper.kept(task, check, taken), check
            if follows_change and not has_changed:
                # The bound on this window's paths was measured from the old law before it.
                renewed = attempt(0, 0)[0].path_divergence
                checks[k] = checks[k]._replace(path_divergence=renewed)
            if sweeper.budget.exhausted and not has_changed:
                break
            points, before = task.ends, partial(trained[k].window.host_log_density, 1.0)
        return sweeper.result(trained, checks)
