"""Climbs to the likelihood's maximum within bounds, by Fisher's scoring and then Newton's steps."""

from collections.abc import Callable
from concurrent.futures import Executor
from functools import lru_cache

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.fitting.data.base import Terms
from driftwell.fitting.objective import Objective
from driftwell.fitting.search.curvature import Information, gauss_newton, observed, outer_product
from driftwell.fitting.search.scores import Linearisation, linearised

# Near a smooth top, few steps are needed. More would only follow a coarse method's ripples.
MOST_STEPS, MOST_SMALL_STEPS, MOST_TRIALS = 150, 12, 12
# A step that gains less, in nats, was within about a standard error of the top.
SMALL_GAIN = 0.5
# These are in standard errors: the step at which the climb ends, how far the curvature and the
# pilots' findings stay in use, and how near an impossible observation blocks a parameter.
AT_REST, FRESH_CURVATURE, FRESH_SURVEY, BLOCKED = 0.01, 0.3, 3.0, 1e-3
# A step of more standard errors, or with larger residuals, is taken as one on a sum of squares.
FAR = 8.0
# Undamped, the first such steps can carry parameters that are hardly felt off to a plateau.
FIRST_DAMPING, DAMPING_FALL = 0.1, 10.0
# The distance to a bound changes by at most exp of this in one step.
LARGEST_LOG_STEP = 2.0


