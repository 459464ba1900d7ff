"""The method as Li, Hurault and Solomon (2023) published it, which serves as a baseline."""

from collections.abc import Iterator
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import optax
from jax.experimental.ode import odeint

from driftwell.core.arrays import Array, Floats, Rng, take, to_host
from driftwell.equations.base import Equation
from driftwell.equations.first_step import start_of
from driftwell.matching.driver import drive
from driftwell.matching.error.residual_integral import ResidualIntegral
from driftwell.matching.frame import MovingFrame, PathPoints, TimeSpan
from driftwell.matching.networks.field import Field
from driftwell.matching.networks.published import PublishedNetwork
from driftwell.matching.paths.flow import Flow
from driftwell.matching.paths.points import MeanField, WeightedPoints
from driftwell.matching.paths.window import Window
from driftwell.matching.state import Context, SolverState
from driftwell.matching.sweep import Sweep
from driftwell.matching.training.optimiser import OptimiserState
from driftwell.matching.training.recipe import VelocityMatching
from driftwell.matching.training.steps import Training, train, training_pool
from driftwell.solution.method import Outcome, Settings

FINAL_RATE = 1e-6
PATH_TOLERANCE = 1e-4


def train_one_field(context: Context, state: SolverState, _: Sweep | None) -> Iterator[SolverState]:
    """Trains one field over the whole horizon, in the problem's own units, for `method.steps`."""
    equation, method, settings, budget, checkpoint, *_rest = context
    start, rng = start_of(equation, settings.tol, may_unroll=False), settings.rng
    bulk = WeightedPoints.quasi_random(start, rng)
    frame = MovingFrame.identity(len(start.weights), equation.dim)
    window = Window(TimeSpan.of(start.time, equation.t1), frame, equation.domain)
    field = state.reusable_field(method.first_field(equation, window, bulk, rng))
    steps = int(min(method.steps or 0, budget.steps_left))
    data = training_pool(start, steps, method.paths, rng), MeanField.of(equation, bulk)
    # One step can take a second, so the limits are checked after each.
    task = Training(equation, method, window._replace(field=field), *data, steps, chunk=1, tilt=0.0)
    optimiser = OptimiserState.begin(method.optimiser(), field)
    for done, reached, _optimiser in train(task, optimiser, rng, budget):
        settings.report("training", done / steps, None, budget.seconds_for(steps - done, 0))
        field = reached
    window, is_hurried = window._replace(field=to_host(field)), budget.exhausted
    equation.check_law(equation.t1, np.concatenate(bulk.through(window).x))
    integral = ResidualIntegral.begin(equation, start, rng, blocks=8)
    error = integral.extended(equation, window, 2 * method.times, rng).error
    sweep = Sweep(Flow(equation.domain, error, start, (window,)), (equation.t1,), steps)
    yield (state := state.with_sweep(equation, context.with_backward_paths(sweep)))
    if not is_hurried:
        checkpoint.note(state.best, None)


@dataclass(frozen=True, kw_only=True)
class PublishedMethod(VelocityMatching):
    """The published optimiser, which is Adam with a short memory and a cosine decay."""

    learning_rate: float = 1e-3

    def run(self, problem: Equation, settings: Settings) -> Outcome:
        return drive(train_one_field, problem, self, settings)

    def optimiser(self) -> optax.GradientTransformation:
        return optax.scale_by_adam(b2=0.9)

    def learning_rates(self, step: Floats, total: int, dim: int) -> Floats:
        decay = np.cos(np.pi / 2 * step / total) ** 2
        return FINAL_RATE + (self.learning_rate - FINAL_RATE) * decay


@dataclass(frozen=True, kw_only=True)
class PublishedNeuralODE(PublishedMethod):
    """The published network, whose paths are followed with adaptive Dormand-Prince steps."""

    def network(self, rng: Rng, inputs: int) -> Field:
        return PublishedNetwork.untrained(rng, inputs)

    def follow_paths(self, window: Window, points: PathPoints, local_times: Array) -> PathPoints:
        times = jnp.concatenate([jnp.zeros_like(local_times[:1]), local_times])
        limits = {"rtol": PATH_TOLERANCE, "atol": PATH_TOLERANCE, "mxstep": 4096}
        paths = odeint(lambda z, s, own: own.path_rates(s, z), points, times, window, **limits)
        return take(paths, slice(1, None))
