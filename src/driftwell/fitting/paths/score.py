"""Fits a law's score through time to simulated paths, by score matching."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core.arrays import Array
from driftwell.equations.diffusion import multiply
from driftwell.fitting.data.base import Rows
from driftwell.fitting.method import Pilot
from driftwell.fitting.model.sde import ParametricSDE
from driftwell.fitting.model.small_matrices import total
from driftwell.fitting.paths.linear_guide import between
from driftwell.fitting.paths.noise import MOST_POINTS, Noise
from driftwell.fitting.paths.simulation import simulated

# The score is fitted at these shares of the time. A narrow start changes fastest at first.
KNOTS = np.linspace(0, 1, 25) ** 2.5
PILOT_STEPS = 32
# The drift moves with the parameters, so where other features nearly repeat it, large opposite
# weights would make the score swing. This ridge keeps the weights near the size of the score.
RIDGE = 1e-3


class Score(NamedTuple):
    """A score that is affine in the drift, and in three functions of each standardised coordinate.

    With the drift among them, a law in equilibrium has its exact score. `weights` has a row for
    each coordinate, and `clock` counts the time scales that have passed.
    """

    time: Array
    clock: Array
    mean: Array
    sd: Array
    weights: Array

    def at(self, share: Array) -> Score:
        """Interpolates scores at the knots, to where this share of the clock has run."""
        place = jnp.interp(self.clock[-1] * share, self.clock, np.arange(len(KNOTS)))
        return jax.tree.map(lambda values: between(values, place), self)

    def _shapes(self, x: Array) -> list[Array]:
        z = (x - self.mean) / self.sd
        inverse_size = jax.lax.rsqrt(1 + z**2)
        return [z, (1 + z**2) * inverse_size, z * inverse_size]

    def features(self, x: Array, drift: Array) -> Array:
        return jnp.concatenate([drift, *self._shapes(x), jnp.ones(1)])

    def __call__(self, x: Array, drift: Array) -> Array:
        # Joining the features first would take three times as long.
        pairs = zip(jnp.split(self.weights[:, :-1], 4, 1), [drift, *self._shapes(x)], strict=True)
        return sum((block @ values for block, values in pairs), self.weights[:, -1])

    def slope_under(self, diffusion: Array, x: Array, drift_jacobian: Array) -> Array:
        """Returns the trace of D times the score's Jacobian."""
        dim = len(x)
        blocks = (diffusion @ self.weights[:, :-1]).reshape(dim, -1, dim)
        slopes = jax.jvp(self._shapes, (x,), (jnp.ones(dim),))[1]
        own = sum(blocks[:, k].diagonal() * slope for k, slope in enumerate(slopes, 1))
        return total(blocks[:, 0] * drift_jacobian.T) + total(jnp.asarray(own))


class ScorePilot(Pilot):
    """Fits the score at each knot, up to the rows' time.

    With a score that follows the parameters, the weights' derivatives hardly differ from path to
    path either. A fixed one would need dozens of times the paths for a parameter of the noise.
    """

    numbers, has_slopes = ("_noise",), True

    def __init__(self, noise: Noise) -> None:
        self._noise = noise

    def __call__(self, sde: ParametricSDE, rows: Rows) -> Score:
        stops = rows.time[0] * KNOTS
        paths = simulated(sde, self._noise, stops, MOST_POINTS, PILOT_STEPS)
        shares = paths.weights / paths.weights.sum()
        scores = jax.lax.map(lambda law: _matched(sde, shares, *law), (stops, paths.x))
        rates = (scores.clock[1:] + scores.clock[:-1]) / 2
        return scores._replace(clock=jnp.r_[0, jnp.cumsum(rates * jnp.diff(stops))] + KNOTS)


def _matched(sde: ParametricSDE, shares: Array, t: Array, x: Array) -> Score:
    """Solves E[w f s] = -E[grad(w f)] for all features f. `clock` holds the rate E[s D s]."""
    mean, (drift, diffusion, jacobian) = shares @ x, sde.linearised(t, x)
    blank = jax.lax.stop_gradient(Score(t, t, mean, jnp.sqrt(shares @ (x - mean) ** 2), t))
    values, slopes = jax.jvp(
        lambda x: jax.vmap(blank.features)(x, drift), (x,), (jnp.ones_like(x),)
    )
    # Each feature after the drift's depends on one coordinate alone.
    fade, fade_slopes = jax.vmap(jax.value_and_grad(partial(_fade, sde, blank.sd)))(x)
    faded, pattern = shares * fade, np.resize(np.eye(sde.dim), (values.shape[1], sde.dim))
    gradients = (
        ((faded @ slopes)[:, None] * pattern).at[: sde.dim].set(jnp.tensordot(faded, jacobian, 1))
    )
    gradients += values.T * shares @ fade_slopes
    sizes = jnp.sqrt(faded @ values**2) + 1e-100
    gram = (values / sizes).T * faded @ (values / sizes) + RIDGE * jnp.eye(len(sizes))
    weights = -jnp.linalg.solve(gram, gradients / sizes[:, None]).T / sizes
    s = values @ weights.T
    rate = jax.lax.stop_gradient(shares @ (s * multiply(diffusion, s)).mean(1))
    return blank._replace(clock=rate, weights=weights)


def _fade(sde: ParametricSDE, sd: Array, x: Array) -> Array:
    """The weight w vanishes on every wall, so that integration by parts leaves nothing there."""
    distances = jnp.abs(x - jnp.where(sde.walls.is_wall, sde.walls.bounds, 0)) / sd
    return jnp.where(sde.walls.is_wall, jnp.tanh(distances), 1).prod()
