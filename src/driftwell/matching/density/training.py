"""Trains a window's log density: freeze it, see what law its velocity implies, fit that, repeat.

Each round labels fresh paths with g - A, which is log p plus a noise that vanishes as g becomes
exact. The network is fitted to the last few rounds' labels while the next are being made.
"""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from itertools import cycle, islice
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core.arrays import Array, Floats, Rng, to_host
from driftwell.equations.drift_diffusion import DriftDiffusion
from driftwell.matching.density.hamiltonian import tail_weighted
from driftwell.matching.density.network import Perceptron
from driftwell.matching.density.paths import (
    BLOCK,
    Paths,
    Stepping,
    node_times,
    simulated,
    values_along,
)
from driftwell.matching.density.points import Population
from driftwell.matching.density.window import DensityWindow, shape_of
from driftwell.matching.training.optimiser import OptimiserState
from driftwell.matching.training.recipe import WARM_UP_STEPS
from driftwell.matching.training.soap import refresh_bases, scale_by_soap

# A round takes this many steps, each on this many points of the last few rounds.
ROUND_STEPS, BATCH, ROUNDS_KEPT = 50, 128, 4
# A round labels this many blocks of paths. In every other one, a backward block replaces two.
ROUND_BLOCKS = 6
BACKWARD_SHARE = 1 / (2 * ROUND_BLOCKS - 1)
LEARNING_RATE, REFRESH_ROUNDS = 3e-3, 3
# Labels come from a running mean of the weights, which is steadier than the weights are.
AVERAGING = 0.02
# No error counts as more nats than this, and no point lies further out than this in z.
LARGEST_ERROR, FARTHEST = 20.0, 100.0

_SOAP = scale_by_soap(joined=False)
LogDensity = Callable[[Floats], Floats]


class WindowTask(NamedTuple):
    """What a window is trained on.

    Attributes:
        before: the log density of the law at the window's start.
        starts: points of that law.
        ends: where they arrived, in the simulation that set the frame.
        pace: how much there is to learn. Below one it lowers the learning rate, and above one
            it calls for more rounds.
    """

    equation: DriftDiffusion
    stepping: Stepping
    window: DensityWindow
    before: LogDensity
    starts: Population
    ends: Population
    pace: float = 1.0


class Learner(NamedTuple):
    """A network in training, the running mean of its weights, and its optimiser."""

    network: Perceptron
    average: Perceptron
    optimiser: OptimiserState

    @classmethod
    def begin(cls, network: Perceptron, optimiser: OptimiserState | None = None) -> Learner:
        return cls(network, network, optimiser or OptimiserState.begin(_SOAP, network))

    def after_round(self, rows: Array, done: int, rounds: int, pace: float, rng: Rng) -> Learner:
        """Takes one round's steps on batches of the rows, as round `done` of so many."""
        steps = done * ROUND_STEPS + np.arange(ROUND_STEPS)
        shares = np.minimum(1, (steps + 1) / WARM_UP_STEPS) * (1 - steps / (rounds * ROUND_STEPS))
        batches = rows[np.resize(rng.permutation(len(rows)), (ROUND_STEPS, BATCH))]
        learner = _steps(self, batches, (pace * LEARNING_RATE * shares).astype(np.float32))
        if done % REFRESH_ROUNDS == 0:
            learner = learner._replace(optimiser=refresh_bases(learner.optimiser))
        return jax.block_until_ready(learner)


