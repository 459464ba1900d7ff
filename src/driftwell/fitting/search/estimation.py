"""Maximises the likelihood at ever finer levels, until a finer one leaves the estimates alone."""

import math
import time
from concurrent.futures import Executor
from dataclasses import dataclass, replace

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.core.progress import Report
from driftwell.fitting.objective import Objective, Objectives
from driftwell.fitting.search.accuracy import Accuracy, accuracy_of, curvature_mismatch
from driftwell.fitting.search.climb import Climb
from driftwell.fitting.search.scores import Linearisation

# Once some level is within a standard error, a method that is this much further off is no use.
HOPELESS = 10.0
# Newton's step is exact enough over this many standard errors.
SHORT_STEP = 0.5
UNMEASURED = Accuracy(math.inf, math.inf)


class OutOfTime(Exception):
    """An evaluation was asked for after the deadline."""


@dataclass(frozen=True)
class Summit:
    """Where a climb ended, what the finer method found there, and the estimates that follow."""

    level: int
    climb: Climb
    finer: Linearisation
    accuracy: Accuracy

    def with_error_of_at_least(self, error: float) -> Summit:
        worst = max(self.accuracy.estimates, error)
        return replace(self, accuracy=self.accuracy._replace(estimates=worst))

    def estimates(self) -> tuple[Floats, float]:
        """Takes the finer method's last small step on trust, and returns the value there too."""
        step = self.climb.information.covariance @ self.finer.gradient
        gain = self.finer.gradient @ step / 2
        if 2 * gain > (2 * SHORT_STEP) ** 2 or self.climb.is_blocked.any():
            return self.finer.vector, self.finer.value
        return self.climb.moved(self.finer.vector, step), self.finer.value + gain


class Estimation:
    """`best` is the most accurate summit so far, or else where the first climb has got to."""

    def __init__(
        self,
        objectives: Objectives,
        bounds: Floats,
        deadline: float,
        threads: Executor,
        report: Report,
    ) -> None:
        self._objectives, self._bounds, self._threads = objectives, bounds, threads
        self._deadline, self._report = deadline, report
        self._summits: list[Summit] = []
        self._climbs: list[Climb] = []

    @property
    def best(self) -> Summit | None:
        begun = (climb for climb in self._climbs[:1] if climb.has_begun)
        summits = self._summits or [Summit(0, climb, climb.here, UNMEASURED) for climb in begun]
        return min(summits, key=lambda summit: summit.accuracy.estimates, default=None)

    def _tick(self) -> None:
        if self.best and time.perf_counter() > self._deadline:
            raise OutOfTime

    def run(self, start: Floats, tol: float) -> None:
        first = self._climb_on(self._objectives[0][0])
        self._objectives.require_possible(first.terms(start, start), "at the starting values")
        vector, steps, top = start, None, None
        for level in range(len(self._objectives)):
            coarse, fine = map(self._climb_on, self._objectives[level])
            least = min((summit.accuracy.estimates for summit in self._summits), default=None)
            self._report(
                f"fitting by {coarse.objective}", level / len(self._objectives), least, None
            )
            if not _begins(coarse, vector, steps):
                continue
            distance = np.linalg.norm(coarse.here.gradient @ top.information.moves) if top else 0
            if least is not None and least < 1 and distance > HOPELESS * max(least, tol):
                return
            # A top that a coarser method found serves on, while this one's is a short step away.
            if (
                not (top and top.is_at_rest and top.information.is_free.all())
                or distance > SHORT_STEP
            ):
                coarse.run()
                top, vector, steps = coarse, coarse.here.vector, coarse.here.steps
            if not _begins(fine, vector, steps):
                continue
            summit = Summit(
                level, top, fine.here, accuracy_of(coarse.here, fine.here, top.information)
            )
            if summit.accuracy.estimates <= tol and fine is not top:
                if (mismatch := curvature_mismatch(top, fine if coarse is top else coarse)) > tol:
                    top = None
                summit = summit.with_error_of_at_least(mismatch)
            self._summits.append(summit)
            error = summit.accuracy.estimates
            # A climb along a ridge that never ends would do the same at every level.
            if error <= tol and (summit.climb.is_at_rest or error < tol / 100):
                self._summits = [summit]
                return

    def _climb_on(self, objective: Objective) -> Climb:
        """One level's finer method is the next one's own, and keeps what it has evaluated."""
        known = next((climb for climb in self._climbs if climb.objective == objective), None)
        if known is None:
            self._climbs.append(known := Climb(objective, self._bounds, self._threads, self._tick))
        return known


def _begins(climb: Climb, vector: Floats, steps: Floats | None) -> bool:
    """Begins at the vector, unless the climb is there already or the likelihood there is zero."""
    if climb.has_begun and climb.here.vector is vector:
        return True
    if is_possible := bool(np.isfinite(climb.value(vector, vector))):
        climb.begin(vector, steps)
    return is_possible
