"""Paths of the SDE through a window, and how far a log density g is from the truth along them.

Let r be the residual of q = exp(g), and let A = g - log p at a path's start, plus the integral of r
along it. By the Feynman-Kac formula, q / p at x is the mean of exp(A) over the SDE's paths that
arrive there, and p / q is the mean of exp(-A) over paths that run back from it under q. If g is
exact, A is zero on any path, however coarsely that was simulated.
"""

import math
from itertools import pairwise
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial.chebyshev import chebint, chebvander

from driftwell.core.arrays import Array, Floats, Rng, noise_key, to_host
from driftwell.core.compiled import Compiled
from driftwell.equations import diffusion
from driftwell.equations.drift_diffusion import DriftDiffusion
from driftwell.equations.events import just_inside
from driftwell.equations.paths.simulation import reflected
from driftwell.matching.density.window import DensityWindow

# Compiled code sees this many paths, and looks at each at the ends of this many intervals.
BLOCK, INTERVALS = 128, 6
# The ends lie closer together than the middle, which keeps a rule of high order stable.
_EVEN = np.linspace(0, 1, INTERVALS + 1)
NODES = (_EVEN + np.sin(np.pi / 2 * _EVEN) ** 2) / 2
_ANTIDERIVATIVES = chebint(np.eye(INTERVALS + 1), lbnd=-1)


