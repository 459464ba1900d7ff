"""A second bound on the KL divergence, which stays tight over stiff and long horizons.

The first bound counts ripples in the flow's score, which the true diffusion would erase at once.
This one never uses that score. Let Q draw X_t from the solution q_t and run back in time with the
drift b - 2v, and let P be the true SDE. With s = D^-1 (b - div D - v), their log ratio is

    W = log q_t(X_t) - log p_0(X_0) - integral of [s o dX - (div v + v . s) dt],

and KL(q_t, p_t) <= KL(Q, P) = E_Q[W - 1 + exp(-W)]. For the exact solution the integrand is
d log p, so W is zero on any path, however coarsely it was simulated.
"""

from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from driftwell.core.arrays import Array, Floats, Rng, take
from driftwell.equations import diffusion
from driftwell.equations.base import Equation
from driftwell.equations.drift_diffusion import DriftDiffusion, as_sde
from driftwell.equations.simulation import SimulationState
from driftwell.matching.error.residual_integral import ROUNDING, upper_limit
from driftwell.matching.frame import PathPoints
from driftwell.matching.paths.flow import Flow
from driftwell.matching.paths.integration import BLOCK, MODERATE
from driftwell.matching.paths.points import WeightedPoints
from driftwell.matching.paths.window import Window
from driftwell.solution.error import Error

CHECKED_TIMES = 6
# This covers the times between the checked ones, and the steps' effect on the law of the paths.
SAFETY = 2.0
FEWEST_STEPS_IN_WINDOW, MOST_STEPS = 6, 20_000
GAUSS_NODES = 0.5 + np.array([-1, 1]) / 12**0.5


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
            ratios = []
            for b, part in enumerate(flow.start.components):
                back = _run_back(equation, flow, b, crossed, take(paths.points, b), rng, give_up)
                if back is None:
                    return None
                ratios.append(back.log_density - part.log_density_and_score(np.asarray(back[0]))[0])
            w = np.nan_to_num(ratios, nan=1e30, posinf=1e30).clip(-60, None)
            bounds.append(upper_limit(flow.start.weights @ (paths.weights * (np.expm1(-w) + w))))
    return flow.error.times[checked], SAFETY * (np.array(bounds) + ROUNDING)


def _run_back(
    equation: DriftDiffusion,
    flow: Flow,
    component: int,
    crossed: int,
    points: PathPoints,
    rng: Rng,
    give_up: Callable[[], bool],
) -> PathPoints | None:
    """Simulates Q back to the start, and returns the log density that s and v imply there."""
    windows = [window.component(component) for window in flow.windows[:crossed]]
    span, seed = windows[-1].span, rng.integers(2**31)
    walk = SimulationState(-span.end, points.position, 1e-3 * (span.end - span.start), np.int64(0))
    log_density = points.log_density
    for window in reversed(windows):
        walk, log_density = _cross(equation, window, walk, log_density, seed)
        if not np.asarray(walk.t) >= -window.span.start or give_up():
            return None
        if flow.start.unrolled and window.span.start == flow.wrapping_time:
            # Each path goes on from one of its copies, drawn by its share of the density.
            copies, logs, _ = flow.copies(
                component, flow.wrapping_time, np.asarray(walk.x), False, MODERATE
            )
            drawn = (logs + rng.gumbel(size=logs.shape)).argmax(0), np.arange(logs.shape[1])
            walk = walk._replace(x=copies[drawn])
            log_density = log_density + logs[drawn] - special.logsumexp(logs, axis=0)
    return PathPoints(np.asarray(walk.x), np.asarray(log_density))


@jax.jit
def _cross(
    equation: DriftDiffusion, window: Window, walk: SimulationState, log_density: Array, seed: Array
) -> tuple[SimulationState, Array]:
    """Simulates Q back through one window. The simulation's own time is -t."""
    span = window.span
    longest = (span.end - span.start) / FEWEST_STEPS_IN_WINDOW

    def drift(back: Array, x: Array) -> Array:
        return equation.drift(-back, x) - 2 * window.velocity(-back, x)[0]

    def spread(back: Array, x: Array) -> Array:
        return equation.diffusion(-back, x)

    def step(state: tuple[SimulationState, Array]) -> tuple[SimulationState, Array]:
        old, log_density = state
        new = old.advanced(drift, spread, equation.domain, -span.start, longest, seed)
        dt, dx = old.t - new.t, new.x - old.x

        def change(node: Array) -> Array:
            t, x = node * dt - old.t, old.x + node * dx
            v, divergence = window.velocity(t, x)
            pull = equation.drift(t, x) - equation.diffusion.divergence(t, x) - v
            score = diffusion.multiply(diffusion.inverse(equation.diffusion(t, x), 0.0), pull)
            return (score * (dx - v * dt)).sum(1) - divergence * dt

        return new, log_density + jax.lax.map(change, GAUSS_NODES).mean(0)

    return jax.lax.while_loop(
        lambda state: state[0].is_going(-span.start, MOST_STEPS, 0.0),
        step,
        (walk._replace(step=jnp.minimum(walk.step, longest)), log_density),
    )
