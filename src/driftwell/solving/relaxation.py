"""Finds a steady law by following the law over ever longer times, until it no longer changes."""

from dataclasses import replace

import numpy as np

from driftwell.core.arrays import Rng
from driftwell.core.devices import agreed_seconds
from driftwell.core.errors import SolveError
from driftwell.core.threads import serial_blas
from driftwell.equations.base import Equation
from driftwell.equations.local_coefficients import time_scale_of
from driftwell.equations.start import combined
from driftwell.solution.error import Error
from driftwell.solution.method import Method, Outcome, Settings
from driftwell.solution.path import ProbabilityPath

# The first horizon is this many of the start's time scales, and each later one so much longer.
FIRST_HORIZON, LENGTHENING, MOST_HORIZONS = 24.0, 4.0, 6
# The law is compared at these shares of the horizon. Uneven ones cannot all match a period.
SHARES = np.array([0.25, 0.5, 0.73, 1.0])
POINTS = 2_048
# A change that is smaller than this is rounding.
ROUNDING = 1e-13
# A law that goes on changing by this much, over two horizons, will not come to rest.
RESTLESS = 5e-3


def relaxed(problem: Equation, method: Method, settings: Settings) -> Outcome:
    """Returns a path whose last law is the steady one, with what may still change in its error.

    A law near an unstable state changes slowly too, but ever faster, and so it is followed on.
    """
    began, tol, horizon = agreed_seconds(), settings.tol, FIRST_HORIZON * time_scale_of(problem)
    best, steps, restless = Outcome(None), 0, 0
    for _ in range(MOST_HORIZONS):
        seconds = settings.max_time - (agreed_seconds() - began)
        if seconds <= 0:
            return best._replace(ended_by="time_limit", failure=None if best.path else "no time")
        with serial_blas():
            own = settings._replace(tol=tol / 2, max_time=seconds)
            outcome = method.run(problem.restated(t1=horizon), own)
        path, steps, horizon = outcome.path, steps + outcome.steps, LENGTHENING * horizon
        if outcome.failure or path is None:
            return best._replace(ended_by=outcome.ended_by) if best.path else outcome
        early, middle, late = changes = _changes(path, settings.rng)
        noise = np.clip(tol / 100, path.error.figure / 10, 4 * path.error.figure) + ROUNDING
        is_growing = late > max(ROUNDING, 1.2 * min(early, middle))
        # If the changes go on shrinking as they have, their square roots make a geometric series.
        ratio = np.sqrt(late / max(middle, late / 0.98, 1e-300))
        left = late * max(1, ratio / (1 - ratio)) ** 2
        if changes.max() <= (path.error.figure / 10 if is_growing else noise):
            left = late
        elif is_growing:
            left = max(left, 1.0 if late > noise else left)
        best = outcome._replace(path=_with_more_error(path, left), steps=steps)
        if left <= max(noise, tol / 1_000) and not (is_growing and late > 1e-3 * noise):
            return best
        # A longer horizon is no use if the method already falls short.
        if path.error.figure > tol / 2 and (outcome.ended_by != "stalled" or left <= noise):
            return best
        restless = (restless + 1) * (changes.min() > RESTLESS and late > early / 5)
        if restless == 2:
            break
    if left > tol:
        raise SolveError(
            "the equation has no steady law that its start leads to: the law still spreads, "
            f"travels or oscillates at t = {horizon / LENGTHENING:.3g}"
        )
    return best


def _changes(path: ProbabilityPath, rng: Rng) -> np.ndarray:
    """Returns about the KL divergence between each two of the compared times that follow."""
    times, found = np.maximum(SHARES * path.t1, path.t0), []
    rules = path.quadrature(times[1:], POINTS, rng)
    for before, after, (x, weights) in zip(times, times[1:], rules, strict=False):
        gaps = np.nan_to_num(path.log_density(before, x) - path.log_density(after, x), nan=0)
        found.append(2 * weights @ np.expm1(gaps.clip(max=5) / 2) ** 2)
    return np.array(found)


def _with_more_error(path: ProbabilityPath, more: float) -> ProbabilityPath:
    error = path.error
    limits = combined(np.full(len(error.times), error.figure), more)
    return replace(path, error=Error(error.times, None, combined(error.estimates, more), limits))
