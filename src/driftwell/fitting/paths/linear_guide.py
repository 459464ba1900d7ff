"""The linear SDE that steers a bridge: an SDE's mean linearisation along some reference paths.

Every array has the rows along its first axis, or along its second after one of steps.
"""

from typing import NamedTuple

import jax
import numpy as np

from driftwell.core.arrays import Array, namespace
from driftwell.equations.diffusion import as_matrices
from driftwell.fitting.model.backends import backend_of
from driftwell.fitting.model.sde import ParametricSDE
from driftwell.fitting.model.small_matrices import applied, cholesky, times

# A step is halved until its length times the drift's rate is below this. Series of so many terms
# then give its solution to seven digits.
SHORT_STEP, SERIES_TERMS, MOST_HALVINGS = 0.125, 6, 40


class Ends(NamedTuple):
    """A bridge begins under N(mean, factor factor^T) at `time`, and is at `target` after `span`.

    If it begins at a point, `factor` is None. Its finest steps meet at the shares `mesh` of the
    span, or are even if that is None.
    """

    time: Array
    span: Array
    mean: Array
    factor: Array | None
    target: Array
    mesh: Array | None = None

    def step(self, k: Array | int, steps: Array | int) -> tuple[Array, Array]:
        """Returns the middle and the length of step k, out of so many."""
        if self.mesh is None:
            return self.time + (k + 0.5) / steps * self.span, self.span / steps
        stride = (len(self.mesh) - 1) // steps
        before, after = self.mesh[k * stride], self.mesh[(k + 1) * stride]
        return self.time + (before + after) / 2 * self.span, (after - before) * self.span


class Steering(NamedTuple):
    """Noise moves a point y by factor w, where w is white.

    Given the target, w has the mean offset - gain y and the factor `narrowing`.
    """

    factor: Array
    offset: Array
    gain: Array
    narrowing: Array
    log_narrowing: Array


class GuideStep(NamedTuple):
    """The drift b moves a point by response b, and then the noise moves it.

    `whitening` inverts the steering's factor, and `log_peak` is the log density of w = 0. The D
    that was assumed has the Cholesky factor `noise_factor`, with the inverse `unit_noise`.
    """

    response: Array
    steering: Steering
    whitening: Array
    log_peak: Array
    noise_factor: Array
    unit_noise: Array


class Guide(NamedTuple):
    """The steering of the start and of each step, and the linear SDE's own log density.

    `other_turns` is the log gain from paths that go round a circle more or less often.
    """

    start: Steering | None
    steps: GuideStep
    log_density: Array
    other_turns: Array


class _Forecast(NamedTuple):
    """From x, the miss at the target is normal with the mean `miss` - slope x, and `cov`."""

    slope: Array
    miss: Array
    cov: Array


def guide_along(sde: ParametricSDE, ends: Ends, reference: Array, steps: Array | int) -> Guide:
    """`reference` holds paths (times, rows, k, d) at even times, more of them than `steps`."""
    backend, xp, room = sde.backend, sde.backend.xp, len(reference) - 1
    zeros = xp.zeros((len(ends.time), sde.dim, sde.dim))

    def earlier(done: Array, state: tuple[GuideStep, _Forecast]) -> tuple[GuideStep, _Forecast]:
        k = steps - 1 - done
        x = sde.walls.reflect(between(reference, (k + 0.5) / steps * room))
        step, ahead = _linearised(sde, *ends.step(k, steps), x, state[1])
        return jax.tree.map(lambda all_, one: backend.put(all_, k, one), state[0], step), ahead

    def blank(like: Array) -> Array:
        return xp.zeros((room, *like.shape))

    vectors, numbers = zeros[:, 0], zeros[:, 0, 0]
    shapes = GuideStep(
        zeros, Steering(zeros, vectors, zeros, zeros, numbers), zeros, numbers, zeros, zeros
    )
    state = jax.tree.map(blank, shapes), _Forecast(zeros + np.eye(sde.dim), ends.target, zeros)
    found, ahead = backend.fori_loop(0, steps, earlier, state)
    start, cov = (None, ahead.cov) if ends.factor is None else _steering(ends.factor, ahead)
    miss, whole, turns = ahead.miss - applied(ahead.slope, ends.mean), cholesky(cov), numbers
    for shift in sde.walls.period * np.eye(sde.dim)[sde.walls.wraps]:
        others = xp.stack([whole.log_normal(miss + k * shift) for k in range(-2, 3)])
        turns = turns + backend.special.logsumexp(others - others[2], 0)
    return Guide(start, found, whole.log_normal(miss), turns)


