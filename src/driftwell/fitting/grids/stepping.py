"""Carries a grid's masses through time."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Array, namespace
from driftwell.fitting.grids.generator import Generator
from driftwell.fitting.grids.grid import Grid
from driftwell.fitting.model.backends import backend_of
from driftwell.fitting.model.switches import switching_times

# A duration is rounded to this many binary digits of the shortest.
DIGITS = 14
# Taylor's series of so many terms is exact to rounding for a matrix whose norm is below this.
SERIES_TERMS, SMALL_NORM, MOST_SQUARINGS = 6, 1 / 32, 80
ROOT = np.sqrt(6)
RADAU_TIMES = np.array([4 - ROOT, 4 + ROOT, 10]) / 10
RADAU_MATRIX = (RADAU_TIMES[:, None] ** np.arange(1, 4) / np.arange(1, 4)) @ np.linalg.inv(
    np.vander(RADAU_TIMES, increasing=True)
)
# Runge and Kutta's step is stable up to 2.6 over the fastest rate, which is found by iteration.
COURANT, POWER_ITERATIONS, MOST_EXPLICIT_STEPS = 2.1, 24, 200_000
# A step may begin or end on a jump, and must see the side that it is on.
INSIDE = 1e-9
RADAU_STAGES = (1 - INSIDE) * RADAU_TIMES[:, None]
NODES_PER_PULSE_STEP = 6
STEPS_AT_A_TIME = 10
NUDGE = 1e-4


class Spans(NamedTuple):
    """Times between which nothing jumps, and the least number of steps across each span."""

    begins: Array
    ends: Array
    steps: Array


def propagated(matrix: Array, masses: Array, durations: Array) -> Array:
    """Returns each row of `masses` times exp(its duration times `matrix`).

    One chain of squarings serves all rows, each of which takes the links that the binary digits
    of its duration name. The chain holds exp - 1, so that slow rates keep their digits.
    """
    backend, xp = backend_of(matrix), namespace(matrix)
    unit = xp.where(durations > 0, durations, np.inf).min() / 2**DIGITS
    unit = xp.clip(unit, durations.max() / 2.0**60, durations.max() + 1e-300)
    counts = xp.round(durations / unit).astype(int)
    norm = xp.nan_to_num(backend.constant(xp.abs(matrix).sum(1).max()) * unit)
    extra = xp.clip(xp.ceil(xp.log2(norm / SMALL_NORM)), 0, MOST_SQUARINGS)
    small = matrix * unit / 2**extra
    first = backend.fori_loop(
        0, SERIES_TERMS - 1, lambda k, f: small + small @ f / (SERIES_TERMS - k), small
    )
    needed = xp.bitwise_or.reduce(counts)

    def link(digit: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        (change, masses), shift = state, xp.maximum(digit, 0)
        moved = backend.cond(
            (digit >= 0) & ((needed >> shift) & 1 == 1),
            lambda: masses + ((counts >> shift) & 1)[:, None] * (masses @ change),
            lambda: masses,
        )
        return 2 * change + change @ change, moved

    last = xp.frexp(1.0 * needed)[1].astype(int)
    return backend.fori_loop(-extra.astype(int), last, link, (first, masses))[1]


def evolved(grid: Grid, stops: Array) -> Array:
    """Returns the masses at each of the rising `stops`, which also set the steps' lengths."""
    sde, backend, xp = grid.sde, grid.sde.backend, grid.sde.backend.xp
    initial, is_dense = Generator(grid, 0.0), sde.dim == 1 and not sde.interacts
    first, times = grid.start() * initial.is_inside, stops
    if is_dense and not sde.depends_on_time:
        return propagated(initial.matrix(), xp.tile(first, (len(stops), 1)), stops)
    if sde.depends_on_time:
        times = xp.concatenate([stops, switching_times(sde, grid.middle, stops[-1])])
    order = xp.argsort(times, stable=True)
    # Finer stops may never cut a short pulse, so it gets more steps as the grid gets more nodes.
    is_pulse = (order >= len(stops)) & xp.append(True, order[:-1] >= len(stops))
    begins, ends = xp.append(0.0, times[order[:-1]]), times[order]
    counts = xp.where(is_pulse, max(grid.shape) // NODES_PER_PULSE_STEP, 1) * (begins < stops[-1])
    wanted = xp.argsort(order)[: len(stops)]
    if is_dense:
        return _implicit(grid, first, Spans(begins, ends, counts), wanted)
    is_fixed = not (sde.depends_on_time or sde.interacts)
    fixed_rate = _fastest_rate(initial, first) if is_fixed else None

    def generator(t: Array) -> Generator:
        return Generator(grid, t) if sde.depends_on_time else initial

    def across(masses: Array, t: Array, end: Array) -> Array:
        rate = fixed_rate
        if rate is None:
            inside = t + (end - t) * np.array([INSIDE, 1 - INSIDE])
            rate = backend.map(lambda s: _fastest_rate(generator(s), masses), inside).max()
        return _explicit(generator, rate, masses, t, end - t)

    def advance(masses: Array, span: Spans) -> tuple[Array, Array]:
        masses = backend.cond(span.steps > 0, lambda: across(masses, *span[:2]), lambda: masses)
        return masses, masses

    return backend.scan(advance, first, Spans(begins, ends, counts))[1][wanted]


def _implicit(grid: Grid, first: Array, spans: Spans, wanted: Array) -> Array:
    """Returns the masses after the `wanted` spans, by Radau's method, whose order is five.

    The operators of a block of steps are built at once, which costs far less than one by one.
    """
    backend, xp, size = grid.sde.backend, grid.sde.backend.xp, len(first)
    done, lengths = xp.cumsum(spans.steps), (spans.ends - spans.begins) / xp.maximum(spans.steps, 1)

    def step(masses: Array, system: Array) -> tuple[Array, Array]:
        masses = xp.linalg.solve(system, xp.concatenate([masses] * 3))[-size:]
        return masses, masses

    def block(number: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        steps = xp.minimum(number * STEPS_AT_A_TIME + np.arange(STEPS_AT_A_TIME), done[-1] - 1)
        own = xp.searchsorted(done, steps, side="right")
        dt = lengths[own][:, None, None]
        t = spans.ends[own][:, None, None] + dt * (
            RADAU_STAGES - (done[own] - steps)[:, None, None]
        )
        matrices = (Generator(grid, t).matrix() * dt[..., None]).transpose(0, 3, 1, 2)
        coupled = RADAU_MATRIX[:, None, :, None] * matrices[:, None]
        systems = np.eye(3 * size) - coupled.reshape(-1, 3 * size, 3 * size)
        last, path = backend.scan(step, state[0], systems)
        place = done[wanted] - 1 - number * STEPS_AT_A_TIME
        reached = path[xp.clip(place, 0, STEPS_AT_A_TIME - 1)]
        return last, xp.where(place[:, None] >= 0, reached, state[1])

    blocks, nothing_yet = -(-done[-1] // STEPS_AT_A_TIME), xp.tile(first, (len(wanted), 1))
    return backend.fori_loop(0, blocks, block, (first, nothing_yet))[1]


def _explicit(
    generator: Callable[[Array], Generator], rate: Array, masses: Array, t: Array, span: Array
) -> Array:
    """Takes as many of Runge and Kutta's steps as stability needs, or gives NaN if too many."""
    backend, xp = backend_of(masses), namespace(masses)
    needed = xp.floor(backend.constant(rate * span) / COURANT) + 1
    count, dt = xp.where(needed <= MOST_EXPLICIT_STEPS, needed, 0).astype(int), span / needed

    def step(k: Array, masses: Array) -> Array:
        first = generator(t + (k + INSIDE) * dt)(masses)
        halfway = generator(t + (k + 0.5) * dt)
        second = halfway(masses + dt / 2 * first)
        third = halfway(masses + dt / 2 * second)
        fourth = generator(t + (k + 1 - INSIDE) * dt)(masses + dt * third)
        return masses + dt / 6 * (first + 2 * (second + third) + fourth)

    return backend.fori_loop(0, count, step, xp.where(count > 0, masses, np.nan))


def _fastest_rate(generator: Generator, masses: Array) -> Array:
    """Iterates with small changes of the masses, since an interaction is not linear in them."""
    backend, xp = backend_of(masses), namespace(masses)
    at_rest, small = generator(masses), NUDGE * xp.abs(masses).max() + 1e-100

    def iterate(_: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        change = (generator(masses + small * state[0]) - at_rest) / small
        size = xp.linalg.norm(change.ravel())
        return change / (size + 1e-300), size, state[1]

    rough = np.random.default_rng(0).standard_normal(masses.shape)
    _, last, before = backend.fori_loop(0, POWER_ITERATIONS, iterate, (rough, 0 * small, 0 * small))
    # Under an oscillation the growth differs from one iteration to the next.
    return backend.constant(xp.sqrt(last * before))
