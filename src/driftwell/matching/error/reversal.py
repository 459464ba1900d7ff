"""A second bound on the KL divergence, which stays tight over stiff and long horizons.

The first bound counts ripples in the flow's score, which the true diffusion would erase at once.
This one never uses that score. Let Q draw X_t from the solution q_t and run back in time with the
drift b - 2v, and let P be the true SDE. With s = D^-1 (b - div D - v), their log ratio is

    W = log q_t(X_t) - log p_0(X_0) - integral of [s o dX - (div v + v . s) dt],

and KL(q_t, p_t) <= KL(Q, P) = E_Q[W - 1 + exp(-W)]. For the exact solution the integrand is
d log p, so W is zero on any path, however coarsely it was simulated.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from driftwell.core.arrays import Array, Floats, take
from driftwell.equations import diffusion
from driftwell.equations.drift_diffusion import DriftDiffusion
from driftwell.equations.simulation import Walk
from driftwell.matching.error.residual_integral import upper_limit
from driftwell.matching.frame import Cloud
from driftwell.matching.paths.flow import Flow
from driftwell.matching.paths.integration import AUDIT, BLOCK
from driftwell.matching.paths.points import Ensemble
from driftwell.matching.paths.window import Window

CHECKED_TIMES = 6
# Covers the times between the checked ones, and the steps' effect on the law of the paths.
SAFETY = 2.0
FEWEST_STEPS_IN_WINDOW, MOST_STEPS = 6, 20_000
GAUSS_NODES = 0.5 + np.array([-1, 1]) / 12**0.5


def reversal_bounds(
    equation: DriftDiffusion, flow: Flow, rng: np.random.Generator, give_up: Callable[[], bool]
) -> tuple[Floats, Floats] | None:
    """Some window ends, and an upper confidence limit at each. None if that takes too long."""
    count = len(flow.windows)
    checked = np.unique(np.ceil(np.linspace(0, count, CHECKED_TIMES + 1)[1:]).astype(int))
    paths, bounds = Ensemble.wide(flow.start, rng, BLOCK), []
    for crossed, window in enumerate(flow.windows, 1):
        if flow.start.unrolled and window.clock.start == flow.wrapping_time:
            paths = paths.wrapped(flow, flow.wrapping_time)
        paths = paths.through(window)
        if crossed in checked:
            ratios = []
            for b, part in enumerate(flow.start.parts):
                back = _run_back(equation, flow, b, crossed, take(paths.cloud, b), rng, give_up)
                if back is None:
                    return None
                ratios.append(back.log_density - part.log_density_and_score(back.position)[0])
            w = np.nan_to_num(ratios, nan=1e30, posinf=1e30).clip(-60, None)
            bounds.append(upper_limit(flow.start.weights @ (paths.weights * (np.expm1(-w) + w))))
    return np.array([flow.windows[k - 1].clock.end for k in checked]), SAFETY * np.array(bounds)


def _run_back(
    equation: DriftDiffusion,
    flow: Flow,
    branch: int,
    crossed: int,
    cloud: Cloud,
    rng: np.random.Generator,
    give_up: Callable[[], bool],
) -> Cloud | None:
    """Where the paths end, with the log density that s and v imply there."""
    windows = [window.branch(branch) for window in flow.windows[:crossed]]
    clock, seed = windows[-1].clock, rng.integers(2**31)
    walk = Walk(-clock.end, cloud.position, 1e-3 * (clock.end - clock.start), np.int64(0))
    log_density = cloud.log_density
    for window in reversed(windows):
        walk, log_density = _cross(equation, window, walk, log_density, seed)
        if not np.asarray(walk.t) >= -window.clock.start or give_up():
            return None
        if flow.start.unrolled and window.clock.start == flow.wrapping_time:
            # Each path goes on from one of its copies, drawn by its share of the density.
            copies, logs, _ = flow.copies(
                branch, flow.wrapping_time, np.asarray(walk.x), False, AUDIT
            )
            drawn = (logs + rng.gumbel(size=logs.shape)).argmax(0), np.arange(logs.shape[1])
            walk = walk._replace(x=copies[drawn])
            log_density = log_density + logs[drawn] - special.logsumexp(logs, axis=0)
    return Cloud(np.asarray(walk.x), np.asarray(log_density))


@jax.jit
def _cross(
    equation: DriftDiffusion, window: Window, walk: Walk, log_density: Array, seed: Array
) -> tuple[Walk, Array]:
    """The walk's own time is -t."""
    clock = window.clock
    longest = (clock.end - clock.start) / FEWEST_STEPS_IN_WINDOW

    def drift(back: Array, x: Array) -> Array:
        return equation.drift(-back, x) - 2 * window.velocity(-back, x)[0]

    def spread(back: Array, x: Array) -> Array:
        return equation.diffusion(-back, x)

    def step(state: tuple[Walk, Array]) -> tuple[Walk, Array]:
        old, log_density = state
        new = old.advanced(drift, spread, equation.domain, -clock.start, longest, seed)
        dt, dx = old.t - new.t, new.x - old.x

        def change(node: Array) -> Array:
            t, x = node * dt - old.t, old.x + node * dx
            v, divergence = window.velocity(t, x)
            pull = equation.drift(t, x) - equation.diffusion.divergence(t, x) - v
            score = diffusion.multiply(diffusion.inverse(equation.diffusion(t, x), 0.0), pull)
            return (score * (dx - v * dt)).sum(1) - divergence * dt

        return new, log_density + jax.lax.map(change, GAUSS_NODES).mean(0)

    return jax.lax.while_loop(
        lambda state: state[0].is_going(-clock.start, MOST_STEPS, 0.0),
        step,
        (walk._replace(step=jnp.minimum(walk.step, longest)), log_density),
    )
