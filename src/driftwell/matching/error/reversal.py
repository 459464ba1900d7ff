"""A flow's error from paths that run back in time, which stays tight over stiff and long horizons.

The residual counts ripples in the flow's score, which the true diffusion would erase at once.
These paths never use that score. Let Q draw X_t from the solution q_t and run back in time, as
`paths/backward.py` does, and let P be the true SDE. Their log ratio W is log q_t(X_t) less the log
of the path's estimate of the true density, and KL(q_t, p_t) <= KL(Q, P) = E_Q[W - 1 + exp(-W)].
Two paths from the same point estimate KL(q_t, p_t) itself.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from threading import Event

import numpy as np

from driftwell.core.arrays import Floats, Rng
from driftwell.core.threads import compiled_code_threads
from driftwell.equations.base import Equation
from driftwell.equations.drift_diffusion import DriftDiffusion, as_sde
from driftwell.equations.paths.simulation import SimulationState
from driftwell.equations.start import combined
from driftwell.matching.error.ratios import (
    CONFIDENCE,
    HEAVIEST_PATH,
    LARGEST_ERROR,
    divergence,
    paired_divergence,
)
from driftwell.matching.error.residual_integral import ROUNDING, upper_limit
from driftwell.matching.paths.backward import crossed_back
from driftwell.matching.paths.flow import Flow
from driftwell.matching.paths.integration import BLOCK
from driftwell.matching.paths.points import WeightedPoints
from driftwell.matching.paths.window import Window
from driftwell.solution.error import Error

CHECKED_TIMES = 6
# This covers the times between the checked ones, and the steps' effect on the law of the paths.
SAFETY = 2.0

GiveUp = Callable[[], bool]


def has_backward_paths(equation: Equation) -> bool:
    return as_sde(equation) is not None and not equation.interacts


def with_backward_paths(equation: Equation, flow: Flow, rng: Rng, give_up: GiveUp) -> Flow:
    """Returns the flow with the error that these paths show, if they can be had in time."""
    error, sde = flow.error, as_sde(equation)
    if not (sde and has_backward_paths(sde)):
        return flow
    checked = _checked_ends(error)
    found = list(_measurements(sde, flow, checked, rng, give_up))
    if len(found) < len(checked):
        return flow
    # Distances between laws add up as square roots of KL divergences.
    figures = combined(np.add(found, ROUNDING), flow.start.error)
    following = np.searchsorted(checked, np.arange(len(error.times)))
    estimates, limits, bounds = np.maximum.accumulate(figures)[following].T
    if error.bounds is None:
        return replace(flow, error=Error(error.times, None, estimates, limits))
    least = np.minimum(error.bounds, np.maximum(bounds, limits))
    # Where paths are very noisy, their pairs overstate the error more than the residual does.
    estimates = np.minimum(np.minimum(estimates, error.estimates), least)
    return replace(flow, error=Error(error.times, least, estimates, np.minimum(limits, least)))


def compile_backward_paths(equation: Equation, window: Window) -> None:
    """Runs paths back over no time at all in this window, which compiles their code."""
    if (sde := as_sde(equation)) and has_backward_paths(sde):
        window = window.component(0)
        x, still = np.zeros((BLOCK, sde.dim)), np.float64(0)
        walk = SimulationState(-window.span.start, x, still, np.int64(0))
        crossed_back(sde, window, walk, np.zeros(BLOCK), np.int64(0), 1)


def _checked_ends(error: Error) -> Floats:
    """Spreads indices of the error's times both evenly, and where the residual is large."""
    added = error.estimates - error.estimates[0]
    progress = (np.linspace(0, 1, len(added)) + added / (added[-1] + 1e-300)) / 2
    shares = np.linspace(0, progress[-1], CHECKED_TIMES + 1)[1:]
    return np.unique(np.searchsorted(progress, shares))


def _measurements(
    equation: DriftDiffusion, flow: Flow, checked: Floats, rng: Rng, give_up: GiveUp
) -> Iterator[tuple[float, float, float]]:
    """Yields `_figures` for each checked end of a window, and stops early if it gives up."""
    paths = WeightedPoints.tail_weighted(flow.start, rng, BLOCK)
    # Along a direction with no noise, nothing makes up for the error of a step.
    fineness = 1 if equation.has_bound else 2

    def run_back(t: float, ends: Floats, rng: Rng, give_up: GiveUp) -> list[Floats] | None:
        found = []
        for k, x in enumerate(ends):
            if (logs := flow.run_back(equation, k, t, x, rng, fineness, give_up)) is None:
                return None
            found.append(logs)
        return found

    for crossed, window in enumerate(flow.windows, 1):
        if flow.start.unrolled and window.span.start == flow.wrapping_time:
            paths = paths.wrapped(flow, flow.wrapping_time)
        paths, t = paths.through(window), window.span.end
        if crossed in checked:
            # Paths run back from the law on the circles, even while the flow is unrolled.
            ends = paths.wrapped(flow, t) if window.unrolled else paths
            if not (true := _twice(partial(run_back, t, ends.x), rng, give_up)):
                return
            ratios = ends.points.log_density - np.reshape(true, (2, *paths.weights.shape))
            yield _figures(ratios, flow.start.weights[:, None] * paths.weights)


def _twice[Result](
    run: Callable[[Rng, GiveUp], Result | None], rng: Rng, give_up: GiveUp
) -> tuple[Result, Result] | None:
    """Makes two runs side by side. Only one asks `give_up`, which hosts must all call in step."""
    (own, other), has_ended = rng.spawn(2), Event()
    with compiled_code_threads() as threads:
        running = threads.submit(run, other, has_ended.is_set)
        try:
            if (first := run(own, give_up)) and (second := running.result()):
                return first, second
            return None
        finally:
            has_ended.set()


def _figures(log_ratios: Floats, weights: Floats) -> tuple[float, float, float]:
    """Returns the estimate, its upper limit and the bound, from log ratios (2, components, n)."""

    def pooled(values: Floats) -> Floats:
        # KL is convex, so a mixture's is at most the weighted sum of its components'.
        return (weights * values).sum(0)

    w = np.nan_to_num(log_ratios, nan=1e30, posinf=1e30).clip(-60)
    # Squares of small ratios miss mass that the truth has where the flow has none.
    missing = max(0.0, -upper_limit(pooled(np.expm1(-w).mean(0))))
    products = pooled(paired_divergence(w.clip(-HEAVIEST_PATH, LARGEST_ERROR)))
    noise = products.std() / np.sqrt(len(products))
    estimate = max(products.mean(), noise / 2) + missing
    bound = upper_limit(pooled(divergence(w).mean(0))) + missing
    return estimate, SAFETY * estimate + CONFIDENCE * noise, SAFETY * bound
