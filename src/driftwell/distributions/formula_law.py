"""A start that is given by a formula for its log density."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from driftwell.core import checks
from driftwell.core.arrays import Array, Floats, Rng, precise
from driftwell.core.devices import in_blocks
from driftwell.distributions.base import Gaussian
from driftwell.distributions.conversion import as_distribution
from driftwell.distributions.domains import whole_space
from driftwell.distributions.foreign_law import ForeignLaw
from driftwell.distributions.tempering import Proposal, tempered_draws
from driftwell.tracing.traced import Traced

BLOCK = 4_096
# The mixture that leads to the law is fitted again to draws so many times.
REFITS = 2
# The mass is measured on so many points, which must be worth so many independent ones.
MASS_POINTS, LEAST_EFFECTIVE_SIZE = 2**17, 200
# About a point, the first guess reaches to where the log density has fallen by this.
FALL = 8.0


class Density(ForeignLaw):
    """The law with this log density, which need not be normalised.

    Args:
        log_density: a function of one point, written in `jax.numpy`. It may give -inf.
        around: a point in the law's bulk, or a law that covers all of its modes.
    """

    def __init__(self, log_density: Callable[..., Any], around: Any) -> None:
        is_point = isinstance(
            around, list | tuple | float | int | np.ndarray | np.number | jax.Array
        )
        guess = (
            Gaussian(checks.point("around", around), 1.0) if is_point else as_distribution(around)
        )
        self.dim, rng = guess.dim, np.random.default_rng(0)
        self.low, self.high = np.full((2, self.dim), [[-np.inf], [np.inf]])
        self._formula = Traced("log_density", log_density, x=(self.dim,)).expect(())
        self._log_mass = 0.0
        x = (self._guess_at(checks.point("around", around)) if is_point else guess).draw(rng, BLOCK)
        if not np.isfinite(self.log_density_and_score(x)[0]).any():
            raise ValueError("log_density must be finite somewhere in around, and is not")
        for _ in range(REFITS):
            self._proposal = Proposal(whole_space(self.dim), x)
            x = self.draw(rng, BLOCK)
        self._proposal = Proposal(whole_space(self.dim), x)
        self._log_mass, noise = self._proposal.log_mass(
            lambda y: self.log_density_and_score(y)[0], MASS_POINTS, rng
        )
        if not noise < 1 / LEAST_EFFECTIVE_SIZE:
            raise ValueError(
                "log_density must have a finite mass that can be measured: check that it falls "
                "off in every direction, and pass a law that covers it as around"
            )
        self.error = noise / 2

    def draw(self, rng: Rng, n: int) -> Floats:
        return tempered_draws(self.log_density_and_score, self._proposal, max(n, BLOCK), rng)[:n]

    @precise()
    def log_density_and_score(self, x: Floats) -> tuple[Floats, Floats]:
        logs, score = in_blocks(partial(_with_score, self._formula), x, BLOCK)
        is_inside = np.isfinite(logs)
        score = np.where(is_inside[:, None], np.nan_to_num(score), 0)
        return np.where(is_inside, logs - self._log_mass, -np.inf), score

    def _guess_at(self, point: Floats) -> Gaussian:
        """Looks along each axis at distances of every size, so that no units matter."""
        distances = 2.0 ** np.arange(-200, 200, 0.5)
        steps = np.array([-1, 1])[:, None, None, None] * distances[:, None, None] * np.eye(self.dim)
        top = self.log_density_and_score(point[None])[0][0]
        if not np.isfinite(top):
            raise ValueError(f"log_density must be finite at around, found none at {point}")
        logs = self.log_density_and_score((point + steps).reshape(-1, self.dim))[0]
        is_near = logs.reshape(steps.shape[:3]) > top - FALL
        if is_near[:, -1].any():
            raise ValueError("log_density must fall off in every direction, and does not")
        reaches = (is_near * distances[:, None]).max(1)
        return Gaussian(point + np.diff(reaches, axis=0)[0] / 2, (reaches.sum(0) / 4) ** 2)

    def __repr__(self) -> str:
        return f"Density(dim={self.dim})"


@jax.jit
def _with_score(formula: Traced, x: Array) -> tuple[Array, Array]:
    return jax.vmap(jax.value_and_grad(formula))(x)