def train(
    task: WindowTask, learner: Learner, rounds: int, threads: Executor, rng: Rng
) -> Iterator[Learner]:
    """Yields the learner after each round."""
    order = cycle(range(len(task.starts.x) // BLOCK))
    walkers = task.ends.resampled(BLOCK, rng).x
    task = task._replace(**jax.device_put({"equation": task.equation, "stepping": task.stepping}))
    window, recent = jax.device_put(task.window), deque[Array](maxlen=ROUNDS_KEPT)
    for done in range(-1, rounds):
        fitting: Future[Learner] | None = None
        if recent:
            arguments = np.concatenate(recent), done, rounds, min(task.pace, 1), rng.spawn(1)[0]
            fitting = threads.submit(learner.after_round, *arguments)
        if done < rounds - 1:
            frozen = task._replace(window=window._replace(network=learner.average))
            backward = done % 2 and threads.submit(_backward, frozen, walkers, *rng.spawn(1))
            blocks = islice(order, ROUND_BLOCKS - 2 * bool(backward))
            jobs = [threads.submit(_forward, frozen, block, *rng.spawn(1)) for block in blocks]
            labels = [job.result() for job in jobs]
            if backward:
                rows, walkers = backward.result()
                labels.append(rows)
            recent.append(np.concatenate(labels))
        if fitting:
            yield (learner := fitting.result())


def _forward(task: WindowTask, block: int, rng: Rng) -> Array:
    """Labels a block of the SDE's paths."""
    equation, stepping, window, _, starts, *_ = task
    rows, times = slice(block * BLOCK, (block + 1) * BLOCK), node_times(*_span(window), rng)
    paths = simulated(equation, stepping, None, times, starts.x[rows], rng.integers(2**31))
    return _labelled(task, paths, starts.weights[rows], False)


def _backward(task: WindowTask, walkers: Floats, rng: Rng) -> tuple[Array, Floats]:
    """Labels paths that run back from draws of exp(g), and returns those draws too.

    They show mass that g has put where the SDE's own paths never go. Half the draws go on from the
    last ones, so that they can follow such mass far out.
    """
    equation, stepping, window, _, _, ends, _ = task
    x, weights = tail_weighted(window, ends, BLOCK, rng, rng.permutation(walkers)[: BLOCK // 2])
    times = node_times(*_span(window)[::-1], rng)
    paths = simulated(equation, stepping.halved(), window, times, x, rng.integers(2**31))
    return _labelled(task, paths, weights, True), x


def _span(window: DensityWindow) -> tuple[float, float]:
    return float(window.start), float(window.end)


def _labelled(task: WindowTask, paths: Paths, weights: Floats, is_backward: bool) -> Array:
    """Returns a row of z, s, the label and the weight for each point of the paths."""
    window, first = task.window, -1 if is_backward else 0
    z, shape, integral, leaks = values_along(task.equation, task.stepping, window, paths)
    start, end = _span(window)
    local_times = (np.asarray(paths.times)[:, None] - start) / (end - start)
    host = to_host(window)
    level = host.frame.at(0.0)[2]
    with np.errstate(all="ignore"):
        gaps = shape[first] + level - task.before(np.asarray(paths.x)[first])
        gaps = gaps + (integral[first] - integral if is_backward else integral)
        # A backward path that is lost began at mass that the SDE cannot have brought there.
        gaps = np.nan_to_num(gaps, nan=LARGEST_ERROR * is_backward)
        columns = np.broadcast_arrays(local_times, shape - gaps.clip(-1e3, 1e3), weights)
    rows = np.concatenate([z, np.stack(columns, 2)], 2, dtype=np.float32)
    rows = rows[np.abs(z).max(2) < FARTHEST]
    if paths.contacts is None or leaks is None:
        return rows
    middles = (local_times[1:, 0] + local_times[:-1, 0]) / 2
    contacts = zip(middles, np.asarray(paths.contacts.place), np.asarray(leaks), strict=True)
    return np.concatenate([rows, *(_wall_rows(host, weights, *each) for each in contacts)])


def _wall_rows(
    window: DensityWindow, weights: Floats, s: float, x: Floats, leaks: Floats
) -> Floats:
    """Labels the places where paths met a wall with half of what leaked there.

    A label holds its own point's residual for half an interval, however soon the path left it.
    Without the flux to match, that would make a thin layer at the wall grow.
    """
    met = np.abs(leaks) > 0
    z = window.to_z(s, x)
    columns = np.broadcast_arrays(s, shape_of(window.network, s, z) - leaks / 2, weights)
    return np.c_[z, np.transpose(columns)][met].astype(np.float32)


def _loss(network: Perceptron, rows: Array) -> Array:
    """Its gradient is the integral of (q - p) grad g, which is that of maximum likelihood.

    The denominator is the density of forward and backward paths together, over the forward ones'.
    """
    z, (s, label, weight) = rows[:, :-3], rows[:, -3:].T
    shape = shape_of(network, s, z)
    excess = jnp.expm1(jnp.clip(shape - label, -LARGEST_ERROR, LARGEST_ERROR))
    return (jax.lax.stop_gradient(weight * excess / (1 + BACKWARD_SHARE * excess)) * shape).mean()


@jax.jit
def _steps(learner: Learner, batches: Array, rates: Array) -> Learner:
    def step(learner: Learner, batch: tuple[Array, Array]) -> tuple[Learner, Any]:
        (network, average, optimiser), (rows, rate) = learner, batch
        gradient = jax.grad(_loss)(network, rows)
        network, optimiser = optimiser.stepped(_SOAP, network, gradient, rate)
        average = jax.tree.map(lambda a, w: a + AVERAGING * (w - a), average, network)
        return Learner(network, average, optimiser), None

    return jax.lax.scan(step, learner, (batches, rates))[0]
