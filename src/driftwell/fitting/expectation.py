"""An expectation under a model's law, as a differentiable function of its parameters."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core import checks
from driftwell.core.arrays import Array, Floats, Seed, generator, precise, take
from driftwell.fitting.data.base import Rows
from driftwell.fitting.differentiable import Differentiable
from driftwell.fitting.grids.grid import Grid
from driftwell.fitting.grids.stepping import evolved
from driftwell.fitting.method import Survey
from driftwell.fitting.model.parameters import ParameterLayout
from driftwell.fitting.model.sde import ParametricSDE
from driftwell.fitting.model.traced_model import Model, TracedModel, require_used, taken_by
from driftwell.fitting.parameter_function import ParameterFunction
from driftwell.fitting.paths.noise import MOST_POINTS, Noise
from driftwell.fitting.paths.simulation import simulated
from driftwell.fitting.refinements import for_snapshots, layout_pilot, resolutions, stops_through
from driftwell.tracing.traced import Traced

# By dimension: the level of refinement, and the points along each axis that sum f. They are many,
# since a payoff has a kink or a step.
GRID_LEVELS = {1: (3, 16_384), 2: (2, 512), 3: (1, 96)}
SIMULATION_STEPS = 256


class Expectation(ParameterFunction):
    """E[f(X_t)], in which mass that was lost counts as zero."""

    def __init__(self, model: Model, f: Callable[..., Any], t: float, seed: Seed) -> None:
        super().__init__(model)
        self._model, self._f, self._times = model, f, np.array([t])
        self._rng = generator(seed)

    def _build(self, layout: ParameterLayout, probe: Floats) -> Differentiable:
        require_used(layout.names, self._model, self._f)
        traced = TracedModel(self._model, layout, probe, {}, {})
        example, noise = traced.example, Noise(self._rng, traced.example.dim)

        def f(vector: Array, x: Array) -> Array:
            return self._f(x, **taken_by(self._f, layout.unflatten(vector)))

        integrand = Traced("f", f, "f(x)", parameters=probe.shape, x=(example.dim,))
        if example.dim == 1 and integrand.shape == (1,):
            integrand.expect(())
        average = self._on_grid if example.dim in GRID_LEVELS else self._on_paths

        def at(finer: int, vector: Array) -> Array:
            sde, own = take(traced(vector), 0), jax.tree.map(jnp.asarray, noise.reseeded(finer))
            x, weights = average(example, sde, own, finer)
            return jnp.tensordot(weights, integrand.on_rows(vector, x), 1)

        self._finer = Differentiable(partial(at, 1), integrand.shape)
        return Differentiable(partial(at, 0), integrand.shape)

    def _on_grid(
        self, example: ParametricSDE, sde: ParametricSDE, noise: Noise, finer: int
    ) -> tuple[Array, Array]:
        """The points stay in place unless a wall moves, so derivatives pass through the density."""
        (level, count), t = GRID_LEVELS[sde.dim], self._times
        pilot, choices = layout_pilot(example, t, noise), resolutions(example)
        layout = pilot(jax.lax.stop_gradient(sde), Rows(t, t)) if pilot else None
        grid = Grid(sde, layout, choices[min(level, len(choices) - 2) + finer])
        masses = evolved(grid, jnp.asarray(stops_through(example, t, level + finer)))[-1]
        z, weights = grid.midpoint_masses(masses, t[0], count + finer * (count // 3))
        origin, log_scale = sde.at_rest(t, jnp.zeros((1, sde.dim)))
        return (z - origin) * jnp.exp(log_scale), weights

    def _on_paths(
        self, example: ParametricSDE, sde: ParametricSDE, noise: Noise, finer: int
    ) -> tuple[Array, Array]:
        """Weighs fixed draws by their density's change, which serves an f with a step too."""
        frozen, t = jax.lax.stop_gradient(sde), jnp.asarray(self._times)
        paths = simulated(frozen, noise, t, MOST_POINTS, SIMULATION_STEPS << finer)
        rows = Rows(jnp.arange(MOST_POINTS), t.repeat(MOST_POINTS), paths.x[0])
        method = for_snapshots(example, np.repeat(self._times, MOST_POINTS), noise)[0][finer]
        logs = method.terms(sde, rows, Survey(method.pilot and method.pilot(frozen, rows)), {})[0]
        changes = jnp.where(jnp.isfinite(logs), logs - jax.lax.stop_gradient(logs), 0)
        return sde.walls.wrap(rows.x), jax.nn.softmax(changes + jnp.log(paths.weights))

    def error(self, /, *args: Any, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        """Returns how far a finer method differs, in the value and in each derivative by name."""
        vector = self._known_vector(args, kwargs)
        with precise():
            pairs = zip(self._function.up_to(1)(vector), self._finer.up_to(1)(vector), strict=True)
            value, slopes = (np.abs(np.subtract(*pair)) for pair in pairs)
        assert self._layout is not None
        places = self._layout.unflatten(np.arange(len(vector)))
        return value, {name: slopes[..., own][()] for name, own in places.items()}


def expectation(model: Model, f: Callable[..., Any], t: float, seed: Seed = 0) -> Expectation:
    """Returns E[f(X_t)] as a function of the model's parameters, such as an option's price.

    It works under `jax.grad`, `jax.hessian`, `jax.jit` and `jax.vmap`. Up to three dimensions it
    comes from a grid, and above from 8,192 paths. Its `error` compares it with a finer method.

    Args:
        model: as for `fit`.
        f: a function of one point, which may have kinks and steps. It may also take parameters
            by name. Derivatives miss a step that such a parameter moves, and second ones a kink.
        t: the time.
    """
    if not (callable(model) and callable(f)):
        raise ValueError(f"model and f must be functions, found {model!r:.40} and {f!r:.40}")
    return Expectation(model, f, checks.positive("t", t), seed)
