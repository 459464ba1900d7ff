"""Maximises the likelihood at ever finer levels, until a finer one no longer moves the estimates."""

import math
import time
from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.core.progress import Report
from driftwell.fitting.objective import Objectives
from driftwell.fitting.search.accuracy import Accuracy, accuracy_of
from driftwell.fitting.search.climb import FRESH_CURVATURE, Climb
from driftwell.fitting.search.scores import Linearisation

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
        self._climb: Climb | None = None
        self.evaluations = 0

    @property
    def best(self) -> Summit | None:
        if self._summits or not (self._climb and hasattr(self._climb, "information")):
            return min(self._summits, key=lambda summit: summit.accuracy.estimates, default=None)
        return Summit(0, self._climb, self._climb.here, UNMEASURED)

    def _tick(self) -> None:
        self.evaluations += 1
        if self.best and time.perf_counter() > self._deadline:
            raise OutOfTime

    def run(self, start: Floats, tol: float) -> None:
        vector, steps, finer = start, None, None
        for level in range(len(self._objectives)):
            coarse, fine = self._objectives[level]
            error = self.best and self.best.accuracy.estimates
            self._report(f"fitting by {coarse}", level / len(self._objectives), error, None)
            is_reused = finer is not None and finer.objective == coarse
            climb = (
                finer
                if finer and is_reused
                else Climb(coarse, self._bounds, self._threads, self._tick)
            )
            finer = (
                climb if fine == coarse else Climb(fine, self._bounds, self._threads, self._tick)
            )
            if not level:
                self._objectives.require_possible(
                    climb.terms(start, start), "at the starting values"
                )
            if not np.isfinite(climb.value(vector, vector)):
                continue
            self._climb = climb
            climb.begin(vector, steps)
            climb.run()
            vector, steps = climb.here.vector, climb.here.steps
            if finer is not climb and not np.isfinite(finer.value(vector, vector)):
                continue
            if finer is not climb:
                finer.begin(vector, steps)
            accuracy = accuracy_of(climb.here, finer.here, climb.information)
            self._summits.append(Summit(level, climb, finer.here, accuracy))
            if accuracy.estimates <= tol and climb.is_at_rest:
                self._summits = self._summits[-1:]
                return