def between(paths: Array, place: Array | float) -> Array:
    """Interpolates along the first axis, at one place or at several."""
    xp = namespace(paths)
    index = xp.maximum(xp.ceil(place).astype(int) - 1, 0)
    share = xp.reshape(place - index, np.shape(place) + (1,) * (paths.ndim - 1))
    return paths[index] + share * (paths[index + 1] - paths[index])


def _linearised(
    sde: ParametricSDE, t: Array, dt: Array, x: Array, ahead: _Forecast
) -> tuple[GuideStep, _Forecast]:
    drift, diffusion, jacobian = (each.mean(1) for each in sde.linearised(t[:, None], x))
    diffusion = as_matrices(diffusion)
    response, cov = _solved(jacobian, diffusion, dt[:, None, None])
    own, noise = cholesky(cov), cholesky(diffusion)
    steering, total = _steering(own.factor, ahead)
    log_peak = own.log_normal(0 * drift) + (0 if sde.has_additive_noise else noise.log_determinant)
    step = GuideStep(response, steering, own.inverse, log_peak, noise.completed, noise.inverse)
    reach = times(ahead.slope, response)
    miss = ahead.miss - applied(reach, drift - applied(jacobian, x.mean(1)))
    return step, _Forecast(ahead.slope + times(reach, jacobian), miss, total)


def _steering(factor: Array, ahead: _Forecast) -> tuple[Steering, Array]:
    """Conditions white noise that enters through `factor` on the target, and adds up its spread."""
    reach = times(ahead.slope, factor)
    cov = ahead.cov + times(reach, reach.mT)
    whitening = cholesky(cov).inverse
    seen = times(whitening, reach).mT
    pull, left = times(seen, whitening), cholesky(np.eye(cov.shape[-1]) - times(seen, seen.mT))
    offset, gain = applied(pull, ahead.miss), times(pull, ahead.slope)
    return Steering(factor, offset, gain, left.factor, left.log_determinant), cov


def _solved(jacobian: Array, diffusion: Array, dt: Array) -> tuple[Array, Array]:
    """Returns the integral of exp(J s) over a step, and the covariance that its noise leaves."""
    backend, xp, eye = backend_of(jacobian), namespace(jacobian), np.eye(jacobian.shape[-1])
    # The fourth root of this trace is near the largest rate, whatever the units.
    square = backend.constant(times(xp.abs(jacobian * dt), xp.abs(jacobian * dt)))
    rate = xp.nan_to_num((square * square.mT).sum((1, 2)), posinf=0).max() ** 0.25
    halvings = xp.clip(xp.ceil(xp.log2(rate / SHORT_STEP)), 0, MOST_HALVINGS).astype(int)
    h = dt / 2.0**halvings
    first = h * eye, 2 * h * diffusion

    def horner(done: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        scaled = jacobian * h / (SERIES_TERMS - done)
        grown = times(scaled, sums[1])
        return first[0] + times(scaled, sums[0]), first[1] + grown + grown.mT

    def doubled(_: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        flow = eye + times(sums[0], jacobian)
        return sums[0] + times(flow, sums[0]), sums[1] + times(times(flow, sums[1]), flow.mT)

    sums = backend.fori_loop(0, SERIES_TERMS - 1, horner, first)
    return backend.fori_loop(0, halvings, doubled, sums)
