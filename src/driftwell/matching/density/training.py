"""Trains a window's log density: freeze it, see what law its velocity implies, fit that, repeat.

Each round labels fresh paths with g - A, which is log p plus a noise that vanishes as g becomes
exact. The network is fitted to the last few rounds' labels while the next are being made.
"""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from itertools import cycle, islice
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core.arrays import Array, Floats, Rng, to_host
from driftwell.core.compiled import Compiled
from driftwell.distributions.domains import Domain
from driftwell.distributions.population import Population
from driftwell.equations.drift_diffusion import DriftDiffusion
from driftwell.matching import chebyshev
from driftwell.matching.density.frame import TERMS, embedded_size
from driftwell.matching.density.network import Perceptron
from driftwell.matching.density.paths import (
    BLOCK,
    Paths,
    Stepping,
    node_times,
    simulated,
    values_along,
)
from driftwell.matching.density.tails import tail_weighted
from driftwell.matching.density.window import DensityWindow, shape_of
from driftwell.matching.error.ratios import LARGEST_ERROR
from driftwell.matching.networks.field import pair_rate
from driftwell.matching.training.optimiser import OptimiserState
from driftwell.matching.training.recipe import WARM_UP_STEPS
from driftwell.matching.training.soap import scale_by_soap

# A round takes this many steps, each on this many points of the last few rounds.
ROUND_STEPS, BATCH, ROUNDS_KEPT = 50, 128, 3
# A round labels this many blocks of paths. In every other one, a backward block replaces two.
ROUND_BLOCKS = 6
BACKWARD_SHARE = 1 / (2 * ROUND_BLOCKS - 1)
LEARNING_RATE, REFRESH_ROUNDS = 5e-3, 3
# The rate is lower in proportion if a window's first guess is off by less than this, in nats.
FULL_PACE_GAP = 0.22
# Labels come from a running mean of the weights, which is steadier than the weights are.
AVERAGING = 0.05
# No point lies further out than this in z.
FARTHEST = 100.0
# The frame's terms in time learn at these shares of the rate.
_TERM_SIZES = np.geomspace(0.3, 0.1, TERMS, dtype=np.float32)

_SOAP = scale_by_soap(joined=False)
LogDensity = Callable[[Floats], Floats]


class WindowTask(NamedTuple):
    """What a window is trained on.

    Attributes:
        before: the log density of the law at the window's start. None stands for the window's
            own, which then does not change with time, and so is trained to be steady.
        starts: points of that law.
        ends: where they arrived, in the simulation that set the frame.
        windows_left: about how many windows are still to come, with this one.
    """

    equation: DriftDiffusion
    stepping: Stepping
    window: DensityWindow
    before: LogDensity | None
    starts: Population
    ends: Population
    windows_left: float = 1.0


class Weights(NamedTuple):
    """A network, and a series (m + 1, terms * m) of changes to its frame, learned with it.

    Between walls there is no such series, since the walls would move across the features.
    """

    network: Perceptron
    reframing: Array | None

    def in_window(self, planned: DensityWindow) -> DensityWindow:
        if self.reframing is None:
            return planned._replace(network=self.network)
        series = np.asarray(self.reframing, float).reshape(len(self.reframing), TERMS, -1)
        frame = planned.frame.adjusted(series.swapaxes(0, 1) * self._sizes()[:, None, None])
        return planned._replace(frame=frame, network=self.network)

    def shape(self, s: Array, inputs: Array) -> Array:
        """Returns the log density less the planned frame's level, at inputs in that frame."""
        if self.reframing is None:
            return shape_of(self.network, s, inputs, inputs.shape[1])
        dim, terms = len(self.reframing) - 1, chebyshev.basis(s, TERMS) * self._sizes()
        z = inputs[:, :dim]
        shifts = (z @ self.reframing[:-1] + self.reframing[-1]).reshape(len(z), TERMS, -1)
        volumes = jnp.einsum("iti->t", self.reframing[:-1].reshape(dim, TERMS, -1))
        inputs = jnp.concatenate([z + (shifts * terms[:, :, None]).sum(1), inputs[:, dim:]], 1)
        return shape_of(self.network, s, inputs, dim) + terms @ volumes

    def _sizes(self) -> Array:
        assert self.reframing is not None
        return _TERM_SIZES * pair_rate(len(self.reframing) - 1)


