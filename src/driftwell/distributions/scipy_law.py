"""A frozen continuous law of `scipy.stats` as a start."""

from typing import Any

import numpy as np

from driftwell.core import checks
from driftwell.core.arrays import Floats, Rng
from driftwell.core.quadrature import uniform_points
from driftwell.distributions.base import Distribution, Gaussian
from driftwell.distributions.foreign_law import ForeignLaw
from driftwell.distributions.rough_laws import Uniform

# The score is a difference over this share of the law's width, or of the distance to its end.
STEP = 1e-5


def from_scipy(law: Any) -> Distribution:
    if "frozen" not in type(law).__name__ or not hasattr(law, "logpdf"):
        raise ValueError(
            "initial must be a continuous law with its parameters given, such as "
            f"scipy.stats.gamma(2), found {type(law).__name__}"
        )
    name = law.dist.name if hasattr(law, "dist") else type(law).__name__
    if name == "multivariate_normal_frozen":
        return Gaussian(law.mean, law.cov)
    if name == "norm":
        return Gaussian(law.mean(), law.var())
    return Uniform(*law.support()) if name == "uniform" else SciPyLaw(law, name)


class SciPyLaw(ForeignLaw):
    """A univariate law with arrays as its parameters counts as one over independent coordinates."""

    def __init__(self, law: Any, name: str) -> None:
        self._law, self._name, self._is_joint = law, name, not hasattr(law, "ppf")
        if self._is_joint and not isinstance(getattr(law, "dim", None), int):
            raise ValueError(f"initial must have a density in all its coordinates, found {name}")
        ends = np.full((2, law.dim), [[-np.inf], [np.inf]]) if self._is_joint else law.support()
        if name == "vonmises":
            # Its density repeats along the whole line, and its draws are wrapped to one turn.
            ends = -np.pi * np.ones_like(ends[0]), np.pi
        self.low, self.high = checks.interval(*ends, infinite=True)
        self.dim = len(self.low)
        x = self.draw(np.random.default_rng(0), 256)
        self._width = np.ptp(np.quantile(x, [0.25, 0.75], axis=0), axis=0)

    def draw(self, rng: Rng, n: int) -> Floats:
        size = n if self._is_joint else (n, self.dim)
        return np.reshape(self._law.rvs(size=size, random_state=rng), (n, self.dim))

    def quadrature(self, rng: Rng, n: int) -> Floats:
        if self._is_joint or self._name == "vonmises":
            return super().quadrature(rng, n)
        return self._law.ppf(uniform_points(rng, n, self.dim))

    def log_density_and_score(self, x: Floats) -> tuple[Floats, Floats]:
        steps = STEP * np.minimum(self._width, np.minimum(x - self.low, self.high - x))
        with np.errstate(all="ignore"):
            shifts = (steps * unit for unit in np.eye(self.dim))
            changes = [
                self._log_density(x + shift) - self._log_density(x - shift) for shift in shifts
            ]
            score = np.transpose(changes) / (2 * steps)
            return self._log_density(x), np.nan_to_num(score, posinf=0, neginf=0)

    def _log_density(self, x: Floats) -> Floats:
        logs = np.reshape(self._law.logpdf(x), (len(x), -1)).sum(1)
        return np.where(((self.low <= x) & (x <= self.high)).all(1), logs, -np.inf)

    def __repr__(self) -> str:
        return f"scipy.stats.{self._name}"
