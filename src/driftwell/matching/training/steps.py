"""The one training loop: freeze the law, take a gradient step on the mismatch, repeat."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh

from driftwell.core import devices
from driftwell.core.arrays import Array, Floats, take, to_host
from driftwell.equations.base import Equation
from driftwell.matching.frame import Cloud
from driftwell.matching.networks.field import Field
from driftwell.matching.paths.residual import Crowd
from driftwell.matching.paths.window import Window
from driftwell.matching.training.method import Method
from driftwell.matching.training.objectives import OBJECTIVES
from driftwell.matching.training.soap import refresh_bases

# Steps in one compiled call.
CHUNK = 25
# SOAP's bases are refreshed after a window's first two chunks, and then this many steps apart.
REFRESH_STEPS = 3 * CHUNK
# A gradient is cut to this multiple of the recent norm, so that one stray path does no harm.
CLIP = 3.0
# The law integrates the velocity, so in a stiff window the update mostly rotates. Weighting
# earlier times more, by exp(-CAUSAL_TILT s), adds the damping that is missing.
CAUSAL_TILT = 1.0
# A rough score can overflow. Past this size, in z, only Stein's identity is heeded anyway.
LARGEST_SCORE = 1e4
GOLDEN_RATIO = (5**0.5 - 1) / 2


class TrainingSet(NamedTuple):
    """Points at a window's start, in z. Leading axes run over branches, then points."""

    cloud: Cloud
    weights: Floats
    peers: Cloud
    branch_weights: Floats


class Trainer:
    """Trains one window after another, and keeps the optimiser's memory between them."""

    def __init__(self, equation: Equation, method: Method, field: Field) -> None:
        self._equation, self._method = equation, method
        self._memory = to_host(method.optimiser().init(field)), np.float32(0)
        self.field = field

    def train(
        self, window: Window, data: TrainingSet, steps: int, rng: np.random.Generator
    ) -> Iterator[int]:
        """Improves `self.field`, and yields the number of steps taken after each chunk."""
        method, field = self._method, self.field
        cloud = data.cloud if method.objective == "score" else Cloud(data.cloud.position)
        points = jax.tree.map(_single, (cloud, data.weights))
        peers = Cloud(_single(data.peers.position)) if self._equation.interacts else None
        shared = self._equation, window._replace(field=None), peers, data.branch_weights
        shared, mesh = devices.placed(shared), devices.current_mesh()
        field, self._memory = devices.placed((field, self._memory))
        chunk = CHUNK if method.steps is None else 1
        first_shift = rng.random()
        for done in range(0, steps, chunk):
            taken = done + np.arange(chunk, dtype=float)
            # Runs of quasi-random points and golden-ratio shifts cover space and time evenly.
            runs = rng.integers(data.weights.shape[1] // method.paths, size=(chunk, 1))
            rows = runs * method.paths + np.arange(method.paths)
            shifts = (first_shift + GOLDEN_RATIO * taken[:, None]) % 1
            phases = (np.arange(method.times) + shifts) / method.times
            rates = np.where(taken < steps, method.rates(taken, steps, self._equation.dim), 0.0)
            batch = devices.placed(take(points, (slice(None), rows)), axis=2)
            # Waiting here, and not after the call, prepares a batch while the last one runs.
            jax.block_until_ready(field)
            field, self._memory = _train_chunk(
                mesh, method, field, self._memory, *shared, batch, _single(phases), _single(rates)
            )
            self.field = field
            if done == CHUNK or done % REFRESH_STEPS == 0:
                self._memory = refresh_bases(self._memory)
            yield min(done + chunk, steps)


def _single(values: Array) -> Array:
    return np.clip(np.nan_to_num(values), -1e30, 1e30).astype(np.float32)


@partial(jax.jit, static_argnames=("mesh",))
def _train_chunk(
    mesh: Mesh | None,
    method: Method,
    field: Field,
    memory: Any,
    equation: Equation,
    window: Window,
    peers: Cloud | None,
    branch_weights: Array,
    points: tuple[Cloud, Array],
    phases: Array,
    rates: Array,
) -> tuple[Field, Any]:
    def update(state: tuple[Field, Any], batch: Any) -> tuple[tuple[Field, Any], None]:
        field, (moments, usual_norm) = state
        (cloud, weights), phases, rate = batch
        current = window._replace(field=field)
        gradient = _gradient(
            equation, method, current, cloud, weights, peers, branch_weights, phases
        )
        gradient, usual_norm = _clip(gradient, usual_norm)
        direction, moments = method.optimiser().update(gradient, moments)
        field = jax.tree.map(lambda w, d: w - rate * d, field, direction)
        return (field, (moments, usual_norm)), None

    by_step = jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), points)
    return devices.whole(jax.lax.scan(update, (field, memory), (by_step, phases, rates))[0], mesh)


def _gradient(
    equation: Equation,
    method: Method,
    window: Window,
    cloud: Cloud,
    weights: Array,
    peers: Cloud | None,
    branch_weights: Array,
    phases: Array,
) -> Field:
    """No gradient passes through the paths or through the equation's velocity."""
    branches = jax.tree.map(lambda _: 0, window)._replace(clock=None, unrolled=None)
    trace = jax.vmap(lambda w, c: method.trace(w, c, phases), (branches, 0))
    paths = trace(window, cloud)
    if paths.score is not None:
        tamed = jnp.clip(jnp.nan_to_num(paths.score), -LARGEST_SCORE, LARGEST_SCORE)
        paths = paths._replace(score=tamed)
    crowds = Crowd()
    if peers is not None:
        crowds = jax.vmap(lambda s, z: Crowd.of(window.pose(s).place(z), branch_weights), (0, 1))(
            phases.astype(jnp.float64), trace(window, peers).position
        )

    def branch_loss(branch: Window, paths: Cloud, weights: Array) -> Array:
        def instant(s: Array, cloud: Cloud, crowd: Crowd) -> Array:
            return OBJECTIVES[method.objective](equation, branch, s, cloud, weights, crowd)

        losses = jax.vmap(instant)(phases.astype(jnp.float64), paths, crowds)
        tilt = CAUSAL_TILT if method.steps is None else 0.0
        return (losses * jnp.exp(-tilt * phases)).mean()

    def loss(field: Field) -> Array:
        trial = window._replace(field=field)
        return jax.vmap(branch_loss, (branches, 0, 0))(trial, paths, weights).sum()

    return jax.grad(loss)(window.field)


def _clip(gradient: Field, usual_norm: Array) -> tuple[Field, Array]:
    norm = optax.tree.norm(gradient)
    finite = jnp.isfinite(norm)
    usual_norm = jnp.where((usual_norm == 0) & finite, norm, usual_norm)
    factor = jnp.minimum(1, CLIP * usual_norm / (norm + 1e-30))
    gradient = jax.tree.map(lambda g: jnp.where(finite, factor * g, 0), gradient)
    return gradient, jnp.where(finite, 0.9 * usual_norm + 0.1 * factor * norm, usual_norm)
