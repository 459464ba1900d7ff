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
from driftwell.core.compiled import Compiled
from driftwell.core.pytrees import Static
from driftwell.equations.base import Equation
from driftwell.equations.start import Start
from driftwell.matching.frame import AffineMap, PathPoints
from driftwell.matching.networks.field import Field
from driftwell.matching.paths.integration import BLOCK
from driftwell.matching.paths.points import MeanField, WeightedPoints
from driftwell.matching.paths.residual import LawSamples
from driftwell.matching.paths.window import Window
from driftwell.matching.training.budget import Budget
from driftwell.matching.training.objectives import OBJECTIVES
from driftwell.matching.training.optimiser import OptimiserState
from driftwell.matching.training.recipe import VelocityMatching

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


class Batch(NamedTuple):
    """What one step is given. The points, their weights and the maps have an axis of components."""

    points: PathPoints
    weights: Array
    local_times: Array
    maps: AffineMap
    learning_rate: Array


def train(
    task: Training, optimiser: OptimiserState, rng: Rng, budget: Budget
) -> Iterator[tuple[int, Field, OptimiserState]]:
    """Yields the steps taken, the field and the optimiser after each chunk, within the budget."""
    equation, method, window, pool, (bulk,), steps, chunk, tilt = task
    partners = bulk and PathPoints(_finite_float32(bulk.entering(window).position))
    shared = (
        equation,
        window._replace(field=None),
        partners,
        pool.component_weights,
        _finite_float32(np.array(tilt)),
    )
    shared, field, optimiser = devices.placed((shared, window.field, optimiser))
    mesh, chunks = Static(devices.current_mesh()), _chunks(task, rng)
    batches = next(chunks, None)
    for done in range(0, steps, chunk):
        (field, optimiser), gradients = _train_chunk(
            mesh, method, field, optimiser, *shared, batches
        )
        # The call has only begun, so the next batches are made while it runs.
        batches = next(chunks, None)
        if done % REFRESH_STEPS == 0:
            optimiser = optimiser.refreshed(field, gradients, REFRESH_STEPS)
        jax.block_until_ready(field)
        budget.record(min(chunk, steps - done), begins_window=not done)
        yield min(done + chunk, steps), field, optimiser
        if budget.exhausted:
            return


def _chunks(task: Training, rng: Rng) -> Iterator[Batch]:
    """Yields the batches of one chunk after another, with a first axis over its steps."""
    equation, method, window, pool, _, steps, chunk, _ = task
    z = pool.entering(window)
    z = z if method.objective == "score" else PathPoints(z.position)
    points, first_shift = jax.tree.map(_finite_float32, (z, pool.weights)), rng.random()
    components = np.arange(len(pool.weights))[:, None]
    for done in range(0, steps, chunk):
        taken = done + np.arange(chunk, dtype=float)
        # Runs of quasi-random points and golden-ratio shifts cover space and time evenly.
        runs = rng.integers(pool.weights.shape[1] // method.paths, size=(chunk, 1, 1))
        rows = components, runs * method.paths + np.arange(method.paths)
        shifts = (first_shift + GOLDEN_RATIO * taken[:, None]) % 1
        local_times = _finite_float32((np.arange(method.times) + shifts) / method.times)
        rates = _finite_float32(method.learning_rates(taken, steps, equation.dim) * (taken < steps))
        by_step = local_times, _maps_at(window, local_times), rates
        yield Batch._make(devices.placed(take(points, rows), axis=2) + devices.placed(by_step))


def _maps_at(window: Window, local_times: Array) -> AffineMap:
    """Returns maps with axes over steps, components and times. The host needs no compiling."""
    steps, times = local_times.shape
    maps = window.map_at(local_times.astype(float).ravel())
    clock = np.broadcast_arrays(maps.time, maps.dt_ds, maps.log_determinant)
    return jax.tree.map(
        lambda leaf: leaf.reshape(-1, steps, times, *leaf.shape[2:]).swapaxes(0, 1),
        AffineMap._make([*clock[:2], *maps[2:]]),
    )


def _finite_float32(values: Array) -> Array:
    return np.clip(np.nan_to_num(values), -1e30, 1e30).astype(np.float32)


@Compiled
def _train_chunk(
    mesh: Static[Mesh | None],
    method: VelocityMatching,
    field: Field,
    optimiser: OptimiserState,
    equation: Equation,
    window: Window,
    partners: PathPoints | None,
    component_weights: Array,
    tilt: Array,
    batches: Batch,
) -> tuple[tuple[Field, OptimiserState], Array]:
    """Takes one step on each batch, and also returns the gradients."""
    components = jax.tree.map(lambda _: 0, window._replace(field=field))
    components = components._replace(span=None, unrolled=None)
    State = tuple[Field, OptimiserState]

    def gradient(field: Field, batch: Batch) -> Field:
        """No gradient passes through the paths or through the equation's velocity."""
        points, weights, times, maps, _ = batch
        follow = jax.vmap(lambda w, z: method.follow_paths(w, z, times), (components, 0))
        paths = follow(window._replace(field=field), points)
        if paths.score is not None:
            tamed = jnp.clip(jnp.nan_to_num(paths.score), -LARGEST_SCORE, LARGEST_SCORE)
            paths = paths._replace(score=tamed)
        laws = LawSamples()
        if partners is not None:
            moved = maps(follow(window._replace(field=field), partners).position)
            laws = jax.vmap(LawSamples.of, (1, None))(moved, component_weights)

        def component_loss(
            trial: Window, weights: Array, maps: AffineMap, paths: PathPoints
        ) -> Array:
            objective = partial(OBJECTIVES[method.objective], equation, trial, weights)
            return (jax.vmap(objective)((times, maps, paths, laws)) * jnp.exp(-tilt * times)).mean()

        losses = jax.vmap(component_loss, (components, 0, 0, 0))
        return jax.grad(lambda f: losses(window._replace(field=f), weights, maps, paths).sum())(
            field
        )

    def update(state: State, batch: Batch) -> tuple[State, Array]:
        field, optimiser = state
        given = method.optimiser(), field, gradient(field, batch), batch.learning_rate
        stepped, optimiser, cut = optimiser.stepped(*given)
        return (stepped.damped(field), optimiser), cut

    return devices.whole(jax.lax.scan(update, (field, optimiser), batches), mesh.value)
