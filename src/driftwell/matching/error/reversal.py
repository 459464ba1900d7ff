"""A second bound on the KL divergence, which stays tight over stiff and long horizons.

The first bound counts ripples in the flow's score, which the true diffusion would erase at once.
This one never uses that score. Let Q draw X_t from the solution q_t and run back in time, as
`paths/backward.py` does, and let P be the true SDE. Their log ratio W is log q_t(X_t) less the log
of the path's estimate of the true density, and KL(q_t, p_t) <= KL(Q, P) = E_Q[W - 1 + exp(-W)].
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from driftwell.core.arrays import Floats, Rng
from driftwell.equations.base import Equation
from driftwell.equations.drift_diffusion import DriftDiffusion, as_sde
from driftwell.matching.error.ratios import divergence
from driftwell.matching.error.residual_integral import ROUNDING, upper_limit
from driftwell.matching.paths.flow import Flow
from driftwell.matching.paths.integration import BLOCK
from driftwell.matching.paths.points import WeightedPoints
from driftwell.solution.error import Error

CHECKED_TIMES = 6
# This covers the times between the checked ones, and the steps' effect on the law of the paths.
SAFETY = 2.0


def with_reversal_bound(
    equation: Equation, flow: Flow, rng: Rng, give_up: Callable[[], bool]
) -> Flow:
    """Lowers a flow's error to this bound, wherever that is less and can be had in time."""
    error, sde = flow.error, as_sde(equation)
    if error.bounds is None or not sde or not (found := reversal_bounds(sde, flow, rng, give_up)):
        return flow
    # Distances between laws add up as square roots of KL divergences.
    bounds = np.maximum.accumulate((np.sqrt(found[1]) + np.sqrt(flow.start.error)) ** 2)
    least = np.minimum(error.bounds, bounds[np.searchsorted(found[0], error.times)])
    return replace(flow, error=Error(error.times, least, np.minimum(error.estimates, least)))


def reversal_bounds(
    equation: DriftDiffusion, flow: Flow, rng: Rng, give_up: Callable[[], bool]
) -> tuple[Floats, Floats] | None:
    """Returns some window ends and an upper confidence limit at each, or None if it gives up."""
    count = len(flow.windows)
    checked = np.unique(np.ceil(np.linspace(0, count, CHECKED_TIMES + 1)[1:]).astype(int))
    paths, bounds = WeightedPoints.tail_weighted(flow.start, rng, BLOCK), []
    for crossed, window in enumerate(flow.windows, 1):
        if flow.start.unrolled and window.span.start == flow.wrapping_time:
            paths = paths.wrapped(flow, flow.wrapping_time)
        paths = paths.through(window)
        if crossed in checked:
            # Paths run back from the law on the circles, even while the flow is unrolled.
            ends, ratios = paths.wrapped(flow, window.span.end) if window.unrolled else paths, []
            for k, (x, log_density) in enumerate(zip(ends.x, ends.points.log_density, strict=True)):
                if (
                    true := flow.run_back(equation, k, window.span.end, x, rng, 1, give_up)
                ) is None:
                    return None
                ratios.append(log_density - true)
            w = np.nan_to_num(ratios, nan=1e30, posinf=1e30).clip(-60, None)
            bounds.append(upper_limit(flow.start.weights @ (paths.weights * divergence(w))))
    return flow.error.times[checked], SAFETY * (np.array(bounds) + ROUNDING)
