"""An SDE in which every number may be traced: its coefficients, its start and its walls."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core.arrays import Array, Floats, Scalar
from driftwell.core.devices import in_blocks
from driftwell.core.pytrees import Compilable
from driftwell.equations.base import Equation
from driftwell.equations.diffusion import diagonals
from driftwell.equations.drift_diffusion import require_sde
from driftwell.equations.fokker_planck import in_frame_of
from driftwell.equations.moving_walls import WallMotion
from driftwell.fitting.model.backends import Backend, backend_of
from driftwell.fitting.model.starts import Start
from driftwell.fitting.model.walls import read_walls

# On the host, compiled code sees blocks of one of these sizes.
BLOCKS = 128, 1_024, 4_096, 16_384


class Coefficients(NamedTuple):
    """The drift, D and the killing rate at some points. Their own axes come last."""

    drift: Array
    diffusion: Array
    killing: Array

    @property
    def diagonal(self) -> Array:
        """The diagonal of D."""
        return diagonals(self.diffusion, self.drift.ndim - 1)


class ParametricSDE(Compilable):
    """What a likelihood needs of an equation that was built inside `parametric`.

    Walls that move are held at rest by the change of variable in `motion`, and all else is then
    stated in the new variable. A method takes one point, of shape (d,), unless it says otherwise.
    """

    numbers = ("_equation", "start", "walls", "motion", "breakpoints")
    structure = (
        "dim",
        "depends_on_time",
        "drift_depends_on_state",
        "is_linear",
        "states_breakpoints",
    )

    def __init__(self, built: Any) -> None:
        if not isinstance(built, Equation):
            raise ValueError(f"it must return an equation, found {built!r:.80}")
        equation = require_sde(built, "a likelihood")
        self.dim = equation.dim
        self.walls, self.motion = read_walls(equation.given_domain, self.dim)
        self.states_breakpoints = equation.states_breakpoints
        given = equation.breakpoints if self.states_breakpoints else []
        self.breakpoints = jnp.atleast_1d(jnp.asarray(given, float))
        if self.motion:
            equation = in_frame_of(self.motion, equation, None)
        assert isinstance(equation.initial, Start)
        self._equation, self.start = equation.restated(t1=0.0), equation.initial
        self.depends_on_time, self.is_linear = equation.depends_on_time, equation.is_affine
        self.drift_depends_on_state = equation.drift_depends_on_state

    def with_open_sides(self, example_bounds: Floats) -> Self:
        other = copy.copy(self)
        other.walls = self.walls.opened_where_infinite(example_bounds)
        return other

    @property
    def backend(self) -> Backend:
        return backend_of(self.walls.bounds)

    @property
    def interacts(self) -> bool:
        return self._equation.interacts

    @property
    def has_killing(self) -> bool:
        return self._equation.killing is not None

    @property
    def loses_mass(self) -> bool:
        return self.has_killing or bool(self.walls.absorbs.any())

    @property
    def has_additive_noise(self) -> bool:
        return not self._equation.diffusion.depends_on_state

    def drift(self, t: Scalar, x: Array) -> Array:
        return self._equation.drift(t, self.walls.wrap(x)[None])[0]

    def diffusion(self, t: Scalar, x: Array) -> Array:
        """Returns D as its diagonal, or as a matrix if that is how it was given."""
        return self._equation.diffusion.inside(t, self.walls.wrap(x))

    def killing(self, t: Scalar, x: Array) -> Array:
        rate = self._equation.killing
        return rate(t, self.walls.wrap(x)) if rate else jnp.zeros(())

    def coefficients(self, t: Scalar, x: Array) -> Coefficients:
        """Takes points (..., d), and times that broadcast with all but their last axis."""
        return Coefficients(*self._at_points(_coefficients, t, x))

    def drift_among(self, t: Scalar, x: Array, partners: Array) -> Array:
        """Returns the drift of paths (n, d), with the mean force from some `partners`."""
        x = self.walls.reflect(x)
        own = self.coefficients(t, x).drift
        if not self.interacts:
            return own
        return own + self.pair_forces(t, x, self.walls.reflect(partners)).mean(2).T

    def diffusion_of(self, t: Scalar, x: Array) -> Array:
        """Returns D for paths (n, d), in one row if it is the same for all."""
        return self.coefficients(t, x[:1] if self.has_additive_noise else x).diffusion

    def linearised(self, t: Scalar, x: Array) -> list[Array]:
        """Returns the drift, D and the drift's Jacobian, for what `coefficients` takes."""
        return self._at_points(_linearised, t, x)

    def _at_points(self, compiled: Callable[..., list[Array]], t: Scalar, x: Array) -> list[Array]:
        xp, shape = self.backend.xp, np.broadcast_shapes(np.shape(t), x.shape[:-1])
        times, points = xp.broadcast_to(t, shape), xp.broadcast_to(x, (*shape, self.dim))
        rows = xp.column_stack([times.ravel(), points.reshape(-1, self.dim)])
        if xp is jnp:
            found = compiled(self, rows)
        else:
            size = next((size for size in BLOCKS if size >= len(rows)), BLOCKS[-1])
            found = in_blocks(partial(compiled, self), rows, size)
        return [values.reshape(*shape, *values.shape[1:]) for values in found]

    def pair_forces(self, t: Scalar, x: Array, partners: Array) -> Array:
        """Returns the force on each x (n, d) from each partner (m, d), with shape (d, n, m)."""
        return self.backend.received(_pair_forces(self, t, x, partners))

    def terms(self, t: Scalar, x: Array) -> list[Array]:
        return self._equation.terms_inside(t, x, x)

    def at_rest(self, t: Array, x: Array) -> tuple[Array, Array]:
        """Returns points (n, d) in the variable in which the walls rest, and the log stretches."""
        if not self.motion:
            return x, 0 * t
        shift, scale = self.backend.received(_shifts_and_scales(self.motion, t))
        return (x - shift[:, None]) / scale[:, None], self.backend.xp.log(scale)


@jax.jit
def _coefficients(sde: ParametricSDE, rows: Array) -> list[Array]:
    functions = sde.drift, sde.diffusion, sde.killing
    return [jax.vmap(function)(rows[:, 0], rows[:, 1:]) for function in functions]


@jax.jit
def _linearised(sde: ParametricSDE, rows: Array) -> list[Array]:
    functions = sde.drift, sde.diffusion, jax.jacfwd(sde.drift, 1)
    return [jax.vmap(function)(rows[:, 0], rows[:, 1:]) for function in functions]


@jax.jit
def _pair_forces(sde: ParametricSDE, t: Scalar, x: Array, partners: Array) -> Array:
    on_one = jax.vmap(sde._equation.pair_force, (None, None, 0), 1)
    return jax.vmap(on_one, (None, 0, None), 1)(t, sde.walls.wrap(x), sde.walls.wrap(partners))


_shifts_and_scales = jax.jit(jax.vmap(WallMotion.shift_and_scale, (None, 0)))
