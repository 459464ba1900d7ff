"""An expectation under a model's law, as a differentiable function of its parameters."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core import checks
from driftwell.core.arrays import Array, Floats, Seed, generator, precise, take, to_host
from driftwell.core.errors import SolveError, warn_of_shortfall
from driftwell.core.threads import serial_blas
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
from driftwell.fitting.paths.pieces import has_short_piece
from driftwell.fitting.paths.simulation import simulated
from driftwell.fitting.refinements import for_snapshots, layout_pilot, resolutions, stops_through
from driftwell.tracing.traced import Traced

# By dimension: the first level of refinement, and the points along each axis that sum f. They are
# many, since a payoff has a kink or a step.
GRID_LEVELS = {1: (3, 16_384), 2: (2, 512), 3: (1, 96)}
SIMULATION_STEPS = 256
# Two grids should agree to this share of E[|f|]. With an error above the second there is no result.
AGREEMENT, UNUSABLE = 1e-3, 0.05
# So much mass may lie anywhere on the grid, which matters if f is zero where the rest lies.
ROUNDING = 1e-9


class Expectation(ParameterFunction):
    """E[f(X_t)], in which mass that was lost counts as zero.

    Call it as a `LogLikelihood`.
    """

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

        def at(level: int, vector: Array) -> Array:
            """Returns E[f] and E[|f|]."""
            # With one pilot for all grids, a finer one is a wider one too.
            sde, own = take(traced(vector), 0), noise.reseeded(0 if is_on_grid else level)
            is_on_host = isinstance(vector, np.ndarray)
            sde, own = to_host((sde, own)) if is_on_host else jax.tree.map(jnp.asarray, (sde, own))
            with np.errstate(all="ignore"):
                x, weights, slips = average(example, sde, own, level)
            xp, values = sde.backend.xp, sde.backend.received(integrand.on_rows(vector, x))
            mean, slip = (xp.tensordot(each, values, 1) for each in (weights, slips))
            size = xp.abs(xp.tensordot(weights + ROUNDING / len(x), xp.abs(values), 1))
            return xp.stack(
                [mean * xp.where(xp.abs(slip).sum(0) <= UNUSABLE * size, 1, np.nan), size]
            )

        def function(level: int) -> Differentiable:
            return Differentiable(lambda v: at(level, v)[0], integrand.shape, is_on_grid)

        is_on_grid = example.dim in GRID_LEVELS
        last = len(resolutions(example)) - 1 if is_on_grid else 1
        self._first = self._level = min(GRID_LEVELS[example.dim][0], last - 1) if is_on_grid else 0
        self._levels = list(map(function, range(last + 1)))
        self._on_host = at if is_on_grid else None
        return self._levels[self._level]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Array:
        vector = self._vector(args, kwargs)
        known = vector.to_concrete_value() if isinstance(vector, jax.core.Tracer) else vector
        if known is not None:
            self._refine(np.asarray(known, float))
        return self._levels[self._level](vector)

    def _refine(self, vector: Floats) -> None:
        """Chooses the first grid with which a finer one agrees."""
        if self._on_host is None:
            return
        gaps = {}
        with precise(), serial_blas(), jax.core.eval_context():
            fine = self._on_host(self._first, vector)
            for level in range(self._first, len(self._levels) - 1):
                coarse, fine = fine, self._on_host(level + 1, vector)
                gap = np.max(np.abs(fine[0] - coarse[0]) / (fine[1] + 1e-300))
                gaps[level] = np.nan_to_num(gap, nan=np.inf)
                if gap <= AGREEMENT:
                    break
        gap, self._level = min((gap, level) for level, gap in gaps.items())
        if gap > UNUSABLE:
            raise SolveError(
                "no grid resolves this expectation: the law is very narrow beside its path, or f "
                "weighs a far tail. Try another variable, such as a logarithm, or `dw.solve`"
            )
        if gap > AGREEMENT:
            warn_of_shortfall(
                f"a finer grid changes the expectation by {gap:.2g} of the mean size of f, and "
                "its error may be several times that."
            )

    def _on_grid(
        self, example: ParametricSDE, sde: ParametricSDE, noise: Noise, level: int
    ) -> tuple[Array, Array, Array]:
        """Returns points, their masses, and the parts of those that show an error.

        The points stay in place unless a wall moves, so derivatives pass through the density.
        """
        backend, xp, t = sde.backend, sde.backend.xp, self._times
        pilot, count = layout_pilot(example, t, noise), GRID_LEVELS[sde.dim][1]
        layout = pilot(backend.constant(sde), Rows(t, t)) if pilot else None
        grid = Grid(sde, layout, resolutions(example)[level])
        with jax.core.eval_context():
            stops = stops_through(example, t, level)
        masses = evolved(grid, xp.asarray(stops))[-1]
        if not sde.loses_mass:
            masses = masses * xp.where(xp.abs(grid.total(masses) - 1) < UNUSABLE, 1, np.nan)
        laws = xp.stack([masses, grid.last_modes_of(masses).sum(0), grid.beside_open_sides(masses)])
        z, weights = grid.midpoint_masses(laws, count + (level - self._first) * (count // 3))
        origin, log_scale = sde.at_rest(t, xp.zeros((1, sde.dim)))
        return (z - origin) * xp.exp(log_scale), weights[0], weights[1:]

    def _on_paths(
        self, example: ParametricSDE, sde: ParametricSDE, noise: Noise, finer: int
    ) -> tuple[Array, Array, Array]:
        """Weighs fixed draws by their density's change, which serves an f with a step too."""
        with jax.core.eval_context():
            if has_short_piece(example, self._times[0], 2 / SIMULATION_STEPS):
                raise ValueError("above three dimensions, an expectation takes no short pulse")
            method = for_snapshots(example, np.repeat(self._times, MOST_POINTS), noise)[0][finer]
        frozen, t = jax.lax.stop_gradient(sde), jnp.asarray(self._times)
        paths = simulated(frozen, noise, t, MOST_POINTS, SIMULATION_STEPS << finer)
        rows = Rows(jnp.arange(MOST_POINTS), t.repeat(MOST_POINTS), paths.x[0])
        logs = method.terms(sde, rows, Survey(method.pilot and method.pilot(frozen, rows)), {})[0]
        changes = jnp.where(jnp.isfinite(logs), logs - jax.lax.stop_gradient(logs), 0)
        weights = jax.nn.softmax(changes + jnp.log(paths.weights))
        return sde.walls.wrap(rows.x), weights, jnp.zeros((1, MOST_POINTS))

    def error(self, /, *args: Any, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        """Returns how far a finer method differs, in the value and in each derivative by name."""
        vector = self._known_vector(args, kwargs)
        self._refine(vector)
        with precise():
            both = (function.up_to(1)(vector) for function in self._levels[self._level :][:2])
            pairs = zip(*both, strict=True)
            value, slopes = (np.abs(np.subtract(*pair)) for pair in pairs)
        assert self._layout is not None
        places = self._layout.unflatten(np.arange(len(vector)))
        return value, {name: slopes[..., own][()] for name, own in places.items()}


def expectation(model: Model, f: Callable[..., Any], t: float, seed: Seed = 0) -> Expectation:
    """Returns E[f(X_t)] as a function of the model's parameters, such as an option's price.

    It works under `jax.grad`, `jax.hessian`, `jax.jit` and `jax.vmap`. Up to three dimensions it
    comes from a grid, and above from 8,192 paths. Its `error` compares it with a finer method.
    The grid is refined at each call. Under `jax.jit` and `jax.vmap` it is that of the last call
    outside them, and gives NaN where it is far too coarse.

    Args:
        model: as for `fit`.
        f: a function of one point, which may have kinks and steps. It may also take parameters
            by name. Derivatives miss a step that such a parameter moves, and second ones a kink.
        t: the time.
    """
    if not (callable(model) and callable(f)):
        raise ValueError(f"model and f must be functions, found {model!r:.40} and {f!r:.40}")
    return Expectation(model, f, checks.positive("t", t), seed)
