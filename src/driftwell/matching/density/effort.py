"""Decides how many rounds of training each sweep gets, and each window within it."""

from typing import NamedTuple, Self

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.matching.density.check import Check, smoothed
from driftwell.matching.density.path import DensityPath
from driftwell.matching.density.training import ROUND_STEPS, WindowTask
from driftwell.matching.training.budget import LAST_SWEEP, PLANNED_SHARE, Budget

# The first sweep takes about this many rounds a window.
FIRST_ROUNDS = 5
# It trains longer after a window that added this error, and is no longer rough after this.
ROUGH_DIVERGENCE, HARD_DIVERGENCE = 0.05, 0.2
# A window takes this many rounds even in a hurry.
LEAST_ROUNDS = 3
# The error falls about as rounds^-CONVERGENCE_ORDER, and a sweep aims at this share of `tol`.
CONVERGENCE_ORDER, AIM = 1.5, 0.5
# At best, it falls with this order.
HOPEFUL_ORDER = 3.0
# The error of the window before changes a window's planned rounds by a factor within these limits.
CORRECTIONS = 0.7, 2.5
# A window whose error passes this multiple of the aim is trained further, out of this reserve.
RETRY_EXCESS, RESERVE = 1.4, 0.25
# A further try multiplies the rounds by this. Past this multiple of that error it needs no reserve.
RETRY, FAR_OFF = 2.0, 5.0
# A sweep that starts afresh trains between these multiples of the one before.
LEAST_GROWTH, MOST_GROWTH = 2.0, 12.0
# After a rough sweep even this will do, since the next one starts from trained features.
GROWTH_AFTER_ROUGH = 1.1
# With no limit from the user, no sweep after the first takes the total past this.
USUAL_MOST_STEPS = 500_000


class FirstEffort(NamedTuple):
    """A quick first sweep, which gives a whole answer and shows where the law is hard to follow."""

    multiple: int

    def longest(self, t: float) -> float:
        """Returns the most that a window from t may last."""
        return np.inf

    def is_rough(self, checks: list[Check]) -> bool:
        """Long windows, few paths and a brief check will do, until the law proves hard."""
        return self.multiple == 1 and not any(
            c.path_divergence > HARD_DIVERGENCE for c in checks[-2:]
        )

    def further_rounds(
        self, task: WindowTask, check: Check, checks: list[Check], budget: Budget
    ) -> float:
        """Returns the rounds of another try at a window that has had this `check`, or zero."""
        return self.rounds(task, [*checks, check], budget) if check.is_astray(checks) else 0

    def rounds(self, task: WindowTask, checks: list[Check], budget: Budget) -> float:
        """`checks` are those of the windows before. The first has none to start from."""
        hardness = np.clip(checks[-1].path_divergence / ROUGH_DIVERGENCE, 1, 9) if checks else 4
        usual = self.multiple * FIRST_ROUNDS * np.sqrt(hardness)
        share = min(affordable_rounds(budget, task.windows_left)) / task.windows_left
        # If no better sweep could follow, this one takes all there is.
        is_last = len(checks) > 1 and share < LAST_SWEEP * usual
        return share if is_last else min(usual, share)


