"""Exit times in closed form, for Brownian motion with a constant drift between absorbing walls."""

import jax
import numpy as np

from driftwell.core.arrays import Array, namespace
from driftwell.fitting.data.base import NOTHING, Rows, Terms
from driftwell.fitting.data.exits import ANY_WAY, CENSORED
from driftwell.fitting.lapses import with_lapses
from driftwell.fitting.method import Method, Settings, Survey
from driftwell.fitting.model.backends import backend_of
from driftwell.fitting.model.sde import ParametricSDE
from driftwell.fitting.model.starts import Points

# Images serve until the variance is this share of the squared width, and modes from then on.
# With so many of each, both series are then exact to rounding.
CROSSOVER, IMAGES, MODES = 0.3, np.arange(-2, 3)[:, None], np.arange(1, 6)[:, None]
# A side with no wall is given one this many standard deviations beyond any path's reach.
OUT_OF_REACH = 20.0


class WienerExits(Method):
    """The Wiener first-passage law, by the two series of Navarro and Fuss (2009).

    Lapses fall anywhere up to `latest`.
    """

    numbers, runs_on_host, takes_all_chunks = ("_latest",), True, True

    def __init__(self, latest: float) -> None:
        self._latest = latest

    def __str__(self) -> str:
        return "the Wiener first-passage law"

    @staticmethod
    def suits(sde: ParametricSDE) -> bool:
        from_point = isinstance(sde.start, Points) and sde.start.samples.shape == (1, 1)
        all_absorb = sde.walls.has_walls and (sde.walls.absorbs == sde.walls.is_wall).all()
        is_brownian = sde.is_linear and not (sde.depends_on_time or sde.drift_depends_on_state)
        return bool(from_point and all_absorb and is_brownian)

    def terms(self, sde: ParametricSDE, rows: Rows, survey: Survey, settings: Settings) -> Terms:
        backend, xp, shape = sde.backend, sde.backend.xp, rows.time.shape
        each = backend.received(_in_units_of_noise(sde))
        low, high, drift = xp.repeat(each, shape[1], 1)
        rows = jax.tree.map(xp.ravel, rows)
        elapsed, is_inside = rows.time - settings["delay"], (low > 0) & (high > 0)
        t = xp.where(elapsed > 0, elapsed, 1)
        far = xp.abs(drift) * t + OUT_OF_REACH * xp.sqrt(t) + xp.minimum(low, high)
        low, high = (xp.where(is_inside, xp.where(v < np.inf, v, far), 1) for v in (low, high))

        def rates(is_high: Array) -> Array:
            own, other = xp.where(is_high, high, low), xp.where(is_high, low, high)
            return _log_rate(t, own, own + other, xp.where(is_high, drift, -drift))

        logs, is_censored = rates(rows.wall == 1), rows.wall == CENSORED
        logs = backend.cond(
            (rows.wall == ANY_WAY).any(), lambda: xp.logaddexp(logs, rates(t > 0)), lambda: logs
        )
        left = backend.cond(is_censored.any(), lambda: _log_survival(t, low, high, drift), t.copy)
        logs = xp.where(is_censored, left * (elapsed > 0), xp.where(elapsed > 0, logs, NOTHING))
        own = Terms(xp.where(is_inside, logs, NOTHING), xp.zeros(len(t)))
        found = with_lapses(own, rows, settings["lapse"], self._latest, sde.walls.absorbs.sum())
        return Terms(found.log_likelihood.reshape(shape), found.doubt.reshape(shape))


@jax.jit
def _in_units_of_noise(sdes: ParametricSDE) -> Array:
    """Returns the start's distance to each wall and the drift, along a first axis."""

    def of_one(sde: ParametricSDE) -> Array:
        assert isinstance(sde.start, Points)
        x, xp, is_wall = sde.start.samples[0], sde.backend.xp, sde.walls.is_wall[:, 0]
        gaps = xp.where(is_wall, np.array([-1, 1]) * (sde.walls.bounds[:, 0] - x), 0)
        found = xp.append(gaps, sde.drift(0.0, x)) / xp.sqrt(2 * sde.diffusion(0.0, x).sum())
        return xp.where(np.r_[is_wall, True], found, np.inf)

    return jax.vmap(of_one, out_axes=1)(sdes)


def _log_rate(t: Array, distance: Array, width: Array, speed: Array) -> Array:
    """Returns the log rate through a wall at `distance`, towards which the drift is `speed`."""
    xp = namespace(t)
    is_early, images = t < CROSSOVER * width**2, distance + 2 * IMAGES * width
    early = (images * xp.exp((distance**2 - images**2) / (2 * t))).sum(0)
    early = xp.log(xp.where(is_early, early, 1)) - (distance**2 / t + xp.log(2 * np.pi * t**3)) / 2
    late = xp.log(xp.where(is_early, 1, _modes(t, distance, width).sum(0))) - _decay(width) * t
    return xp.where(is_early, early, late) + speed * (distance - speed * t / 2)


def _decay(width: Array) -> Array:
    """Returns the rate at which the slowest mode fades without a drift."""
    return (np.pi / width) ** 2 / 2


def _modes(t: Array, distance: Array, width: Array) -> Array:
    """Returns each mode's rate through a wall without a drift, over the fading of the first."""
    xp = namespace(t)
    fading = xp.exp((1 - MODES**2) * _decay(width) * t)
    return np.pi * MODES / width**2 * xp.sin(np.pi * MODES * distance / width) * fading


def _log_survival(t: Array, low: Array, high: Array, drift: Array) -> Array:
    """Integrates the images between the walls, or the modes' rates from t on."""
    xp, special, width = namespace(t), backend_of(t).special, low + high
    is_early = t < CROSSOVER * width**2
    images = xp.concatenate([2 * IMAGES * width, 2 * IMAGES * width - 2 * low])
    below, above = ((wall - images - drift * t) / xp.sqrt(t) for wall in (-low, high))
    # The normal law's lower tail keeps its digits, so an interval in the upper one is mirrored.
    outer, inner = (special.log_ndtr(z) for z in xp.where(below > 0, *_mirrored(below, above)))
    masses = drift * images + inner + xp.log(-xp.expm1(outer - inner))
    early = _log_sum(masses, np.repeat([1, -1], len(IMAGES))[:, None], is_early)
    distances, speeds = xp.stack([low, high])[:, None], xp.stack([-drift, drift])[:, None]
    sizes = _modes(t, distances, width) / (drift**2 / 2 + MODES**2 * _decay(width))
    late = _log_sum(speeds[:, 0] * distances[:, 0], sizes.sum(1), ~is_early)
    return xp.where(is_early, early, late - (drift**2 / 2 + _decay(width)) * t)


def _mirrored(below: Array, above: Array) -> tuple[Array, Array]:
    ends = namespace(below).stack([below, above])
    return -ends[::-1], ends


def _log_sum(logs: Array, factors: Array, is_used: Array) -> Array:
    """A sum that is not used may be negative, and its log would spoil the derivatives."""
    xp, top = namespace(logs), backend_of(logs).constant(logs.max(0))
    return top + xp.log(xp.where(is_used, (factors * xp.exp(logs - top)).sum(0), 1))
