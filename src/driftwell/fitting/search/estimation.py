"""Maximises the likelihood at ever finer levels, until a finer one leaves the estimates alone."""

import math
import time
from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.core.progress import Report
from driftwell.fitting.objective import Objective, Objectives
from driftwell.fitting.search.accuracy import Accuracy, accuracy_of, curvature_mismatch
from driftwell.fitting.search.climb import FRESH_CURVATURE, Climb
from driftwell.fitting.search.scores import Linearisation

# Once some level is within a standard error, one that is this much worse ends the refinement.
HOPELESS = 10.0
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

    def estimates(self) -> tuple[Floats, float]:
        """Takes the finer method's last small step on trust, and returns the value there too."""
        step = self.climb.information.covariance @ self.finer.gradient
        gain = self.finer.gradient @ step / 2
        if 2 * gain > (3 * FRESH_CURVATURE) ** 2 or self.climb.is_blocked.any():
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
        self.evaluations = 0

    @property
    def best(self) -> Summit | None:
        begun = (climb for climb in self._climbs[:1] if climb.has_begun)
        summits = self._summits or [Summit(0, climb, climb.here, UNMEASURED) for climb in begun]
        return min(summits, key=lambda summit: summit.accuracy.estimates, default=None)

    def _tick(self) -> None:
        self.evaluations += 1
        if self.best and time.perf_counter() > self._deadline:
            raise OutOfTime

    def run(self, start: Floats, tol: float) -> None:
        first = self._climb_on(self._objectives[0][0])
        self._objectives.require_possible(first.terms(start, start), "at the starting values")
        vector, steps = start, None
        for level in range(len(self._objectives)):
            coarse, fine = map(self._climb_on, self._objectives[level])
            error = self.best.accuracy.estimates if self.best and self._summits else None
            self._report(
                f"fitting by {coarse.objective}", level / len(self._objectives), error, None
            )
            if not np.isfinite(coarse.value(vector, vector)):
                continue
            coarse.begin(vector, steps)
            coarse.run()
            vector, steps = coarse.here.vector, coarse.here.steps
            if not np.isfinite(fine.value(vector, vector)):
                continue
            if fine is not coarse:
                fine.begin(vector, steps)
            accuracy = accuracy_of(coarse.here, fine.here, coarse.information)
            if accuracy.estimates <= tol and fine is not coarse:
                worst = max(accuracy.estimates, curvature_mismatch(coarse, fine))
                accuracy = accuracy._replace(estimates=worst)
            self._summits.append(Summit(level, coarse, fine.here, accuracy))
            if HOPELESS * min(summit.accuracy.estimates for summit in self._summits) < min(
                accuracy.estimates, HOPELESS
            ):
                return
            # A climb along a ridge that never ends would do the same at every level.
            if accuracy.estimates <= tol and (coarse.is_at_rest or accuracy.estimates < tol / 100):
                self._summits = self._summits[-1:]
                return

    def _climb_on(self, objective: Objective) -> Climb:
        """One level's finer method is the next one's own, and keeps what it has evaluated."""
        known = next((climb for climb in self._climbs if climb.objective == objective), None)
        if known is None:
            self._climbs.append(known := Climb(objective, self._bounds, self._threads, self._tick))
        return known