class PlannedEffort(NamedTuple):
    """The rounds that a sweep should have taken by each of the last sweep's times.

    Attributes:
        aims: an error that is small enough, and the least that this sweep can hope for, if more.
        growth: the multiple of the last sweep's rounds that this one takes.
        least_growth: with less than that, a repair of the last sweep gains more.
        is_cut_short: whether `max_time` set the total.
    """

    times: Floats
    totals: Floats
    aims: Floats
    growth: float
    least_growth: float
    is_cut_short: bool

    @classmethod
    def after(cls, last: DensityPath, budget: Budget, tol: float) -> Self:
        """Gives more rounds to the windows that added more error."""
        in_time, in_steps = affordable_rounds(budget, len(last.trained))
        most = min(in_time, in_steps) / (1 + RESERVE)
        needed = last.rounds * (last.error.figure / (AIM * tol)) ** (1 / CONVERGENCE_ORDER)
        wanted = np.clip(needed, LEAST_GROWTH * last.rounds, MOST_GROWTH * last.rounds)
        # If this sweep would leave too little for a better one, it takes more of what there is.
        total = min(most, max(wanted, 1.5 * needed) if most < 3 * wanted else wanted)

        rounds, added = np.array([each.record[:2] for each in last.trained]).T
        shares = rounds * np.exp(smoothed(np.log(added + 1e-12)) / (1 + CONVERGENCE_ORDER))
        # Each window also trains the features that the later ones start from, and a rough
        # sweep's worst window says little of how much it needs.
        shares = shares.clip(np.median(shares) * 0.7, np.median(shares) * 4)
        totals = np.r_[0, np.cumsum(shares)] / shares.sum() * total
        hope = last.error.estimate * (last.rounds / max(total, 1)) ** HOPEFUL_ORDER
        aims = AIM * np.array([tol, max(tol, hope)])
        is_cut_short = total == most and in_time <= in_steps
        is_rough = last.rounds < 2 * FIRST_ROUNDS * len(last.trained)
        growths = total / last.rounds, GROWTH_AFTER_ROUGH if is_rough else LEAST_GROWTH
        return cls(last.error.times, totals, aims, *growths, is_cut_short)

    def is_rough(self, checks: list[Check]) -> bool:
        return False

    def longest(self, t: float) -> float:
        """Where the last sweep needed short windows, this one does too."""
        nearby = np.diff(self.times)[np.searchsorted(self.times[1:], t, side="right") :][:2]
        return float(nearby.max())

    @property
    def is_worthwhile(self) -> bool:
        return self.growth >= self.least_growth

    def rounds(self, task: WindowTask, checks: list[Check], budget: Budget) -> float:
        """Corrects the plan by the last window's error, as far as later windows can spare it."""
        planned, spare = self._planned_and_spare(task, budget)
        excess = (checks[-1].cautious_estimate if checks else self.aims) / self.aims
        for_tol, for_hope = np.clip(excess ** (1 / CONVERGENCE_ORDER), *CORRECTIONS)
        correction = max(min(for_tol, 1), for_hope)
        return min(planned * correction, planned + spare / 2)

    def further_rounds(
        self, task: WindowTask, check: Check, checks: list[Check], budget: Budget
    ) -> float:
        """The worst window sets the solution's error, and later ones inherit some of it."""
        planned, spare = self._planned_and_spare(task, budget)
        inherited = checks[-1].cautious_estimate if checks else 0
        excess = check.cautious_estimate / max(RETRY_EXCESS * self.aims[1], inherited)
        if check.is_astray(checks):
            return planned
        if excess > FAR_OFF:
            return min(RETRY * planned, planned + spare / 2)
        return min(RETRY * planned, spare / 2) if excess > 1 and spare > planned else 0

    def _planned_and_spare(self, task: WindowTask, budget: Budget) -> tuple[float, float]:
        """If the budget falls short of the plan, this window and all later ones share the loss."""
        span = np.array(task.window[:2])
        before, after = np.interp(span, self.times, self.totals)
        windows = max(1, int((self.times > span.mean()).sum()) - 1)
        most, left = min(affordable_rounds(budget, windows)), self.totals[-1] - before
        return (after - before) * min(1, most / left), max(0, most - left)


def affordable_rounds(
    budget: Budget, windows: float, share: float = PLANNED_SHARE
) -> tuple[float, float]:
    """Returns the rounds for which there is time, over so many windows, and steps."""
    left = USUAL_MOST_STEPS - budget.steps if budget.is_open_ended else budget.steps_left
    return budget.steps_in_time(windows, share) * windows / ROUND_STEPS, left / ROUND_STEPS
