"""Finds the times at which an SDE may jump, so that no step crosses one."""

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core.arrays import Array
from driftwell.fitting.model.sde import ParametricSDE
from driftwell.tracing.event_functions import event_functions, signature

# The first so many cells that hold an event are searched from both ends, so that both sides of a
# short pulse are found. Each round cuts every search into so many parts.
MOST_CELLS, PARTS, ROUNDS = 128, 4, 21
SAMPLES = 2 * MOST_CELLS * PARTS


def switching_times(sde: ParametricSDE, x: Array, end: Array) -> Array:
    """Returns the breakpoints and the events at the point x, padded with `end`."""
    backend, xp = sde.backend, sde.backend.xp
    frozen, times = backend.constant((sde, x, end)), end * np.linspace(1e-12, 1, SAMPLES)

    def codes_at(times: Array) -> Array:
        return backend.received(_codes(*frozen, times.ravel())).reshape(times.shape)

    codes = codes_at(times)
    changes = codes[1:] != codes[:-1]

    def narrow(_: Array, search: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        code, near, width = search
        ahead = codes_at(near + width * np.arange(1, PARTS + 1)[:, None] / PARTS)
        return code, near + width * (ahead == code).cumprod(0)[:-1].sum(0) / PARTS, width / PARTS

    def searched() -> Array:
        cells = xp.argsort(~changes, stable=True)[:MOST_CELLS]
        own, other = xp.append(cells, cells + 1), xp.append(cells + 1, cells)
        search = codes[own], times[own], times[other] - times[own]
        found = backend.fori_loop(0, ROUNDS, narrow, search)[1]
        is_pulse = found[MOST_CELLS:] - found[:MOST_CELLS] > 1e-12 * end
        found = found if xp is np else jax.vmap(lambda t: _tracked(sde, frozen[1], t, end))(found)
        return xp.where(xp.append(changes[cells], changes[cells] & is_pulse), found, end)

    events = backend.cond(changes.any(), searched, lambda: xp.full(2 * MOST_CELLS, end))
    is_within = (sde.breakpoints > 0) & (sde.breakpoints < end)
    return xp.append(xp.where(is_within, sde.breakpoints, end), events)


@jax.jit
def _codes(sde: ParametricSDE, x: Array, end: Array, times: Array) -> Array:
    return jax.vmap(lambda t: signature(lambda s: sde.terms(s, x), t, end))(times)


def _tracked(sde: ParametricSDE, x: Array, t: Array, end: Array) -> Array:
    """Gives an event's time the derivative that the implicit function theorem asks for."""
    found = jax.jvp(lambda s: event_functions(lambda u: sde.terms(u, x), s), (t,), (end,))
    values, slopes = (jnp.concatenate([jnp.ones(1), *map(jnp.ravel, f.arguments)]) for f in found)
    offsets = jax.lax.stop_gradient(jnp.nan_to_num(jnp.abs(values / slopes), nan=np.inf))
    own = offsets.argmin()
    value, slope = values[own], jnp.where(offsets[own] < 1e-9, slopes[own], np.inf)
    return t - end * (value - jax.lax.stop_gradient(value)) / jax.lax.stop_gradient(slope)
