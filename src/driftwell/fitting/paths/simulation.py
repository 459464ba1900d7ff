"""Simulates an SDE with traced numbers. Every wall reflects, and nothing is killed."""

from typing import NamedTuple

from driftwell.core.arrays import Array
from driftwell.equations.paths.simulation import SimulationState
from driftwell.fitting.model.sde import ParametricSDE
from driftwell.fitting.paths.noise import Noise

# Paths that need so many times the steps that were asked for are left where they are.
MOST_FACTOR = 40
PARTNERS = 32


class Simulated(NamedTuple):
    """Paths x (stops, n, d) with relative weights (n,), and the box (2, d) that they all kept to."""

    x: Array
    weights: Array
    box: Array


def simulated(sde: ParametricSDE, noise: Noise, stops: Array, paths: int, steps: int) -> Simulated:
    """Follows paths from the start to each of the rising `stops`, in at least so many steps."""
    backend, xp = sde.backend, sde.backend.xp
    first, weights = sde.start.particles(noise.normals((paths, sde.dim), -1))

    def drift(t: Array, x: Array) -> Array:
        x = sde.walls.reflect(x)
        own = sde.coefficients(t, x).drift
        return own + sde.pair_forces(t, x, x[:PARTNERS]).mean(2).T if sde.interacts else own

    def spread(t: Array, x: Array) -> Array:
        return sde.coefficients(t, x[:1] if sde.has_additive_noise else x).diffusion

    def to_stop(carry: tuple[SimulationState, Array], end: Array) -> tuple[tuple, Array]:
        def advance(carry: tuple[SimulationState, Array]) -> tuple[SimulationState, Array]:
            state, box = carry
            kicks = noise.normals(state.x.shape, state.taken)
            state = state.advanced(drift, spread, sde.walls, end, longest, kicks)
            return state, xp.stack(
                [xp.fmin(box[0], state.x.min(0)), xp.fmax(box[1], state.x.max(0))]
            )

        carry = backend.while_loop(lambda c: c[0].is_going(end, most_steps, 0), advance, carry)
        return carry, carry[0].x

    longest, first, most_steps = stops[-1] / steps, sde.walls.reflect(first), MOST_FACTOR * steps
    state = SimulationState(xp.zeros(()), first, longest / 100, xp.zeros((), int))
    (_, box), x = backend.scan(to_stop, (state, xp.stack([first.min(0), first.max(0)])), stops)
    return Simulated(x, weights, box)
