"""Simulates where a model's paths will be, given that they are not lost on the way."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core.arrays import Array, Floats, Scalar
from driftwell.equations.paths.simulation import SimulationState
from driftwell.fitting.model.sde import ParametricSDE
from driftwell.fitting.model.walls import Walls

# Paths that need so many times the steps that were asked for are given up.
MOST_FACTOR = 100
# An interaction is averaged over so many paths.
PARTNERS = 128
# An equation that changes with time takes so many times the steps, so as not to miss a pulse.
FORCED_FACTOR = 3


@partial(jax.jit, static_argnames="paths")
def forecast(
    sde: ParametricSDE, origin: Array | None, span: Array, seed: Array, steps: int, paths: int
) -> Array:
    """Returns draws (paths, d) at the time span[1], or NaN if the simulation is given up.

    Paths leave the point `origin` at the time span[0]. With None, they leave from the start.
    Coordinates on a circle are not wrapped.
    """
    first, length = span[0], span[1] - span[0]
    if origin is None:
        normals = jax.random.normal(jax.random.key(seed + 1), (paths, sde.dim))
        x = sde.walls.reflect(_resampled(*sde.start.particles(normals), 0.5))
    else:
        x = jnp.tile(sde.at_rest(span[:1], origin[None])[0], (paths, 1))
    mirrors = Walls(sde.walls.bounds, np.where(sde.walls.absorbs, "open", sde.walls.kinds))
    longest = length / steps / (FORCED_FACTOR if sde.depends_on_time else 1)

    def drift(turn: Array, t: Array, x: Array) -> Array:
        # Other paths are the partners in each step, or their chance offset would add up.
        return sde.drift_among(first + t, x, jnp.roll(x, turn, 0)[:: max(1, paths // PARTNERS)])

    def spread(t: Array, x: Array) -> Array:
        return sde.diffusion_of(first + t, x)

    def advance(old: SimulationState) -> SimulationState:
        own_drift = partial(drift, jnp.asarray(old.taken))
        new = old.advanced(own_drift, spread, mirrors, length, longest, old.normals(seed))
        if not sde.loses_mass:
            return new
        chances = _survival(sde, first + old.t, new.t - old.t, old.x, new.x)
        return new._replace(x=_resampled(new.x, chances, jax.random.uniform(old.key(seed + 2))))

    state = SimulationState(jnp.zeros(()), x, longest / 16, jnp.zeros((), int))
    state = jax.lax.while_loop(lambda s: s.is_going(length, MOST_FACTOR * steps, 0), advance, state)
    shift, scale = sde.motion.shift_and_scale(span[1]) if sde.motion else (0, 1)
    return jnp.where(state.t < length, np.nan, shift + scale * state.x)


def _survival(sde: ParametricSDE, t: Array, dt: Scalar, before: Array, after: Array) -> Array:
    """Returns each path's chance to outlast a step, as a Brownian bridge between its two ends."""
    here = sde.coefficients(t + dt / 2, before)
    chances, noise = jnp.exp(-here.killing * dt), here.diagonal
    for side, k in np.argwhere(sde.walls.absorbs):
        inwards, wall = 1 - 2 * side, sde.walls.bounds[side, k]
        near, far = (jnp.maximum(inwards * (x[:, k] - wall), 0) for x in (before, after))
        chances *= -jnp.expm1(-near * far / (noise[:, k] * dt + 1e-300))
    return chances


def _resampled(x: Array, weights: Array, offset: Array | float) -> Array:
    """Returns points of equal weight. Where the weights are equal already, they are the same."""
    totals = jnp.cumsum(weights)
    picks = jnp.searchsorted(totals, totals[-1] * (jnp.arange(len(x)) + offset) / len(x))
    return jnp.where(totals[-1] > 0, x[jnp.minimum(picks, len(x) - 1)], np.nan)


def wrapped_near(sde: ParametricSDE, x: Floats, centre: Floats) -> Floats:
    """Moves coordinates on a circle by whole turns, to within half a turn of `centre`."""
    turns = np.round((x - centre) / sde.walls.period)
    return np.where(sde.walls.wraps, x - turns * sde.walls.period, x)


def require_complete(draws: Floats) -> Floats:
    if not np.isfinite(draws).all():
        raise ValueError(
            "the fitted model is too stiff to simulate, or its paths blow up or are lost"
        )
    return draws
