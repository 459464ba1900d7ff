"""Finds the times at which an equation may change abruptly along a path, to the last digit."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import jax
import numpy as np

from driftwell.core.arrays import Array, Floats
from driftwell.equations.base import Equation
from driftwell.tracing.event_functions import EventFunctions, event_functions, signature

# One compiled call looks at this many times, in this many intervals at most.
SAMPLES, INTERVALS = 512, 64
EPSILON = np.finfo(float).eps

# From n times to the places and velocities, each (n, 2, d), of two points: the one at which the
# equation is read, and its partner in an interaction.
Path = Callable[[Floats], tuple[Floats, Floats]]


def time_events(equation: Equation) -> EventFunctions:
    """Describes the functions of t whose changes of sign may mark a jump or a pulse."""
    return jax.eval_shape(
        lambda t, x: event_functions(lambda at: equation.terms(at, x, x), t),
        np.float64(0),
        np.zeros(equation.dim),
    )


def space_events(equation: Equation, terms: Callable[..., Any] | None = None) -> EventFunctions:
    """Describes the functions of x whose changes of sign may mark a step or an obstacle."""
    return jax.eval_shape(
        lambda t, x: event_functions(lambda at: (terms or equation.terms)(t, at, at), x),
        np.float64(0),
        np.zeros(equation.dim),
    )


def events(equation: Equation, path: Path, start: float, end: float) -> Iterator[Floats]:
    """Yields the times just before and just after each event, in order, by repeated subdivision.

    An event that rounding cannot tell from `start` or `end` is left out.
    """
    (first, last), resident = just_inside(start, end), jax.device_put(equation)
    pending = np.array([[first, last]] if first < last else [])

    def narrowed(intervals: Floats) -> Floats:
        """Returns the parts of the intervals that hold an event."""
        edges = np.linspace(intervals[:, 0], intervals[:, 1], SAMPLES // len(intervals), axis=1)
        times = np.resize(edges, SAMPLES)
        codes = np.asarray(_signatures(resident, np.float64(end - start), times, *path(times)))
        differs = np.diff(codes[: edges.size].reshape(edges.shape)) != 0
        return np.c_[edges[:, :-1][differs], edges[:, 1:][differs]]

    while len(pending):
        is_sharp = pending[:, 1] - pending[:, 0] <= 2 * EPSILON * pending[:, 1]
        if ready := int(np.cumprod(is_sharp).sum()):
            yield from pending[:ready] * [1 - 4 * EPSILON, 1 + 4 * EPSILON]
            pending = pending[ready:]
        else:
            pending = np.r_[narrowed(pending[:INTERVALS]), pending[INTERVALS:]]


def event_times(equation: Equation, points: Floats, end: float, most: int) -> Floats:
    """Returns the breakpoints, and the time just before each event at two fixed `points`."""
    found = events(equation, at_rest(points), 0.0, end) if equation.depends_on_time else ()
    return np.r_[equation.breakpoints, [before for before, _ in islice(found, most)]]


def unseen_pulse(equation: Equation, opaque: tuple[str, ...], gave_up: bool) -> tuple[str, ...]:
    """Says why some change may have gone unseen, if so. Breakpoints are trusted."""
    if equation.states_breakpoints or not (opaque or gave_up):
        return ()
    return (f"A short pulse may have gone unseen, since {why_unsearchable(opaque)}.",)


def why_unsearchable(opaque: tuple[str, ...]) -> str:
    cause = "switches or turns too often to be searched"
    if opaque:
        cause = f"passes t to `{opaque[0]}`, which cannot be searched"
    return (
        f"the equation {cause}. List the times at which the equation jumps in breakpoints=, "
        "or pass [] if there are none"
    )


def just_inside(start: float, end: float) -> Floats:
    """Returns the first and the last time that are clear of any jump at the two ends."""
    margin = 1e-13 * (end - start)
    return np.array([start + margin + 32 * EPSILON * start, end - margin - 32 * EPSILON * end])


def at_rest(points: Floats) -> Path:
    """Returns the path of two points that stay where they are."""
    return lambda times: (
        np.tile(points, (len(times), 1, 1)),
        np.zeros((len(times), *points.shape)),
    )


@jax.jit
def _signatures(equation: Equation, span: Array, times: Array, *path: Array) -> Array:
    def at(t: Array, points: Array, velocities: Array) -> Array:
        return signature(lambda s: equation.terms(s, *(points + (s - t) * velocities)), t, span)

    return jax.vmap(at)(times, *path)
