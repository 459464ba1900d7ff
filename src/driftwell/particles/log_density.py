"""Evaluates a target that is known by its log density, up to a constant."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core.arrays import Array, Floats, precise
from driftwell.core.devices import OnDevices, agreed_seconds, current_mesh
from driftwell.core.threads import compiled_code_threads, core_count
from driftwell.tracing.jax_caches import afresh
from driftwell.tracing.traced import Traced

# Threads pay once a block's operations give this many numbers.
LEAST_VALUES_FOR_THREADS = 200_000


class ScoredPoints(NamedTuple):
    """Holds points (n, d), with the target's log density (n,) and its gradient (n, d) at them."""

    x: Floats
    log_density: Floats
    score: Floats

    def replaced(self, mask: np.ndarray, other: ScoredPoints) -> ScoredPoints:
        """Takes the rows of `other` where the mask is true."""
        return jax.tree.map(lambda new, old: np.where(mask, new.T, old.T).T, other, self)


class PastDeadline(Exception):
    """The target was called after its deadline."""


class LogDensity:
    """Evaluates a function of one point, and its gradient, on `block` points at a time.

    It counts the points in `evaluations`, and refuses to go on after `deadline`. Functions that
    differ only in their numbers share their compiled code.
    """

    def __init__(self, function: Callable[..., Any], dim: int, block: int) -> None:
        self._traced = Traced("log_density", function, x=(dim,)).expect(())
        self.dim, self._block = dim, min(block, 4096)
        # One point's work stays in a CPU's cache, where a batch's would not. A batch is better
        # only if it shares the reading of data that outweigh that work, as in a regression.
        work, data = self._traced.value_count, sum(map(np.size, jax.tree.leaves(self._traced)))
        self._is_batched = data > work or jax.default_backend() != "cpu"
        self._cores = core_count() if work * self._block > LEAST_VALUES_FOR_THREADS else 1
        self._threads: Executor | None = None
        self.evaluations, self.deadline = 0, math.inf

    def __call__(self, x: Floats) -> ScoredPoints:
        """Evaluates x (n, d). Points with no finite result get the value -inf and a zero score."""
        if self.deadline < math.inf and agreed_seconds() > self.deadline:
            raise PastDeadline
        values, scores = self._evaluate(x)
        if not (inside := np.isfinite(values + scores.sum(1))).all():
            values, scores = np.where(inside, values, -np.inf), np.where(inside[:, None], scores, 0)
        return ScoredPoints(x, values, scores)

    def is_outside_support(self, x: Floats) -> np.ndarray:
        """Tells where the density is zero or undefined. A density that overflows is neither."""
        return ~(self._evaluate(x)[0] > -np.inf)

    def scores(self, x: Floats) -> Floats:
        """Returns the scores of particles, and refuses any that lie outside the support."""
        _, values, scores = self(x)
        if np.isinf(values).any():
            place = np.array2string(x[values.argmin()], precision=4, threshold=8)
            raise ValueError(f"log_density and its gradient must be finite, and are not at {place}")
        return scores

    @contextmanager
    def on_all_cores(self) -> Iterator[None]:
        """Lets the calls inside the block share their points out among threads."""
        with compiled_code_threads() as self._threads:
            try:
                yield
            finally:
                self._threads = None

    def _evaluate(self, x: Floats) -> tuple[Floats, Floats]:
        self.evaluations += len(x)
        if self._is_batched or current_mesh() is not None:
            return _in_batches(x, self._traced, size=self._block)
        first, *rest = np.array_split(x, min(-(-len(x) // self._block) * self._cores, len(x)))
        size = -(-self._block // self._cores)
        # The first call compiles, which two threads would do twice.
        if self._threads is None or self.evaluations == len(x):
            results = [self._in_turn(rows, size) for rows in (first, *rest)]
        else:
            pending = [self._threads.submit(self._in_turn, rows, size) for rows in rest]
            results = [self._in_turn(first, size), *(future.result() for future in pending)]
        values, scores = map(np.concatenate, zip(*results, strict=True))
        return values, scores

    @precise()
    def _in_turn(self, x: Floats, size: int) -> tuple[Floats, Floats]:
        padded = x if len(x) == size else np.r_[x, np.zeros((size - len(x), self.dim))]
        values, scores = _one_by_one(padded, len(x), self._traced)
        return np.asarray(values)[: len(x)], np.asarray(scores)[: len(x)]


@afresh()
def _scored(point: Array, traced: Traced) -> tuple[Array, Array]:
    # The backward rule of a `custom_vjp` is traced only when the gradient is.
    return jax.value_and_grad(traced.__call__)(point)


_in_batches = OnDevices(jax.vmap(_scored, (0, None)))


@jax.jit
def _one_by_one(x: Array, count: int, traced: Traced) -> tuple[Array, Array]:
    """Evaluates the first `count` rows of x."""

    def add_row(row: Array, results: tuple[Array, Array]) -> tuple[Array, Array]:
        return jax.tree.map(lambda a, new: a.at[row].set(new), results, _scored(x[row], traced))

    return jax.lax.fori_loop(0, count, add_row, (jnp.zeros(len(x)), jnp.zeros_like(x)))
