"""Simulates an SDE with traced numbers. Every wall reflects, and nothing is killed."""

from functools import partial
from typing import NamedTuple

from driftwell.core.arrays import Array, Scalar
from driftwell.equations.paths.simulation import SimulationState
from driftwell.fitting.model.sde import ParametricSDE
from driftwell.fitting.paths.noise import Noise

# Paths that need so many times the steps that were asked for are left where they are.
MOST_FACTOR = 40
PARTNERS = 32

Carry = tuple[SimulationState, Array]


class Simulated(NamedTuple):
    """Paths x (stops, n, d) with relative weights (n,).

    `ranges` (2, 2 d) holds the least and the greatest value that they met, of each coordinate and
    then of each entry of the drift, with zero.
    """

    x: Array
    weights: Array
    ranges: Array


def simulated(sde: ParametricSDE, noise: Noise, stops: Array, paths: int, steps: int) -> Simulated:
    """Follows paths from the start to each of the rising `stops`, in at least so many steps."""
    backend, xp = sde.backend, sde.backend.xp
    first, weights = sde.start.particles(noise.normals((paths, sde.dim), -1))

    is_steady = sde.has_additive_noise and not sde.depends_on_time
    steady = sde.diffusion_of(0.0, first) if is_steady else None

    def spread(t: Scalar, x: Array) -> Array:
        return sde.diffusion_of(t, x) if steady is None else steady

    def advance(end: Array, carry: Carry) -> Carry:
        (state, old), drifts = carry, []

        def drift(t: Scalar, x: Array) -> Array:
            drifts.append(sde.drift_among(t, x, x[:PARTNERS]))
            return drifts[-1]

        kicks = noise.normals(first.shape, state.taken)
        state = state.advanced(drift, spread, sde.walls, end, longest, kicks)
        state = state._replace(step=backend.constant(state.step))
        new = xp.hstack([state.x, drifts[0]])
        return state, xp.stack([xp.fmin(old[0], new.min(0)), xp.fmax(old[1], new.max(0))])

    def to_stop(carry: Carry, end: Array) -> tuple[Carry, Array]:
        carry = backend.while_loop(
            lambda now: now[0].is_going(end, most_steps, 0), partial(advance, end), carry
        )
        return carry, carry[0].x

    longest, first, most_steps = stops[-1] / steps, sde.walls.reflect(first), MOST_FACTOR * steps
    state = SimulationState(xp.zeros(()), first, longest / 100, xp.zeros((), int))
    ranges = xp.pad(xp.stack([first.min(0), first.max(0)]), ((0, 0), (0, sde.dim)))
    (_, ranges), x = backend.scan(to_stop, (state, ranges), stops)
    return Simulated(x, weights, ranges)