class Learner(NamedTuple):
    """Weights in training, their running mean, and their optimiser."""

    weights: Weights
    average: Weights
    optimiser: OptimiserState

    @classmethod
    def begin(
        cls, network: Perceptron, domain: Domain, optimiser: OptimiserState | None = None
    ) -> Learner:
        size = embedded_size(domain)
        zeros = np.zeros((size + 1, TERMS * size), np.float32)
        weights = Weights(network, None if domain.has_walls else zeros)
        return cls(weights, weights, optimiser or OptimiserState.begin(_SOAP, weights))

    def compile(self) -> None:
        """Compiles a round's steps, so that another thread can plan the first window meanwhile."""
        rows = np.zeros((1, self.weights.network.input_size + 3), np.float32)
        self.after_round(rows, 0, 1, 0.0, np.random.default_rng(0))

    def after_round(self, rows: Array, done: int, rounds: int, pace: float, rng: Rng) -> Learner:
        """Takes one round's steps on batches of the rows, as round `done` of so many."""
        steps = done * ROUND_STEPS + np.arange(ROUND_STEPS)
        shares = np.minimum(1, (steps + 1) / WARM_UP_STEPS) * (1 - steps / (rounds * ROUND_STEPS))
        batches = rows[np.resize(rng.permutation(len(rows)), (ROUND_STEPS, BATCH))]
        learner, gradients = _steps(
            self, batches, (pace * LEARNING_RATE * shares).astype(np.float32)
        )
        if done % REFRESH_ROUNDS == 0:
            optimiser = learner.optimiser.refreshed(
                self.weights, gradients, REFRESH_ROUNDS * ROUND_STEPS
            )
            learner = learner._replace(optimiser=optimiser)
        return jax.block_until_ready(learner)


