"""Finds the times at which an SDE may jump, so that no step crosses one."""

import math
from functools import partial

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
SAMPLES_PER_CELL, MARGIN = 8, 1e-12


def typical_point(sde: ParametricSDE) -> Array:
    return sde.start.particles(np.zeros((1, sde.dim)))[0][0]


def require_transparent(sde: ParametricSDE) -> None:
    """Refuses an SDE that passes t to code which cannot be searched, unless it states its jumps."""
    terms = partial(sde.terms, x=typical_point(sde))
    if not sde.states_breakpoints and (
        opaque := jax.eval_shape(partial(event_functions, terms), np.float64(1)).opaque
    ):
        raise unsearchable(opaque)


def require_searchable(sde: ParametricSDE, end: float) -> None:
    """Refuses an SDE whose jumps `switching_times` could miss, unless it states them."""
    if sde.depends_on_time and not sde.states_breakpoints:
        require_transparent(sde)
        if events_between(sde, typical_point(sde), np.zeros(1), np.r_[end], MOST_CELLS)[1].any():
            raise unsearchable(())


def unsearchable(opaque: tuple[str, ...]) -> ValueError:
    return ValueError(f"a short pulse could go unseen, since {why_unsearchable(opaque)}")


def switching_times(sde: ParametricSDE, x: Array, end: Array) -> Array:
    """Returns the breakpoints and the events at the point x, padded with `end`."""
    xp = sde.backend.xp
    found = events_between(sde, x, xp.zeros(1), end[None], MOST_CELLS)[0][:, 0]
    if xp is not np:
        moved = jax.vmap(lambda t: _tracked(sde, sde.backend.constant(x), t, end))(found)
        found = xp.where(found < end, moved, end)
    is_within = (sde.breakpoints > 0) & (sde.breakpoints < end)
    return xp.append(xp.where(is_within, sde.breakpoints, end), found)


def events_between(
    sde: ParametricSDE, x: Array, begins: Array, ends: Array, most_cells: int
) -> tuple[Array, Array]:
    """Returns the events (k, n) in each of n spans, padded with its end, and if it has more."""
    backend, xp = sde.backend, sde.backend.xp
    sde, x, begins, ends = backend.constant((sde, x, begins, ends))
    shares = np.linspace(MARGIN, 1 - MARGIN, SAMPLES_PER_CELL * most_cells)
    times = begins + (ends - begins) * shares[:, None]

    def codes_at(times: Array) -> Array:
        return backend.received(_codes(sde, x, ends.max(), times.ravel())).reshape(times.shape)

    codes = codes_at(times)
    changes = codes[1:] != codes[:-1]
    counts, most = changes.sum(0), most_cells
    if xp is np:
        # On the host the search can keep to the cells that it needs, and so cut them more finely.
        most = min(most, 2 ** int(counts.max()).bit_length())
    parts = len(shares) // (2 * most)

    def narrow(_: Array, search: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        code, near, width = search
        ahead = codes_at(near + width * np.arange(1, parts + 1)[:, None, None] / parts)
        return code, near + width * (ahead == code).cumprod(0)[:-1].sum(0) / parts, width / parts

    def searched() -> Array:
        cells, span = xp.argsort(~changes, axis=0, stable=True)[:most], np.arange(len(ends))
        own, other = xp.vstack([cells, cells + 1]), xp.vstack([cells + 1, cells])
        search = codes[own, span], times[own, span], times[other, span] - times[own, span]
        found = backend.fori_loop(0, math.ceil(DIGITS / math.log2(parts)), narrow, search)[1]
        is_event, is_pulse = changes[cells, span], found[most:] - found[:most] > MARGIN * ends
        return xp.where(xp.vstack([is_event, is_event & is_pulse]), found, ends)

    found = backend.cond(changes.any(), searched, lambda: xp.tile(ends, (2 * most, 1)))
    return found, counts > most_cells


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
