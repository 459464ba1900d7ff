"""A few values of an equation, by which a stored solution knows it again on any machine."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core.arrays import Array, Floats, precise
from driftwell.distributions.base import Distribution
from driftwell.distributions.rough_laws import Empirical
from driftwell.equations.base import Equation, LawOnPoints
from driftwell.equations.diffusion import diagonals
from driftwell.equations.moving_walls import MovingWalls
from driftwell.solution.path import ProbabilityPath

TIMES, POINTS = 16, 4
# Loose enough for a term that is computed in float32.
TOLERANCE = 1e-4


class EquationSignature(NamedTuple):
    """An equation's horizon, and its terms and initial law at a few points."""

    t1: Floats
    times: Floats  # (k,)
    points: Floats  # (k, n, d)
    terms: (
        Floats  # (k, n, rows, d): the velocity without and with a score, the diffusivity, and so on
    )
    start: Floats

    def fits_start(self, initial: Distribution) -> bool:
        found = _start_values(initial, self.points[0])
        return found.shape == self.start.shape and np.allclose(found, self.start, TOLERANCE, 0)

    def fits_terms(self, equation: Equation) -> bool:
        found = _terms(equation, self.times, self.points)
        sizes = np.abs(np.nan_to_num(self.terms, posinf=0, neginf=0)).max((0, 1))
        return found.shape == self.terms.shape and np.allclose(
            found, self.terms, TOLERANCE, TOLERANCE * sizes, equal_nan=True
        )


def signature_of(equation: Equation, path: ProbabilityPath) -> EquationSignature:
    """Evaluates the equation where the path has its mass."""
    known, rng = path.error.times, np.random.default_rng(0)
    places = np.linspace(0, len(known) - 1, TIMES, endpoint=False)
    times = np.interp(places, np.arange(len(known)), known)
    with precise():
        points = np.array([path.typical_points(t, POINTS, rng) for t in times])
    terms, start = _terms(equation, times, points), _start_values(equation.initial, points[0])
    return EquationSignature(np.array(equation.t1), times, points, terms, start)


def _start_values(initial: Distribution, x: Floats) -> Floats:
    if isinstance(initial, Empirical):
        return np.r_[initial.samples.mean(0), np.ptp(initial.samples, axis=0)]
    if not initial.has_density:
        return initial.draw(np.random.default_rng(0), 4).ravel()
    # Its root stays within the range of a float in any dimension.
    return np.exp(initial.log_density_and_score(x)[0] / initial.dim)


@precise()
def _terms(equation: Equation, times: Floats, points: Floats) -> Floats:
    return np.asarray(_compiled_terms(equation, equation.moving_walls, times, points))


@jax.jit
def _compiled_terms(
    equation: Equation, walls: MovingWalls | None, times: Array, points: Array
) -> Array:
    def at(t: Array, x: Array) -> Array:
        law = LawOnPoints(
            -jnp.log(x.std(0)).sum().repeat(len(x)), 0 * x, x, np.full(len(x), 1 / len(x))
        )
        steep = law._replace(score=(x.mean(0) - x) / x.var(0))
        spread = jnp.broadcast_to(diagonals(equation.diffusivity(t, x, law)), x.shape)
        rows = [equation.velocity(t, x, law), equation.velocity(t, x, steep), spread]
        rows += [equation.killing.on_rows(t, x)[:, None] + 0 * x] if equation.killing else []
        rows += [part + 0 * x for part in walls.shift_and_scale(t)] if walls else []
        return jnp.stack(rows, 1)

    return jax.vmap(at)(times, points)
