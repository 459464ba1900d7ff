"""Simulates paths back in time under a flow's velocity v, with the log density that it implies.

With u = D^+ (b - div D - v) and w = b - div D - D u, which is v itself if D is definite, paths run
back with the drift b - 2w. The true density at their start is the mean over them of

    p_0(X_0) exp(integral of [u o (dX - w dt) - div w dt]).

For the exact v the integrand is d log p, so every path gives the same value.
"""

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core.arrays import Array
from driftwell.core.compiled import Compiled
from driftwell.equations import diffusion
from driftwell.equations.drift_diffusion import DriftDiffusion
from driftwell.equations.paths.simulation import COURANT, SimulationState
from driftwell.matching.paths.window import Window

FEWEST_STEPS_IN_WINDOW, MOST_STEPS = 6, 20_000
# A path has run away once it is this far out in z, and the step is this share of the longest.
FAR, COLLAPSE = 100.0, 0.01
GAUSS_NODES = 0.5 + np.array([-1, 1]) / 12**0.5


@Compiled
def crossed_back(
    equation: DriftDiffusion,
    window: Window,
    walk: SimulationState,
    integral: Array,
    seed: Array,
    fineness: Array,
) -> tuple[SimulationState, Array]:
    """Goes on to the window's start, and adds to the integral. The simulation's own time is -t."""
    span, centre = window.span, window.map_at(0.5)
    longest = (span.end - span.start) / FEWEST_STEPS_IN_WINDOW / fineness

    def fields(t: Array, x: Array) -> tuple[Array, Array, Array]:
        """Returns u, w and div v."""
        v, divergence = window.velocity(t, x)
        drift = equation.net_drift(t, x)
        values = equation.diffusion(t, x)
        if equation.has_bound:
            return diffusion.multiply(diffusion.inverse(values, 0.0), drift - v), v, divergence
        u = diffusion.multiply(diffusion.pseudo_inverse(values), drift - v)
        return u, drift - diffusion.multiply(values, u), divergence

    def drift(back: Array, x: Array) -> Array:
        return equation.drift(-back, x) - 2 * fields(-back, x)[1]

    def spread(back: Array, x: Array) -> Array:
        return equation.diffusion(-back, x)

    def step(state: tuple[SimulationState, Array]) -> tuple[SimulationState, Array]:
        old, integral = state
        limits = -span.start, longest, old.normals(seed), COURANT / fineness
        new = old.advanced(drift, spread, equation.domain, *limits)
        dt, dx = new.t - old.t, old.x - new.x

        def change(node: Array) -> Array:
            t, x = -old.t - node * dt, old.x - node * dx
            u, w, divergence = fields(t, x)
            if not equation.has_bound:
                slopes = jax.vmap(jax.jacfwd(lambda point: fields(t, point[None])[1][0]))(x)
                divergence = slopes[:, *np.diag_indices(equation.dim)].sum(1)
            return (u * (dx - w * dt)).sum(1) - divergence * dt

        # A path that runs away would shorten the step without end. It gets no weight.
        sizes = jnp.linalg.norm((new.x - centre.mean) @ centre.inverse.T, axis=1)
        is_lost = (new.step < COLLAPSE * longest) & (sizes >= jnp.maximum(sizes.max(), FAR))
        new = new._replace(x=jnp.where(is_lost[:, None], new.x[sizes.argmin()], new.x))
        integral += jax.lax.map(change, GAUSS_NODES).mean(0)
        return new, jnp.where(is_lost, -jnp.inf, integral)

    return jax.lax.while_loop(
        lambda state: state[0].is_going(-span.start, MOST_STEPS * fineness, 0.0),
        step,
        (walk._replace(step=jnp.minimum(walk.step, longest)), integral),
    )
