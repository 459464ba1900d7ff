"""Simulates the SDE behind a Fokker-Planck equation. It shares nothing with the solver."""

from collections.abc import Callable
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

Coefficient = Callable[[Array, Array], Array]


class TooStiffError(SolveError):
    """An explicit simulation needs more steps than were allowed."""


class Walk(NamedTuple):
    """Paths at time t, the length planned for their next step, and the steps taken so far."""

    t: Array
    x: Array
    step: Array
    count: Array

    def is_going(self, end: Array, most_steps: Array, shortest: Array) -> Array:
        return (self.t < end) & (self.count < most_steps) & (self.step > shortest)

    def advanced(
        self, drift: Coefficient, spread: Coefficient, end: Array, longest: Array, seed: Array
    ) -> "Walk":
        """One Heun step of dX = drift dt + sqrt(2 spread) dW, which also plans the next."""
        t, x, planned, count = self
        dt = jnp.minimum(planned, end - t)
        key = jax.random.fold_in(jax.random.key(seed), count)
        root = diffusion.square_root(2 * dt * spread(t + dt / 2, x))
        before = drift(t, x)
        kick = diffusion.multiply(root, jax.random.normal(key, x.shape, jnp.float32))
        guess = x + dt * before + kick
        change = drift(t + dt * (1 - 1e-6), guess) - before

        unit = guess.std(0) + 1e-12 * jnp.abs(guess).mean(0) + 1e-300
        moved, changed = (((v / unit) ** 2).sum(1) for v in (guess - x, change))
        rate = jnp.sqrt((changed / (moved + moved.mean() + 1e-300)).max() * 2)
        step = jnp.clip(COURANT / rate, planned / 4, jnp.minimum(2 * planned, longest))
        return Walk(jnp.where(dt < planned, end, t + dt), guess + dt / 2 * change, step, count + 1)


def simulate(
    equation: FokkerPlanck, times: Floats, n: int, rng: np.random.Generator, most_steps: int
) -> Floats:
    """Draws at rising `times`, shape (times, n, d). Raises SolveError if paths blow up."""
    first_order = equation.diffusion.depends_on_state
    longest = equation.t1 / (FEWEST_STEPS_FIRST_ORDER if first_order else FEWEST_STEPS)
    state = Walk(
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
                f"t = {float(state.t):.4g}, so no density exists up to t1 = {equation.t1:.4g}"
            )
        draws.append(np.asarray(state.x))
    return np.stack(draws)


@compiled
def _advance(
    equation: FokkerPlanck,
    state: Walk,
    end: Array,
    longest: Array,
    most_steps: Array,
    seed: Array,
) -> Walk:
    return jax.lax.while_loop(
        lambda walk: walk.is_going(end, most_steps, COLLAPSED_STEP * equation.t1),
        lambda walk: walk.advanced(equation.drift, equation.diffusion, end, longest, seed),
        state,
    )
