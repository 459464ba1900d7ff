"""Simulates the SDE behind a Fokker-Planck equation. It shares nothing with the solver."""

from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from driftwell.core.arrays import Array, Floats, Rng, Scalar, generator, namespace, noise_key
from driftwell.core.compiled import Compiled
from driftwell.core.errors import SolveError
from driftwell.equations import diffusion
from driftwell.equations.base import Equation
from driftwell.equations.drift_diffusion import DriftDiffusion, as_sde
from driftwell.equations.events import event_times
from driftwell.equations.paths.simulated_paths import IndependentPaths, paths_of

# A step is at most this share of the fastest time scale that any path has met.
COURANT = 0.25
# Heun's step is of weak order two for additive noise, and otherwise of order one.
FEWEST_STEPS, FEWEST_STEPS_FIRST_ORDER = 400, 2_000
STEPS_BETWEEN_STOPS = 16
# Steps shrink to this share of the horizon only on the way to infinity.
COLLAPSED_STEP = 1e-14
MOST_EVENTS = 4_096
# A simulation of this size is enough to show a gross error, and takes about a second.
QUICK_PATHS, QUICK_STEPS = 1_000, 20_000

Coefficient = Callable[[Any, Array], Array]


class Reflecting(Protocol):
    """What a simulation needs of a domain."""

    @property
    def has_walls(self) -> bool: ...

    def reflect(self, x: Array, xp: ModuleType) -> Array: ...


class TooStiffError(SolveError):
    """An explicit simulation needs more steps than were allowed."""


class SimulationState(NamedTuple):
    """Simulated paths x at time t, with the length of their next step and the steps so far."""

    t: Scalar
    x: Array
    step: Scalar
    taken: int | np.integer | Array

    def is_going(self, end: Scalar, most_steps: Scalar, shortest: Scalar) -> Any:
        return (self.t < end) & (self.taken < most_steps) & (self.step > shortest)

    def key(self, seed: Array) -> Array:
        """Returns the random key of the next step."""
        return noise_key(seed, self.taken)

    def normals(self, seed: Array) -> Array:
        """Returns the next step's noise for paths that are independent."""
        return IndependentPaths.noise(self.key(seed), self.x)

    def advanced(
        self,
        drift: Coefficient,
        spread: Coefficient,
        domain: Reflecting,
        end: Scalar,
        longest: Scalar,
        normals: Array,
        courant: Scalar = COURANT,
    ) -> SimulationState:
        """Takes one Heun step of dX = drift dt + sqrt(2 spread) dW, and plans the next."""
        (t, x, planned, count), xp = self, namespace(self.x)
        dt = xp.minimum(planned, end - t)
        values = spread(t + dt / 2, x)
        root = diffusion.square_root(2 * dt * values)
        # A step may begin or end on a jump, and must see the side that it is on.
        before = drift(t + dt * 1e-6, x)
        kick = diffusion.multiply(root, normals)
        guess = x + dt * before + kick
        change = drift(t + dt * (1 - 1e-6), guess) - before

        unit = guess.std(0) + 1e-12 * xp.abs(guess).mean(0) + 1e-300
        moved, changed = (((v / unit) ** 2).sum(1) for v in (guess - x, change))
        rate = xp.sqrt((changed / (moved + moved.mean() + 1e-300)).max() * 2)
        step = xp.clip(courant / rate, planned / 4, xp.minimum(2 * planned, longest))
        x = guess + dt / 2 * change
        if domain.has_walls:
            x = reflected(domain, values, x)[0]
        return SimulationState(xp.where(dt < planned, end, t + dt), x, step, count + 1)


def reflected(domain: Reflecting, diffusivity: Array, x: Array) -> tuple[Array, Array]:
    """Returns the points inside the walls, and the multiples of D that have pushed them there."""
    # No flux means reflection along D n, which is the wall's normal n only for diagonal D.
    xp = namespace(x)
    push = (domain.reflect(x, xp) - x) / (diffusion.diagonals(diffusivity) + 1e-300)
    return domain.reflect(x + diffusion.multiply(diffusivity, push), xp), push


def simulate(
    equation: DriftDiffusion,
    times: Floats,
    n: int,
    rng: Rng,
    most_steps: int,
    stops: Floats | tuple[()] = (),
    fineness: int = 1,
) -> Floats:
    """Returns about n draws at each of the rising `times`, as (times, replicas, paths, d).

    It takes several steps between any two `stops`, and `fineness` times its usual number in all.
    It raises SolveError if paths blow up.
    """
    first_order = equation.diffusion.depends_on_state or equation.domain.has_walls
    longest = equation.t1 / (FEWEST_STEPS_FIRST_ORDER if first_order else FEWEST_STEPS)
    start = paths_of(equation).start(equation, n, rng)
    x = start.reshape(-1, equation.dim)
    state = SimulationState(np.float64(0), x, np.float64(1e-6 * longest), np.int64(0))
    seed, draws, stops = rng.integers(2**31), {}, np.unique(np.r_[0, times, stops])
    # A step that passed over an event could miss a pulse.
    ends = np.unique(np.r_[stops, event_times(equation, x[:2], equation.t1, MOST_EVENTS)])
    for t in ends[(ends > 0) & (ends <= times[-1])]:
        span = np.diff(stops)[np.searchsorted(stops[1:], t)] / STEPS_BETWEEN_STOPS
        step = np.float64(max(min(span, longest) / fineness, 100 * COLLAPSED_STEP * equation.t1))
        state = state._replace(step=np.minimum(step, np.asarray(state.step)))
        state = _advance(equation, state, t, step, COURANT / fineness, most_steps, seed)
        if state.t < t and state.taken >= most_steps:
            raise TooStiffError(f"the equation is too stiff to simulate in {most_steps:,} steps")
        if state.t < t or not np.isfinite(np.asarray(state.x)).all():
            raise SolveError(
                f"the drift or the diffusion blows up: simulated paths reach infinity or NaN at "
                f"t = {float(state.t):.4g}, so no density exists up to t1 = {equation.t1:.4g}"
            )
        if t in times:
            draws[t] = equation.domain.fold(np.asarray(state.x)).reshape(start.shape)
    return np.stack([draws[t] for t in times])


def find_blow_up(equation: Equation) -> str | None:
    """Says how simulated paths reach infinity, or returns None if a quick run shows none."""
    try:
        # Paths that a wall or killing ends may well have blown up without them.
        if (sde := as_sde(equation)) and not (sde.loses_mass or sde.moving_walls):
            simulate(sde, np.array([sde.t1]), QUICK_PATHS, generator(0), QUICK_STEPS)
    except SolveError as error:
        return None if isinstance(error, TooStiffError) else str(error)
    return None


@Compiled
def _advance(
    equation: DriftDiffusion,
    state: SimulationState,
    end: Array,
    longest: Array,
    courant: Array,
    most_steps: Array,
    seed: Array,
) -> SimulationState:
    def advance(walk: SimulationState) -> SimulationState:
        paths = paths_of(equation)(equation, walk.x, walk.key(seed + 1))
        given = end, longest, paths.noise(walk.key(seed), walk.x), courant
        return walk.advanced(paths.drift, equation.diffusion, equation.domain, *given)

    return jax.lax.while_loop(
        lambda walk: walk.is_going(end, most_steps, COLLAPSED_STEP * equation.t1), advance, state
    )
