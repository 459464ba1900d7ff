"""Simulates an SDE with traced numbers. Every wall reflects, and nothing is killed."""

from typing import NamedTuple

from driftwell.core.arrays import Array, Scalar
from driftwell.equations.paths.simulation import SimulationState
from driftwell.fitting.model.sde import ParametricSDE
from driftwell.fitting.paths.noise import Noise

# Paths that need so many times the steps that were asked for are left where they are.
MOST_FACTOR = 40
PARTNERS = 32


class Simulated(NamedTuple):
    """Paths x (stops, n, d) with relative weights (n,).

    `ranges` (2, 2 d) holds the least and the greatest value that they met, of each coordinate and
    then of each entry of the drift.
    """

    x: Array
    weights: Array
    ranges: Array


def simulated(sde: ParametricSDE, noise: Noise, stops: Array, paths: int, steps: int) -> Simulated:
    """Follows paths from the start to each of the rising `stops`, in at least so many steps."""
    backend, xp = sde.backend, sde.backend.xp
    first, weights = sde.start.particles(noise.normals((paths, sde.dim), -1))

    def drift(t: Scalar, x: Array) -> Array:
        return sde.drift_among(t, x, x[:PARTNERS])

    def ranges_of(state: SimulationState) -> Array:
        values = xp.hstack([state.x, drift(state.t, state.x)])
        return xp.stack([values.min(0), values.max(0)])

    def to_stop(carry: tuple[SimulationState, Array], end: Array) -> tuple[tuple, Array]:
        def advance(carry: tuple[SimulationState, Array]) -> tuple[SimulationState, Array]:
            (state, old), kicks = carry, noise.normals(first.shape, carry[0].taken)
            state = state.advanced(drift, sde.diffusion_of, sde.walls, end, longest, kicks)
            new = ranges_of(state)
            return state, xp.stack([xp.fmin(old[0], new[0]), xp.fmax(old[1], new[1])])

        carry = backend.while_loop(lambda c: c[0].is_going(end, most_steps, 0), advance, carry)
        return carry, carry[0].x

    longest, first, most_steps = stops[-1] / steps, sde.walls.reflect(first), MOST_FACTOR * steps
    state = SimulationState(xp.zeros(()), first, longest / 100, xp.zeros((), int))
    (_, ranges), x = backend.scan(to_stop, (state, ranges_of(state)), stops)
    return Simulated(x, weights, ranges)
