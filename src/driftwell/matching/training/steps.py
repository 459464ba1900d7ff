"""The gradient steps: freeze the law, step on the mismatch of the velocities, and repeat."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from driftwell.core import devices
from driftwell.core.arrays import Array, Rng, take
from driftwell.equations.base import Equation
from driftwell.equations.start import Start
from driftwell.matching.frame import PathPoints
from driftwell.matching.networks.field import Field
from driftwell.matching.paths.integration import BLOCK
from driftwell.matching.paths.points import MeanField, WeightedPoints
from driftwell.matching.paths.residual import LawSamples
from driftwell.matching.paths.window import Window
from driftwell.matching.training.budget import Budget
from driftwell.matching.training.objectives import OBJECTIVES
from driftwell.matching.training.optimiser import OptimiserState
from driftwell.matching.training.recipe import VelocityMatching
from driftwell.matching.training.soap import refresh_bases

# One compiled call takes this many steps.
CHUNK = 25
# SOAP's bases are refreshed this many steps apart.
REFRESH_STEPS = 3 * CHUNK
# The law integrates the velocity, so in a stiff window the update mostly rotates. Weighting
# earlier times more, by exp(-CAUSAL_TILT s), adds the damping that is missing.
CAUSAL_TILT = 1.0
# A rough score can overflow. Past this size, in z, only Stein's identity is heeded anyway.
LARGEST_SCORE = 1e4
# The pool of points is large enough that training sees each about this often.
VISITS, SMALLEST_POOL, LARGEST_POOL = 8, 2**13, 2**17
GOLDEN_RATIO = (5**0.5 - 1) / 2


class Training(NamedTuple):
    """The task of training one window, whose field is the first guess."""

    equation: Equation
    method: VelocityMatching
    window: Window
    pool: WeightedPoints
    mean_field: MeanField
    steps: int
    chunk: int = CHUNK
    tilt: float = CAUSAL_TILT


def training_pool(start: Start, steps: int, paths: int, rng: Rng) -> WeightedPoints:
    """Returns enough points of the start for so many steps with so many paths each."""
    size = int(np.clip(steps * paths // VISITS, SMALLEST_POOL, LARGEST_POOL))
    return WeightedPoints.tail_weighted(start, rng, (size // BLOCK + paths // BLOCK) * BLOCK)


def train(
    task: Training, optimiser: OptimiserState, rng: Rng, budget: Budget
) -> Iterator[tuple[int, Field, OptimiserState]]:
    """Yields the steps taken, the field and the optimiser after each chunk, within the budget."""
    equation, method, window, pool, (bulk,), steps, chunk, tilt = task
    z = pool.entering(window)
    z = z if method.objective == "score" else PathPoints(z.position)
    points = jax.tree.map(_single, (z, pool.weights))
    partners = bulk and PathPoints(_single(bulk.entering(window).position))
    shared = equation, window._replace(field=None), partners, pool.component_weights
    shared, field, optimiser = devices.placed((shared, window.field, optimiser))
    mesh, first_shift = devices.current_mesh(), rng.random()
    for done in range(0, steps, chunk):
        taken = done + np.arange(chunk, dtype=float)
        # Runs of quasi-random points and golden-ratio shifts cover space and time evenly.
        runs = rng.integers(pool.weights.shape[1] // method.paths, size=(chunk, 1))
        rows = runs * method.paths + np.arange(method.paths)
        shifts = (first_shift + GOLDEN_RATIO * taken[:, None]) % 1
        local_times = _single((np.arange(method.times) + shifts) / method.times)
        rates = _single(method.learning_rates(taken, steps, equation.dim) * (taken < steps))
        batches = devices.placed(take(points, (slice(None), rows)), axis=2)
        # Waiting here, and not after the call, prepares a batch while the last one runs.
        jax.block_until_ready(field)
        field, optimiser = _train_chunk(
            mesh, tilt, method, field, optimiser, *shared, batches, local_times, rates
        )
        if done % REFRESH_STEPS == 0:
            optimiser = refresh_bases(optimiser)
        budget.record(min(chunk, steps - done), begins_window=not done)
        yield min(done + chunk, steps), field, optimiser
        if budget.exhausted:
            return


def _single(values: Array) -> Array:
    return np.clip(np.nan_to_num(values), -1e30, 1e30).astype(np.float32)


@partial(jax.jit, static_argnames=("mesh", "tilt"))
def _train_chunk(
    mesh: Mesh | None,
    tilt: float,
    method: VelocityMatching,
    field: Field,
    optimiser: OptimiserState,
    equation: Equation,
    window: Window,
    partners: PathPoints | None,
    component_weights: Array,
    batches: tuple[PathPoints, Array],
    local_times: Array,
    rates: Array,
) -> tuple[Field, OptimiserState]:
    components = jax.tree.map(lambda _: 0, window._replace(field=field))
    components = components._replace(span=None, unrolled=None)
    State = tuple[Field, OptimiserState]

    def gradient(field: Field, points: PathPoints, weights: Array, times: Array) -> Field:
        """No gradient passes through the paths or through the equation's velocity."""
        follow = jax.vmap(lambda w, z: method.follow_paths(w, z, times), (components, 0))
        paths, s = follow(window._replace(field=field), points), times.astype(jnp.float64)
        if paths.score is not None:
            tamed = jnp.clip(jnp.nan_to_num(paths.score), -LARGEST_SCORE, LARGEST_SCORE)
            paths = paths._replace(score=tamed)
        laws = LawSamples()
        if partners is not None:
            moved = follow(window._replace(field=field), partners).position
            pooled = jax.vmap(
                lambda s, z: LawSamples.of(window.map_at(s)(z), component_weights), (0, 1)
            )
            laws = pooled(s, moved)

        def component_loss(trial: Window, paths: PathPoints, weights: Array) -> Array:
            objective = partial(OBJECTIVES[method.objective], equation, trial, weights)
            return (jax.vmap(objective)((s, paths, laws)) * jnp.exp(-tilt * times)).mean()

        losses = jax.vmap(component_loss, (components, 0, 0))
        return jax.grad(lambda f: losses(window._replace(field=f), paths, weights).sum())(field)

    def update(state: State, step: tuple[PathPoints, Array, Array, Array]) -> tuple[State, None]:
        (field, optimiser), (points, weights, times, rate) = state, step
        slope = gradient(field, points, weights, times)
        return optimiser.stepped(method.optimiser(), field, slope, rate), None

    points, weights = jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), batches)
    by_step = points, weights, local_times, rates
    return devices.whole(jax.lax.scan(update, (field, optimiser), by_step)[0], mesh)
