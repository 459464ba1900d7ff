"""The steps of guided bridges, for points x of shape (rows, paths, d), with their log weights."""

import numpy as np

from driftwell.core.arrays import Array, namespace
from driftwell.fitting.model.sde import Coefficients, ParametricSDE
from driftwell.fitting.model.small_matrices import applied, cholesky, times
from driftwell.fitting.paths.linear_guide import GuideStep, Steering


def steered(steering: Steering, free: Array, kicks: Array) -> tuple[Array, Array]:
    """Returns displacements that are drawn towards the target, and their log weights."""
    white = steering.offset[:, None] - _each(steering.gain, free) + _each(steering.narrowing, kicks)
    squares = namespace(white).einsum("npi,npi->np", kicks - white, kicks + white)
    return _each(steering.factor, white), squares / 2 + steering.log_narrowing[:, None]


def inner_step(
    sde: ParametricSDE, t: Array, dt: Array, guide: GuideStep, x: Array, kicks: Array
) -> tuple[Array, Array]:
    here = sde.coefficients(t[:, None], x)
    free = x + _each(guide.response, here.drift)
    shift, logs = steered(guide.steering, free, kicks)
    if not sde.has_additive_noise:
        white = _each(guide.unit_noise, shift)
        shift = (
            _root(here.diffusion) * white
            if _is_diagonal(here)
            else applied(cholesky(here.diffusion).completed, white)
        )
    after = free + shift
    if sde.loses_mass:
        logs = logs + _log_survival(sde, dt, here, x, after)
    if sde.walls.has_walls:
        push = sde.walls.reflect(after) - after
        after = sde.walls.reflect(after + _along_conormals(here, push))
    return after, logs


def last_step(
    sde: ParametricSDE, t: Array, dt: Array, guide: GuideStep, x: Array, target: Array
) -> Array:
    xp, here = sde.backend.xp, sde.coefficients(t[:, None], x)
    # A wall adds the paths that would have ended at the target's mirror image.
    images = [target[:, None] + 0 * x]
    for side, axis in np.argwhere(sde.walls.is_wall):
        push = 2 * (sde.walls.bounds[side, axis] - images[0]) * np.eye(sde.dim)[axis]
        images.append(images[0] + _along_conormals(here, push))
    shifts, log_scale = xp.stack(images) - x - _each(guide.response, here.drift), xp.zeros(())
    if not sde.has_additive_noise and _is_diagonal(here):
        shifts, log_scale = shifts / _root(here.diffusion), xp.log(_root(here.diffusion)).sum(-1)
    elif not sde.has_additive_noise:
        noise = cholesky(here.diffusion)
        shifts, log_scale = applied(noise.inverse, shifts), noise.log_determinant
    whitening = (
        guide.whitening if sde.has_additive_noise else times(guide.whitening, guide.noise_factor)
    )
    logs = sde.backend.special.logsumexp(-(_each(whitening, shifts) ** 2).sum(-1) / 2, 0)
    return logs + guide.log_peak[:, None] - log_scale + _log_survival(sde, dt, here, x, images[0])


def _each(matrices: Array, vectors: Array) -> Array:
    """Applies each row's matrix to all of that row's paths."""
    return times(vectors, matrices.mT)


def _is_diagonal(here: Coefficients) -> bool:
    return here.diffusion.ndim == here.drift.ndim


def _root(diagonal: Array) -> Array:
    xp = namespace(diagonal)
    return xp.sqrt(xp.where(diagonal > 0, diagonal, 1))


def _along_conormals(here: Coefficients, push: Array) -> Array:
    """Turns a push off each wall along D n, which is what no flux means."""
    if _is_diagonal(here):
        return push
    others = here.diffusion * (1 - np.eye(push.shape[-1]))
    return push + applied(others, push / _root(here.diagonal) ** 2)


def _log_survival(
    sde: ParametricSDE, dt: Array, here: Coefficients, before: Array, after: Array
) -> Array:
    """Every wall mirrors the paths. This is the log chance that one was not absorbed or killed."""
    xp, total = sde.backend.xp, -dt[:, None] * here.killing
    for side, axis in np.argwhere(sde.walls.absorbs):
        wall, spread = sde.walls.bounds[side, axis], dt[:, None] * here.diagonal[..., axis]
        depth = (before[..., axis] - wall) * (after[..., axis] - wall) / (spread + 1e-100)
        total = total + xp.log(xp.tanh(xp.abs(depth) / 2) + 1e-100)
    return total