class Climb:
    """Holds the best point so far in `here`. `bounds` has shape (2, p).

    `tick` is called before each evaluation, and may raise to end the climb.
    """

    def __init__(
        self,
        objective: Objective,
        bounds: Floats,
        threads: Executor,
        tick: Callable[[], None] = lambda: None,
    ) -> None:
        self.objective, self.bounds, self._threads, self._tick = objective, bounds, threads, tick
        self._evaluated = lru_cache(len(bounds[0]) + MOST_TRIALS)(self._evaluate)
        self._anchored = lru_cache(MOST_TRIALS + 2)(
            lambda key: objective.anchored(np.frombuffer(key))
        )
        self.has_begun = self.is_at_rest = False

    def within(self, bounds: Floats) -> Climb:
        return Climb(self.objective, bounds, self._threads, self._tick)

    def begin(
        self, vector: Floats, steps: Floats | None = None, anchor: Floats | None = None
    ) -> None:
        self._anchor = vector if anchor is None else anchor
        self.is_blocked = np.zeros(len(vector), bool)
        self.here = self.linearised(vector, steps)
        self.information = outer_product(self.here, self._free(self.here))
        self.has_begun = True

    def _evaluate(self, vector: bytes, anchor: bytes) -> Terms:
        self._tick()
        terms, survey = self._anchored(anchor)
        return terms if vector == anchor else self.objective.terms(np.frombuffer(vector), survey)

    def terms(self, vector: Floats, anchor: Floats | None = None) -> Terms:
        """The pilots run at `anchor`, or else where they last ran."""
        return self._evaluated(
            vector.tobytes(), (self._anchor if anchor is None else anchor).tobytes()
        )

    def value(self, vector: Floats, anchor: Floats | None = None) -> float:
        return float(self.terms(vector, anchor).log_likelihood.sum())

    def linearised(self, vector: Floats, steps: Floats | None) -> Linearisation:
        return linearised(self.terms, vector, steps, self.bounds, self._threads)

    def run(self, most_steps: int = MOST_STEPS) -> None:
        """Ends at rest, or where no step gains anything."""
        is_near, curvature, wavering, damping = False, None, 0, FIRST_DAMPING
        for _ in range(most_steps):
            here, is_free = self.here, self._free(self.here)
            self.information = outer_product(here, is_free)
            is_near = is_near or self._length(self.information) < FRESH_CURVATURE
            if is_near:
                if not (curvature and self._still_holds(curvature, is_free)):
                    curvature = observed(self.value, here, is_free, self.bounds, self._threads)
                self.information = curvature
                if self._length(curvature) < AT_REST:
                    self.is_at_rest = curvature.is_maximum
                    return
            if wavering > MOST_SMALL_STEPS:
                return
            was_blocked = self.is_blocked
            is_far = self._length(self.information) > FAR or (
                not is_near and here.mean_fall > FAR**2
            )
            vector, anchor = self._line_search(
                gauss_newton(here, is_free, damping) if is_far else self.information
            )
            damping /= DAMPING_FALL
            if vector is here.vector and is_near and (was_blocked == self.is_blocked).all():
                self.is_at_rest = self._length(self.information) < FRESH_CURVATURE / 3
                return
            is_near = self.value(vector, anchor) - here.value < SMALL_GAIN
            wavering += is_near
            self._anchor = anchor
            self.here = self.linearised(vector, here.steps)

    def _free(self, here: Linearisation) -> np.ndarray:
        low, high = here.vector == self.bounds
        is_held = low & (here.gradient <= 0) | high & (here.gradient >= 0)
        return ~(is_held | self.is_blocked)

    def _length(self, information: Information) -> float:
        """Returns how many standard errors the next step would go."""
        return float(np.linalg.norm(self.here.gradient @ information.moves))

    def _distance(self, a: Floats, b: Floats) -> float:
        return float(np.linalg.norm(self.here.scores @ (a - b)))

    def _still_holds(self, curvature: Information, is_free: np.ndarray) -> bool:
        is_same = (curvature.is_free == is_free).all()
        # With few observations, the curvature changes within a standard error.
        reach = min(FRESH_CURVATURE, np.sqrt(len(self.here.scores)) / 200)
        return is_same and self._distance(curvature.vector, self.here.vector) < reach

    def _line_search(self, information: Information) -> tuple[Floats, Floats]:
        """Returns a better point or the present one, and where the pilots are to run for it."""
        here, tried = self.here, {0.0: (self.here.value, self.here.vector, self._anchor)}
        step = information.covariance @ here.gradient
        slope = here.gradient @ step

        def attempt(vector: Floats) -> tuple[float, Floats, Floats]:
            anchor = self._anchor if self._distance(vector, self._anchor) < FRESH_SURVEY else vector
            return self.value(vector, anchor), vector, anchor

        share = 1.0
        for _ in range(MOST_STEPS - 1):
            # Only trials that shorten the step are few: a start may be any distance from the top.
            if sum(each >= share for each in tried) >= MOST_TRIALS:
                break
            tried[share] = attempt(self.moved(here.vector, share * step))
            best = max(tried, key=lambda each: tried[each][0])
            gain, longer = tried[best][0] - here.value, [each for each in tried if each > best]
            if not best:
                share /= 4
            elif not longer and gain > 0.7 * best * slope:
                share = 3 * best
            elif longer and tried[min(longer)][0] == -np.inf and gain > 0.7 * best * slope:
                share = (best + min(longer)) / 2
            else:
                break
        found = tried[best]
        # Steps that approach a bound never reach it, so it is tried once little is left to gain.
        ahead = np.where(step > 0, self.bounds[1], self.bounds[0])
        with np.errstate(invalid="ignore"):
            is_close = np.abs((ahead - here.vector) * here.gradient) < SMALL_GAIN
        if (lands := is_close & (np.abs(step) > np.abs(ahead - here.vector))).any():
            jump = np.linalg.pinv(information.moves[lands]) @ (ahead - here.vector - step)[lands]
            vector = np.where(
                lands, ahead, self.moved(here.vector, step + information.moves @ jump)
            )
            found = max(attempt(vector), found, key=lambda each: each[0])
        if self.is_blocked.any() or any(each[0] == -np.inf for each in tried.values()):
            self.is_blocked = self._blocked(*found[1:])
        return found[1:]

    def _blocked(self, vector: Floats, anchor: Floats) -> np.ndarray:
        """Tells which parameters would make an observation impossible by any further gain."""
        sizes = np.linalg.norm(self.here.scores, axis=0)
        nudges = np.diag(BLOCKED * np.sign(self.here.gradient) / np.where(sizes, sizes, 1))
        places = np.clip(vector + nudges, *self.bounds)
        return np.array([self.value(place, anchor) == -np.inf for place in places])

    def moved(self, vector: Floats, step: Floats) -> Floats:
        """Takes the step in the log of the distance to the bound ahead, or else to that behind."""
        ahead, behind = np.abs(np.where(step > 0, self.bounds[::-1], self.bounds) - vector)
        with np.errstate(all="ignore"):
            towards = -ahead * np.expm1(-np.minimum(np.abs(step) / ahead, LARGEST_LOG_STEP))
            away = behind * np.expm1(np.minimum(np.abs(step) / behind, LARGEST_LOG_STEP))
        free = np.where(np.isfinite(behind), np.fmax(away, np.abs(step)), np.abs(step))
        sizes = np.where(np.isfinite(ahead), np.nan_to_num(towards), free)
        return np.clip(vector + np.sign(step) * sizes, *self.bounds)
