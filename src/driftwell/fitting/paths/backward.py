"""The density of snapshots in any dimension, from paths that run back from each sample.

For any field s, and with the velocity v = b - div D - D s,

    p_t(x) = E[p_0(Y) exp(-integral of s o dY + (div v + s . v) dt)]

over paths Y that run back from x with the drift b - 2 v. If s is the law's score, v is the velocity
of its flow and all paths have one weight. So s is fitted to simulated paths, by score matching.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core.arrays import Array, take
from driftwell.equations import diffusion as algebra
from driftwell.equations.paths.simulation import reflected
from driftwell.fitting.data.base import NOTHING, Rows, Terms
from driftwell.fitting.method import Method, Settings, Survey
from driftwell.fitting.model.sde import ParametricSDE
from driftwell.fitting.model.small_matrices import applied, cholesky, total
from driftwell.fitting.paths.averaging import WeightSums, in_row_blocks, paired_kicks
from driftwell.fitting.paths.noise import Noise
from driftwell.fitting.paths.score import Score, ScorePilot

# So many pairs of opposite paths are simulated at a time, for so many rows.
PAIRS, ROWS = 4, 256
# A path is dropped this many standard deviations further out than its sample, where s is unknown.
STRAYED = 6.0


class BackwardPaths(Method):
    """Takes Heun's steps, evenly in the score's clock."""

    numbers, takes_one_time = ("_noise", "_steps", "_rounds"), True

    def __init__(self, pilot: ScorePilot, noise: Noise, steps: int, paths: int) -> None:
        self._noise, self.pilot = noise, pilot
        self._steps, self._rounds = np.int64(steps), np.int64(paths // (2 * PAIRS))

    def __str__(self) -> str:
        return f"{2 * PAIRS * self._rounds} backward paths of {self._steps} steps"

    def terms(self, sde: ParametricSDE, rows: Rows, survey: Survey, settings: Settings) -> Terms:
        return in_row_blocks(partial(self._block, sde, survey.found), rows, ROWS)

    def _block(self, sde: ParametricSDE, scores: Score, rows: Rows) -> Terms:
        last, shape = take(scores, -1), (len(rows.x), PAIRS, sde.dim)
        distance = jnp.abs((rows.x - last.mean) / last.sd)
        x, reach = (jnp.repeat(each, 2 * PAIRS, 0) for each in (rows.x, distance.max(1) + STRAYED))

        def one_round(round_: Array, sums: WeightSums) -> WeightSums:
            kicks = partial(paired_kicks, self._noise, (rows.number[0], round_), shape, False)
            logs = _log_weights(sde, scores, x, reach, self._steps, kicks)
            return sums.with_pairs(logs.reshape(-1, 2 * PAIRS))

        sums = jax.lax.fori_loop(0, self._rounds, one_round, WeightSums.empty(0 * rows.time))
        logs = sums.log_mean(self._rounds * PAIRS)
        is_lost = logs < NOTHING / 2
        gaussian = -(distance**2 / 2 + jnp.log(np.sqrt(2 * np.pi) * last.sd)).sum(1)
        logs = jnp.where(sde.walls.contains(rows.x), jnp.where(is_lost, gaussian, logs), -np.inf)
        return Terms(logs, 1.0 * is_lost)


class _Local(NamedTuple):
    """At one point: v, the backward drift, D, and the rate at which the weight decays."""

    velocity: Array
    drift: Array
    diffusion: Array
    decay: Array


def _log_weights(
    sde: ParametricSDE,
    scores: Score,
    x: Array,
    reach: Array,
    steps: Array | np.integer,
    kicks: Callable[..., Array],
) -> Array:
    """Paths run along the last axis, where the CPU's vector units want them."""

    def step(k: Array, state: tuple[Array, Array, _Local]) -> tuple[Array, Array, _Local]:
        (y, logs, here), now, then = state, scores.at(1 - k / steps), scores.at(1 - (k + 1) / steps)
        each = jax.vmap(partial(_step, sde, now, then), -1, -1)
        y, gain, here = each(y, here, kicks(k).reshape(x.shape).T, reach)
        return y, logs + gain, here

    here = jax.vmap(partial(_local, sde, take(scores, -1)), 0, -1)(x)
    y, logs, _ = jax.lax.fori_loop(0, steps, step, (x.T, jnp.zeros(len(x)), here))
    return logs + jax.vmap(sde.start.log_density, 1)(y)


def _local(sde: ParametricSDE, score: Score, y: Array) -> _Local:
    def divergence(field: Callable[[Array], Array]) -> Callable[[Array], Array]:
        return lambda y: jnp.trace(jax.jacfwd(field)(y), axis1=-2, axis2=-1)

    def matrix(y: Array) -> Array:
        return algebra.as_matrices(sde.diffusion(score.time, y)[None])[0]

    (b, along), diffusion = (
        jax.linearize(partial(sde.drift, score.time), y),
        sde.diffusion(score.time, y),
    )
    jacobian, s = jax.vmap(along, 1, 1)(jnp.eye(sde.dim)), score(y, b)
    v = b - (diffusion * s if diffusion.ndim == 1 else diffusion @ s)
    spreading = total(jacobian.diagonal()) - score.slope_under(matrix(y), y, jacobian)
    if not sde.has_additive_noise:
        v -= divergence(matrix)(y)
        spreading -= divergence(matrix)(y) @ s + divergence(divergence(matrix))(y)
    return _Local(v, b - 2 * v, diffusion, spreading + total(s * v))


def _step(
    sde: ParametricSDE, now: Score, then: Score, y: Array, here: _Local, kick: Array, reach: Array
) -> tuple[Array, Array, _Local]:
    dt = now.time - then.time
    spread = 2 * dt * here.diffusion + 1e-300
    kick = jnp.sqrt(spread) * kick if spread.ndim == 1 else applied(cholesky(spread).factor, kick)
    guess = y + dt * here.drift + kick
    after = guess + dt / 2 * (_local(sde, then, sde.walls.reflect(guess)).drift - here.drift)
    is_near = (jnp.abs(after - then.mean) < reach * then.sd).all()
    after, push = jnp.where(is_near, after, then.mean), jnp.zeros_like(y)
    if sde.walls.has_walls:
        after, push = (row[0] for row in reflected(sde.walls, here.diffusion[None], after[None]))
    there, halfway = _local(sde, then, after), jax.tree.map(lambda a, b: (a + b) / 2, now, then)
    # A step is of the order of the root of dt, so s takes Simpson's rule in space, at one time.
    s = sum(
        share * halfway(x, sde.drift(halfway.time, x))
        for share, x in ((1 / 6, y), (2 / 3, (y + after) / 2), (1 / 6, after))
    )
    gain = total(s * (y - after) - there.velocity * push) - dt * (here.decay + there.decay) / 2
    return after, jnp.where(is_near, gain, -np.inf), there
