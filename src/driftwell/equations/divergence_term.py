"""The local-linear field as a term of an equation: it needs only samples of the law."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from driftwell.core import checks
from driftwell.core.arrays import Array, Scalar
from driftwell.core.pytrees import Compilable
from driftwell.core.quadrature import evenly_chosen
from driftwell.equations.base import LawOnPoints
from driftwell.particles.divergences import FDivergence, as_divergence
from driftwell.particles.kernels import spreads
from driftwell.particles.local_linear import FitSettings as Solver, fit_at
from driftwell.tracing.traced import Traced

# The law stands as 512 points, so more of the target would add cost and little accuracy.
MOST_SAMPLES = 512
# Of the usual rate in n. A narrower kernel gives a field too noisy for the network to follow.
NARROWING = 0.8
# A local problem costs the square of the dimension, and its neighbourhood empties.
MOST_DIMENSIONS = 10
# Keeps the field smooth where the law has few points, at a bias of about this share.
DAMPING = 0.02


class DivergenceTerm(Compilable):
    """The velocity along which the law's f-divergence from `target` falls, times weight(t)."""

    numbers, structure = ("_target", "_widths", "_weight"), ("_solver",)

    def __init__(
        self,
        target: Any,
        kind: str | FDivergence,
        bandwidth: float | None,
        weight: Callable[..., Any] | None,
    ) -> None:
        rng, divergence = np.random.default_rng(0), as_divergence(kind, "kind")
        target = checks.rows("target_samples", target)
        checks.count("the number of target_samples", len(target), least=8)
        self.dim = checks.count("the dimension", target.shape[1], most=MOST_DIMENSIONS)
        self._target = evenly_chosen(target, MOST_SAMPLES, rng)
        self._solver = Solver(divergence, 1.0, DAMPING, steps=2, reach=3.0)
        self._weight = Traced("weight", weight or (lambda t: 1.0), t=()).expect(())
        self.depends_on_time = self._weight.reads("t")
        self._widths = (
            NARROWING * spreads(target) * len(self._target) ** (-1 / (self.dim + 6))
            if bandwidth is None
            else np.full(self.dim, checks.positive("bandwidth", bandwidth))
        )

    def __call__(self, t: Scalar, x: Array, law: LawOnPoints) -> Array:
        centre = self._target.mean(0)
        sets = ((points - centre) / self._widths for points in (x, law.samples, self._target))
        x, q, p, shares = (jnp.asarray(values, jnp.float32) for values in (*sets, law.weights))
        return self._weight(t) * fit_at(x, q, p, 1.0, self._solver, shares).slope / self._widths

    def diffusivity(self, t: Scalar) -> Array:
        """Near the target the field is this times the difference of the two scores."""
        return self._weight(t) / self._solver.divergence.slopes(np.zeros(()))[1]
