"""Finds the times at which an SDE may jump, so that no step crosses one."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core.arrays import Array
from driftwell.equations.events import why_unsearchable
from driftwell.fitting.model.sde import ParametricSDE
from driftwell.tracing.event_functions import event_functions, signature

# The first so many cells that hold an event are searched from both ends, so that both sides of a
# short pulse are found. Each is narrowed down by so many binary digits.
MOST_CELLS, DIGITS = 128, 42
SAMPLES = np.linspace(1e-12, 1, 8 * MOST_CELLS)


def require_searchable(sde: ParametricSDE, end: float) -> None:
    """Refuses an SDE whose jumps `switching_times` could miss, unless it states them."""
    if not sde.depends_on_time or sde.states_breakpoints:
        return
    x, last = sde.start.particles(np.zeros((1, sde.dim)))[0][0], np.float64(end)
    found = jax.eval_shape(lambda t: event_functions(lambda s: sde.terms(s, x), t), last)
    events = np.count_nonzero(np.diff(_codes(sde, x, last, end * SAMPLES)))
    if found.opaque or events > MOST_CELLS:
        raise ValueError(f"a short pulse could go unseen, since {why_unsearchable(found.opaque)}")


def switching_times(sde: ParametricSDE, x: Array, end: Array) -> Array:
    """Returns the breakpoints and the events at the point x, padded with `end`."""
    backend, xp = sde.backend, sde.backend.xp
    frozen, times = backend.constant((sde, x, end)), end * SAMPLES

    def codes_at(times: Array) -> Array:
        return backend.received(_codes(*frozen, times.ravel())).reshape(times.shape)

    codes = codes_at(times)
    changes = codes[1:] != codes[:-1]

    # On the host the search can keep to the cells that it needs, and so cut them more finely.
    most = min(MOST_CELLS, 2 ** int(changes.sum()).bit_length()) if xp is np else MOST_CELLS
    parts = len(SAMPLES) // (2 * most)

    def narrow(_: Array, search: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        code, near, width = search
        ahead = codes_at(near + width * np.arange(1, parts + 1)[:, None] / parts)
        return code, near + width * (ahead == code).cumprod(0)[:-1].sum(0) / parts, width / parts

    def searched() -> Array:
        cells = xp.argsort(~changes, stable=True)[:most]
        own, other = xp.append(cells, cells + 1), xp.append(cells + 1, cells)
        search = codes[own], times[own], times[other] - times[own]
        found = backend.fori_loop(0, math.ceil(DIGITS / math.log2(parts)), narrow, search)[1]
        is_pulse = found[most:] - found[:most] > 1e-12 * end
        found = found if xp is np else jax.vmap(lambda t: _tracked(sde, frozen[1], t, end))(found)
        return xp.where(xp.append(changes[cells], changes[cells] & is_pulse), found, end)

    events = backend.cond(changes.any(), searched, lambda: xp.full(2 * most, end))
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
