"""Simulates an SDE whose paths end at walls or by killing. It shares nothing with the solver."""

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core.arrays import Array, Floats, Rng
from driftwell.distributions.domains import Box
from driftwell.equations import diffusion
from driftwell.equations.drift_diffusion import DriftDiffusion
from driftwell.equations.events import event_times
from driftwell.equations.paths.simulation import (
    COURANT,
    FEWEST_STEPS_FIRST_ORDER,
    MOST_EVENTS,
    SimulationState,
    TooStiffError,
)


def simulate_survivors(
    equation: DriftDiffusion, times: Floats, n: int, rng: Rng, most_steps: int, fineness: int
) -> list[Floats]:
    """Returns the paths that are left, out of n, at each of the rising `times`."""
    x, found = equation.domain.fold(equation.initial.draw(rng, n)), []
    longest = np.float64(times[-1] / FEWEST_STEPS_FIRST_ORDER / fineness)
    walk = SimulationState(np.float64(0), x, 1e-6 * longest, np.int64(0))
    # A path ends once its summed hazard passes a level of its own.
    lives, seed = rng.exponential(size=n), rng.integers(2**31)
    ends = np.unique(np.r_[times, event_times(equation, x[:2], times[-1], MOST_EVENTS)])
    for t in ends[(ends > 0) & (ends <= times[-1])]:
        limits = t, longest, COURANT / fineness, most_steps
        walk, lives = _advance(equation, walk, lives, *limits, seed)
        if walk.t < t:
            raise TooStiffError(f"the equation is too stiff to simulate in {most_steps:,} steps")
        if t in times:
            found.append(np.asarray(walk.x)[np.asarray(lives) > 0])
    return found


@jax.jit
def _advance(
    equation: DriftDiffusion,
    walk: SimulationState,
    lives: Array,
    end: Array,
    longest: Array,
    courant: Array,
    most_steps: Array,
    seed: Array,
) -> tuple[SimulationState, Array]:
    domain, outward = equation.domain, np.array([-1, 1])[:, None, None]
    mirrors = Box(*np.where(domain.absorbs, outward[:, 0] * np.inf, domain.walls))
    exits = np.where(domain.absorbs, domain.walls, outward[:, 0] * np.inf)[:, None]

    def step(state: tuple[SimulationState, Array]) -> tuple[SimulationState, Array]:
        old, lives = state
        new = old.advanced(
            equation.drift, equation.diffusion, mirrors, end, longest, old.normals(seed), courant
        )
        t, dt = (old.t + new.t) / 2, new.t - old.t
        # A Brownian bridge between two points inside may still have touched a wall.
        before, after = (jnp.maximum(outward * (exits - x), 1e-150) for x in (old.x, new.x))
        variances = dt * diffusion.diagonals(equation.diffusion(t, old.x))
        hazard = -jnp.log1p(-jnp.exp(-before * after / variances)).sum((0, 2))
        hazard = jnp.where((after == 1e-150).any((0, 2)), np.inf, hazard)
        x = equation.fold(new.x)
        if equation.killing:
            hazard += dt / 2 * (equation.killing.on_rows(t, old.x) + equation.killing.on_rows(t, x))
        return new._replace(x=x), lives - hazard

    return jax.lax.while_loop(
        lambda state: state[0].is_going(end, most_steps, 0.0), step, (walk, lives)
    )