def train(
    task: WindowTask, learner: Learner, rounds: int, threads: Executor, rng: Rng
) -> Iterator[Learner]:
    """Yields the learner after each round."""
    order = cycle(range(len(task.starts.x) // BLOCK))
    walkers = task.ends.resampled(BLOCK, rng).x
    task = task._replace(**jax.device_put({"equation": task.equation, "stepping": task.stepping}))
    recent = deque[Array](maxlen=ROUNDS_KEPT)
    pace = 1.0
    for done in range(-1, rounds):
        fitting: Future[Learner] | None = None
        if recent:
            arguments = np.concatenate(recent), done, rounds, pace, rng.spawn(1)[0]
            fitting = threads.submit(learner.after_round, *arguments)
        if done < rounds - 1:
            window = learner.average.in_window(task.window)
            frozen = task, jax.device_put(window if task.before else window.at_rest())
            backward = done % 2 and threads.submit(_backward, *frozen, walkers, *rng.spawn(1))
            blocks = islice(order, ROUND_BLOCKS - 2 * bool(backward))
            jobs = [threads.submit(_forward, *frozen, block, *rng.spawn(1)) for block in blocks]
            labels = [job.result() for job in jobs]
            if backward:
                rows, walkers = backward.result()
                labels.append(rows)
            recent.append(np.concatenate(labels))
            if done < 0:
                pace = _pace(task.window, recent[0])
        if fitting:
            yield (learner := fitting.result())


def _pace(window: DensityWindow, rows: Array) -> float:
    """Returns a share of the learning rate. Long steps would undo a first guess that is good."""
    inputs, (s, label, weight) = rows[:, :-3], rows[:, -3:].T
    squares = np.minimum((window.shape(s, inputs) - label) ** 2, 4)
    return min(1, np.sqrt(weight @ squares / (weight.sum() + 1e-30)) / FULL_PACE_GAP)


def _forward(task: WindowTask, window: DensityWindow, block: int, rng: Rng) -> Array:
    """Labels a block of the SDE's paths."""
    equation, stepping, _, _, starts, *_ = task
    rows, times = slice(block * BLOCK, (block + 1) * BLOCK), node_times(*task.window[:2], rng)
    paths = simulated(equation, stepping, None, times, starts.x[rows], rng.integers(2**31))
    return _labelled(task, window, paths, starts.weights[rows], False)


def _backward(
    task: WindowTask, window: DensityWindow, walkers: Floats, rng: Rng
) -> tuple[Array, Floats]:
    """Labels paths that run back from draws of exp(g), and returns those draws too.

    They show mass that g has put where the SDE's own paths never go. Half the draws go on from the
    last ones, so that they can follow such mass far out.
    """
    equation, stepping, _, _, _, ends, _ = task
    x, weights = tail_weighted(window, ends, BLOCK, rng, rng.permutation(walkers)[: BLOCK // 2])
    times = node_times(*task.window[:2][::-1], rng)
    paths = simulated(equation, stepping.halved(), window, times, x, rng.integers(2**31))
    return _labelled(task, window, paths, weights, True), x


def _labelled(
    task: WindowTask, window: DensityWindow, paths: Paths, weights: Floats, is_backward: bool
) -> Array:
    """Returns a row of the inputs, s, the label and the weight for each point of the paths."""
    first, s = -1 if is_backward else 0, task.window.local_time(np.asarray(paths.times))
    log_density, integral, leaks = values_along(task.equation, task.stepping, window, paths)
    with np.errstate(all="ignore"):
        own = log_density[first]
        gaps, s = (own - task.before(np.asarray(paths.x)[first]), s) if task.before else (0, s**0)
        gaps = gaps + (integral[first] - integral if is_backward else integral)
        # A backward path that is lost began at mass that the SDE cannot have brought there.
        gaps = np.nan_to_num(gaps, nan=LARGEST_ERROR * is_backward).clip(-1e3, 1e3)
        rows = training_rows(task.window, s, np.asarray(paths.x), log_density - gaps, weights)
    rows = rows[np.abs(rows[..., :-3]).max(2) < FARTHEST]
    if paths.contacts is None or leaks is None:
        return rows
    # A label holds its own point's residual for half an interval, however soon the path left it.
    # That would make a thin layer at a wall grow, so contacts are labelled with half their leak.
    s, x, host = (s[1:] + s[:-1]) / 2, np.asarray(paths.contacts.place), to_host(window)
    labels = np.array(list(map(host.log_density, s, x, strict=True))) - leaks / 2
    return np.concatenate(
        [rows, training_rows(task.window, s, x, labels, weights)[np.abs(leaks) > 0]]
    )


def training_rows(
    planned: DensityWindow, s: Floats, x: Floats, labels: Array, weights: Floats
) -> Array:
    columns = np.broadcast_arrays(s[:, None], labels - planned.frame.at(s)[2][:, None], weights)
    return np.concatenate([planned.inputs(s, x), np.stack(columns, 2)], 2, dtype=np.float32)


def _loss(weights: Weights, rows: Array) -> Array:
    """Its gradient is the integral of (q - p) grad g, which is that of maximum likelihood.

    The denominator is the density of forward and backward paths together, over the forward ones'.
    """
    inputs, (s, label, weight) = rows[:, :-3], rows[:, -3:].T
    shape = weights.shape(s, inputs)
    excess = jnp.expm1(jnp.clip(shape - label, -LARGEST_ERROR, LARGEST_ERROR))
    return (jax.lax.stop_gradient(weight * excess / (1 + BACKWARD_SHARE * excess)) * shape).mean()


@Compiled
def _steps(learner: Learner, batches: Array, rates: Array) -> tuple[Learner, Array]:
    """Takes one step on each batch, and also returns the gradients."""

    def step(learner: Learner, batch: tuple[Array, Array]) -> tuple[Learner, Array]:
        (weights, average, optimiser), (rows, rate) = learner, batch
        gradient = jax.grad(_loss)(weights, rows)
        weights, optimiser, gradient = optimiser.stepped(_SOAP, weights, gradient, rate)
        average = jax.tree.map(lambda a, w: a + AVERAGING * (w - a), average, weights)
        return Learner(weights, average, optimiser), gradient

    return jax.lax.scan(step, learner, (batches, rates))