class Stepping(NamedTuple):
    """How paths are simulated.

    Attributes:
        root: a factor of the diffusion with no zero columns, or None if the diffusion varies.
        steps: the number of Heun steps in each interval.
        reach: the most that the drift may move each coordinate in a step. It tames stray paths.
    """

    root: Array | None
    steps: np.int64
    reach: Array

    @classmethod
    def of(cls, equation: DriftDiffusion) -> Self:
        root, spread = None, equation.diffusion
        if not (spread.depends_on_state or spread.depends_on_time):
            matrix = spread.matrices_at(0.0, np.zeros((1, equation.dim)))[0]
            units = np.sqrt(np.diag(matrix))
            safe = np.where(units > 0, units, 1)
            variances, axes = np.linalg.eigh(matrix / safe / safe[:, None])
            kept = variances >= min(diffusion.SINGULAR, variances[-1])
            root = (units[:, None] * axes * np.sqrt(variances.clip(0)))[None][..., kept]
        return cls(root, np.int64(1), np.full(equation.dim, np.inf))

    def halved(self) -> Self:
        return self._replace(steps=np.int64((int(self.steps) + 1) // 2))

    def root_at(self, equation: DriftDiffusion, t: Array, x: Array) -> Array:
        if self.root is not None:
            return self.root
        return diffusion.as_matrices(diffusion.square_root(equation.diffusion(t, x)))


class WallContacts(NamedTuple):
    """Each path's local time at the walls in one interval, and one place where it was spent."""

    local_time: Array  # (n,)
    place: Array  # (n, d)
    normal: Array  # (n, d), inwards


class Paths(NamedTuple):
    """A block of paths at the `times`, which fall if the paths were simulated backwards."""

    times: Array  # (INTERVALS + 1,)
    x: Array  # (INTERVALS + 1, n, d)
    contacts: WallContacts | None


class PathValues(NamedTuple):
    """What a window's log density does along paths. Leading axes run over times, then paths."""

    log_density: Array
    integral: Array  # of the residual, from the first of the times
    leaks: Array | None  # each interval's part of that which is due to walls


def node_times(start: float, end: float, rng: Rng | None = None) -> Floats:
    """Returns times from `start` to `end`, clear of any jump there. `rng` shakes the inner ones."""
    nodes = NODES.copy()
    if rng:
        nodes[1:-1] += rng.uniform(-0.15, 0.15, INTERVALS - 1) * (NODES[2:] - NODES[:-2])
    times = start + nodes * (end - start)
    return times.clip(*just_inside(*sorted((start, end))))


@Compiled
def simulated(
    equation: DriftDiffusion,
    stepping: Stepping,
    reversed_under: DensityWindow | None,
    times: Array,
    x: Array,
    seed: Array,
) -> Paths:
    """Runs the SDE from x, or else its time reversal under a window's law."""
    domain, window = equation.domain, reversed_under

    def move(t: Array, x: Array, dt: Array) -> Array:
        drift = equation.drift(t, x)
        if window is not None:
            drift = drift - 2 * window.velocity(equation, t, domain.reflect(x, jnp))
        return jnp.clip(dt * drift, -stepping.reach, stepping.reach)

    def cross(x: Array, interval: tuple[Array, Array, Array]) -> tuple[Array, tuple]:
        first, last, number = interval
        dt = (last - first) / stepping.steps

        def step(k: Array, state: tuple[Array, WallContacts | None]) -> tuple:
            (x, contacts), t = state, first + k * dt
            key = noise_key(seed, number * stepping.steps + k)
            root = stepping.root_at(equation, t + dt / 2, x)
            noise = jax.random.normal(key, (len(x), root.shape[2] + domain.has_walls), jnp.float32)
            kick = diffusion.multiply(root, noise[:, : root.shape[2]])
            before = move(t, x, abs(dt))
            guess = x + before + jnp.sqrt(2 * abs(dt)) * kick
            x = guess + (move(t + dt, guess, abs(dt)) - before) / 2
            if contacts is None:
                return x, None
            return _with_contacts(equation, t, x, contacts, jax.scipy.special.ndtr(noise[:, -1]))

        contacts = WallContacts(0 * x[:, 0], x, 0 * x) if domain.has_walls else None
        x, contacts = jax.lax.fori_loop(0, stepping.steps, step, (x, contacts))
        return x, (x, contacts)

    later, contacts = jax.lax.scan(cross, x, (times[:-1], times[1:], np.arange(INTERVALS)))[1]
    return Paths(times, jnp.concatenate([x[None], later]), contacts)


def _with_contacts(
    equation: DriftDiffusion, t: Array, x: Array, contacts: WallContacts, chance: Array
) -> tuple[Array, WallContacts]:
    """Pushes x inside along D n. Each contact is kept with a chance in proportion to its time."""
    inside, push = reflected(equation.domain, equation.diffusion(t, x), x)
    spent = jnp.abs(push).sum(1)
    total = contacts.local_time + spent
    is_kept = (chance * total < spent)[:, None]
    place = jnp.where(is_kept, jnp.clip(x, *equation.domain.walls), contacts.place)
    normal = jnp.where(is_kept, push / spent[:, None], contacts.normal)
    return inside, WallContacts(total, place, normal)


def values_along(
    equation: DriftDiffusion, stepping: Stepping, window: DensityWindow, paths: Paths
) -> PathValues:
    """Integrates the polynomial through the residuals. A flux through a wall counts as residual.

    The trapezoid rule would leave the network's fastest changes in time unchecked.
    """
    log_density, residual, leaks, times = to_host(_at_nodes(equation, stepping, window, paths))
    places = 2 * (times - times[0]) / (times[-1] - times[0]) - 1
    antiderivatives = chebvander(places, INTERVALS + 1) @ _ANTIDERIVATIVES
    rule = antiderivatives @ np.linalg.inv(chebvander(places, INTERVALS))
    with np.errstate(invalid="ignore"):
        integral = abs(times[-1] - times[0]) / 2 * rule @ residual
    if leaks is not None:
        integral[1:] += np.cumsum(leaks, axis=0)
    return PathValues(log_density, integral, leaks)


@Compiled
def _at_nodes(
    equation: DriftDiffusion, stepping: Stepping, window: DensityWindow, paths: Paths
) -> tuple[Array, Array, Array | None, Array]:
    def at(node: tuple[Array, Array]) -> tuple[Array, Array]:
        return window.residual(equation, stepping.root_at(equation, *node), *node)

    def leak(interval: tuple[Array, WallContacts]) -> Array:
        t, (local_time, place, normal) = interval
        return local_time * (window.velocity(equation, t, place) * normal).sum(1)

    times = paths.times
    log_density, residual = jax.lax.map(at, (times, paths.x))
    middles = (times[1:] + times[:-1]) / 2
    leaks = None if paths.contacts is None else jax.lax.map(leak, (middles, paths.contacts))
    return log_density, residual, leaks, window.local_time(times)


def followed(
    equation: DriftDiffusion,
    stepping: Stepping,
    window: DensityWindow,
    span: tuple[float, float],
    x: Floats,
    rng: Rng,
) -> tuple[Floats, Floats]:
    """Follows a block forwards or backwards, and looks at it twice as often as training does.

    It returns the points at the span's end, and the integral of the residual on the way.
    """
    is_backward, integral = span[1] < span[0], np.zeros(len(x))
    if is_backward:
        # These steps cost most, but with only one in an interval they bias the mass.
        stepping = stepping._replace(steps=np.int64(max(2, (int(stepping.steps) + 3) // 4)))
    for half in () if math.isclose(*span, rel_tol=1e-12) else pairwise(np.linspace(*span, 3)):
        times, seed = node_times(*half, rng), rng.integers(2**31)
        paths = simulated(equation, stepping, window if is_backward else None, times, x, seed)
        integral += values_along(equation, stepping, window, paths).integral[-1]
        x = np.asarray(paths.x)[-1]
    return x, integral
