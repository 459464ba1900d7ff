"""Simulates the SDE behind a Fokker-Planck equation. It shares nothing with the solver."""

from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core.arrays import Array, Floats
from driftwell.core.errors import SolveError
from driftwell.distributions.domains import Box, Domain
from driftwell.equations import diffusion
from driftwell.equations.drift_diffusion import DriftDiffusion
from driftwell.equations.events import at_rest, events
from driftwell.equations.quiet_crowd import NEIGHBOURS, REPLICAS, QuietCrowd

# A step is at most this share of the fastest time scale that any path has met.
COURANT = 0.25
# Heun's step is of weak order two for additive noise, and otherwise of order one.
FEWEST_STEPS, FEWEST_STEPS_FIRST_ORDER = 400, 2_000
STEPS_BETWEEN_STOPS = 16
# Steps shrink to this share of the horizon only on the way to infinity.
COLLAPSED_STEP = 1e-14
MOST_EVENTS = 4_096

Coefficient = Callable[[Array, Array], Array]


class TooStiffError(SolveError):
    """An explicit simulation needs more steps than were allowed."""


def independent_noise(key: Array, x: Array) -> Array:
    return jax.random.normal(key, x.shape, jnp.float32)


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
        courant: Array = COURANT,
        noise: Coefficient = independent_noise,
    ) -> "Walk":
        """One Heun step of dX = drift dt + sqrt(2 spread) dW, which also plans the next."""
        t, x, planned, count = self
        dt = jnp.minimum(planned, end - t)
        key = jax.random.fold_in(jax.random.key(seed), count)
        values = spread(t + dt / 2, x)
        root = diffusion.square_root(2 * dt * values)
        # A step may begin or end on a jump, and must see the side that it is on.
        before = drift(t + dt * 1e-6, x)
        kick = diffusion.multiply(root, noise(key, x))
        guess = x + dt * before + kick
        change = drift(t + dt * (1 - 1e-6), guess) - before

        unit = guess.std(0) + 1e-12 * jnp.abs(guess).mean(0) + 1e-300
        moved, changed = (((v / unit) ** 2).sum(1) for v in (guess - x, change))
        rate = jnp.sqrt((changed / (moved + moved.mean() + 1e-300)).max() * 2)
        step = jnp.clip(courant / rate, planned / 4, jnp.minimum(2 * planned, longest))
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
    fineness: int = 1,
) -> Floats:
    """Draws at rising `times`, shape (times, replicas, paths, d), about n in all for each time.

    It takes several steps between any two `stops`, and `fineness` times its usual number in all.
    Raises SolveError if paths blow up.
    """
    first_order = equation.diffusion.depends_on_state or isinstance(equation.domain, Box)
    longest = equation.t1 / (FEWEST_STEPS_FIRST_ORDER if first_order else FEWEST_STEPS)
    if equation.interacts:
        paths = NEIGHBOURS * -(-n // (NEIGHBOURS * REPLICAS))
        start = np.array([equation.initial.quadrature(rng, paths) for _ in range(REPLICAS)])
    else:
        start = equation.initial.draw(rng, n)[None]
    x = start.reshape(-1, equation.dim)
    state = Walk(np.float64(0), x, np.float64(1e-6 * longest), np.int64(0))
    seed, draws, stops = rng.integers(2**31), {}, np.unique(np.r_[0, times, stops])
    ends = np.unique(np.r_[stops, _event_times(equation, x[:2])])
    for t in ends[(ends > 0) & (ends <= times[-1])]:
        span = np.diff(stops)[np.searchsorted(stops[1:], t)] / STEPS_BETWEEN_STOPS
        step = np.float64(max(min(span, longest) / fineness, 100 * COLLAPSED_STEP * equation.t1))
        state = state._replace(step=np.minimum(step, np.asarray(state.step)))
        state = _advance(equation, state, t, step, COURANT / fineness, most_steps, seed)
        if state.t < t and state.count >= most_steps:
            raise TooStiffError(f"the equation is too stiff to simulate in {most_steps:,} steps")
        if state.t < t or not np.isfinite(state.x).all():
            raise SolveError(
                f"the drift or the diffusion blows up: simulated paths reach infinity or NaN at "
                f"t = {float(state.t):.4g}, so no density exists up to t1 = {equation.t1:.4g}"
            )
        if t in times:
            draws[t] = equation.fold(np.asarray(state.x), np).reshape(start.shape)
    return np.stack([draws[t] for t in times])


def _event_times(equation: DriftDiffusion, points: Floats) -> Floats:
    """No step may pass over one of these, or it could miss a pulse."""
    found = events(equation, at_rest(points), 0.0, equation.t1) if equation.driven else ()
    given = () if equation.breakpoints is None else equation.breakpoints
    return np.r_[given, [sides.mean() for sides in islice(found, MOST_EVENTS)]]


@jax.jit
def _advance(
    equation: DriftDiffusion,
    state: Walk,
    end: Array,
    longest: Array,
    courant: Array,
    most_steps: Array,
    seed: Array,
) -> Walk:
    def advance(walk: Walk) -> Walk:
        given = equation.diffusion, equation.domain, end, longest, seed, courant
        if not equation.interacts:
            return walk.advanced(equation.drift, *given)
        crowd = QuietCrowd(
            equation, walk.x, jax.random.fold_in(jax.random.key(seed + 1), walk.count)
        )
        return walk.advanced(crowd.drift, *given, crowd.noise)

    return jax.lax.while_loop(
        lambda walk: walk.is_going(end, most_steps, COLLAPSED_STEP * equation.t1),
        advance,
        state,
    )
