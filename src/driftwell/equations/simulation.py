"""Simulates the SDE behind a Fokker-Planck equation. It shares nothing with the solver."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core.arrays import Array, Floats
from driftwell.core.domains import Box, Domain
from driftwell.core.errors import SolveError
from driftwell.equations import diffusion
from driftwell.equations.drift_diffusion import DriftDiffusion

# A step is at most this share of the fastest time scale that any path has met.
COURANT = 0.25
# Heun's step is of weak order two for additive noise, and otherwise of order one.
FEWEST_STEPS, FEWEST_STEPS_FIRST_ORDER = 400, 2_000
STEPS_BETWEEN_STOPS = 16
# Steps shrink to this share of the horizon only on the way to infinity.
COLLAPSED_STEP = 1e-14
# Each step draws new partners for the mean field, so their noise averages out as steps shrink.
PARTNERS = 8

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
        self,
        drift: Coefficient,
        spread: Coefficient,
        domain: Domain | None,
        end: Array,
        longest: Array,
        seed: Array,
    ) -> "Walk":
        """One Heun step of dX = drift dt + sqrt(2 spread) dW, which also plans the next."""
        t, x, planned, count = self
        dt = jnp.minimum(planned, end - t)
        key = jax.random.fold_in(jax.random.key(seed), count)
        values = spread(t + dt / 2, x)
        root = diffusion.square_root(2 * dt * values)
        before = drift(t, x)
        kick = diffusion.multiply(root, jax.random.normal(key, x.shape, jnp.float32))
        guess = x + dt * before + kick
        change = drift(t + dt * (1 - 1e-6), guess) - before

        unit = guess.std(0) + 1e-12 * jnp.abs(guess).mean(0) + 1e-300
        moved, changed = (((v / unit) ** 2).sum(1) for v in (guess - x, change))
        rate = jnp.sqrt((changed / (moved + moved.mean() + 1e-300)).max() * 2)
        step = jnp.clip(COURANT / rate, planned / 4, jnp.minimum(2 * planned, longest))
        x = guess + dt / 2 * change
        if isinstance(domain, Box):
            # No flux means reflection along D n, which is the wall's normal n only for diagonal D.
            push = (domain.fold(x, jnp) - x) / (diffusion.diagonals(values) + 1e-300)
            x = domain.fold(x + diffusion.multiply(values, push), jnp)
        return Walk(jnp.where(dt < planned, end, t + dt), x, step, count + 1)


def simulate(
    equation: DriftDiffusion,
    times: Floats,
    n: int,
    rng: np.random.Generator,
    most_steps: int,
    stops: Floats | tuple[()] = (),
) -> Floats:
    """Draws at rising `times`, shape (times, n, d). Raises SolveError if paths blow up.

    A forcing is smooth between any two `stops`, so that no step passes over a pulse.
    """
    first_order = equation.diffusion.depends_on_state or isinstance(equation.domain, Box)
    longest = equation.t1 / (FEWEST_STEPS_FIRST_ORDER if first_order else FEWEST_STEPS)
    state = Walk(
        np.float64(0), equation.initial.draw(rng, n), np.float64(1e-6 * longest), np.int64(0)
    )
    seed, draws = rng.integers(2**31), {}
    stops = np.unique(np.r_[times, stops if equation.driven else ()])
    for t in stops[stops <= times[-1]]:
        span = (t - float(state.t)) / STEPS_BETWEEN_STOPS if equation.driven else longest
        step = np.float64(np.clip(span, 100 * COLLAPSED_STEP * equation.t1, longest))
        state = state._replace(step=np.minimum(step, np.asarray(state.step)))
        state = _advance(equation, state, t, step, most_steps, seed)
        if state.t < t and state.count >= most_steps:
            raise TooStiffError(f"the equation is too stiff to simulate in {most_steps:,} steps")
        if state.t < t or not np.isfinite(state.x).all():
            raise SolveError(
                f"the drift or the diffusion blows up: simulated paths reach infinity or NaN at "
                f"t = {float(state.t):.4g}, so no density exists up to t1 = {equation.t1:.4g}"
            )
        if t in times:
            draws[t] = equation.fold(np.asarray(state.x), np)
    return np.stack([draws[t] for t in times])


@jax.jit
def _advance(
    equation: DriftDiffusion,
    state: Walk,
    end: Array,
    longest: Array,
    most_steps: Array,
    seed: Array,
) -> Walk:
    def advance(walk: Walk) -> Walk:
        def drift(t: Array, x: Array) -> Array:
            if not equation.interacts:
                return equation.drift(t, x)
            key = jax.random.fold_in(jax.random.key(seed + 1), walk.count)
            forces = jax.lax.map(
                lambda lag: jax.vmap(equation.pair_force, (None, 0, 0))(t, x, jnp.roll(x, lag, 0)),
                jax.random.randint(key, (PARTNERS,), 1, len(x)),
            )
            return equation.drift(t, x) + forces.mean(0)

        return walk.advanced(drift, equation.diffusion, equation.domain, end, longest, seed)

    return jax.lax.while_loop(
        lambda walk: walk.is_going(end, most_steps, COLLAPSED_STEP * equation.t1),
        advance,
        state,
    )
