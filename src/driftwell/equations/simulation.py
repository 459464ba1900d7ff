"""Simulates the SDE behind a Fokker-Planck equation. It shares nothing with the solver."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core.arrays import Array, Floats, compiled
from driftwell.core.errors import SolveError
from driftwell.equations import diffusion
from driftwell.equations.fokker_planck import FokkerPlanck

# A step is at most this share of the fastest time scale that any path has met.
COURANT = 0.25
# Heun's step is of weak order two for additive noise, and otherwise of order one.
FEWEST_STEPS, FEWEST_STEPS_FIRST_ORDER = 400, 2_000
# Steps shrink to this share of the horizon only on the way to infinity.
COLLAPSED_STEP = 1e-14


class TooStiffError(SolveError):
    """An explicit simulation needs more steps than were allowed."""


class _State(NamedTuple):
    t: Array
    x: Array
    step: Array
    count: Array


def simulate(
    equation: FokkerPlanck, times: Floats, n: int, rng: np.random.Generator, most_steps: int
) -> Floats:
    """Draws at rising `times`, shape (times, n, d). Raises SolveError if paths blow up."""
    first_order = equation.diffusion.depends_on_state
    longest = equation.t1 / (FEWEST_STEPS_FIRST_ORDER if first_order else FEWEST_STEPS)
    state = _State(
        np.float64(0), equation.initial.draw(rng, n), np.float64(1e-6 * longest), np.int64(0)
    )
    seed, draws = rng.integers(2**31), []
    for t in times:
        state = _advance(equation, state, t, longest, most_steps, seed)
        if state.t < t and state.count >= most_steps:
            raise TooStiffError(f"the equation is too stiff to simulate in {most_steps:,} steps")
        if state.t < t or not np.isfinite(state.x).all():
            raise SolveError(
                f"the drift or the diffusion blows up: simulated paths reach infinity or NaN at "
                f"t = {float(state.t):.4g}, so no probability density exists up to t1 = {equation.t1:.4g}"
            )
        draws.append(np.asarray(state.x))
    return np.stack(draws)


@compiled
def _advance(
    equation: FokkerPlanck,
    state: _State,
    end: Array,
    longest: Array,
    most_steps: Array,
    seed: Array,
) -> _State:
    def going(state: _State) -> Array:
        return (
            (state.t < end)
            & (state.count < most_steps)
            & (state.step > COLLAPSED_STEP * equation.t1)
        )

    def heun(state: _State) -> _State:
        t, x, planned, count = state
        dt = jnp.minimum(planned, end - t)
        normal = jax.random.normal(
            jax.random.fold_in(jax.random.key(seed), count), x.shape, jnp.float32
        )
        root = diffusion.square_root(2 * dt * equation.diffusion(t + dt / 2, x))
        before = equation.drift(t, x)
        guess = x + dt * before + diffusion.multiply(root, normal)
        change = equation.drift(t + dt, guess) - before

        unit = guess.std(0) + 1e-12 * jnp.abs(guess).mean(0) + 1e-300
        moved, changed = (((v / unit) ** 2).sum(1) for v in (guess - x, change))
        rate = jnp.sqrt((changed / (moved + moved.mean() + 1e-300)).max() * 2)
        step = jnp.clip(COURANT / rate, planned / 4, jnp.minimum(2 * planned, longest))
        return _State(
            jnp.where(dt < planned, end, t + dt), guess + dt / 2 * change, step, count + 1
        )

    return jax.lax.while_loop(going, heun, state)
