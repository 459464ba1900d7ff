"""Initial laws that have no smooth density."""

from typing import Any

import numpy as np
from scipy import special

from driftwell.core import checks
from driftwell.core.arrays import Floats, Rng
from driftwell.core.quadrature import uniform_points
from driftwell.distributions.base import Distribution
from driftwell.distributions.domains import Domain

MOST_SAMPLES = 20_000


class Empirical(Distribution):
    """The law with an equal mass on each row of `samples`, which has shape (n, d)."""

    has_density = False

    def __init__(self, samples: Any) -> None:
        self.samples = checks.rows("samples", samples)
        checks.count("the number of samples", len(self.samples), most=MOST_SAMPLES)
        self.dim = checks.count(
            "the samples' dimension", self.samples.shape[1], most=checks.MAX_DIMENSION
        )

    def draw(self, rng: Rng, n: int) -> Floats:
        return self.samples[rng.integers(len(self.samples), size=n)]

    def log_density_and_score(self, x: Floats) -> tuple[Floats, Floats]:
        raise ValueError(f"{type(self).__name__} has no density")

    def __repr__(self) -> str:
        return f"Empirical({len(self.samples)} samples, dim={self.dim})"


class PointMass(Empirical):
    """The law with all of its mass at x."""

    def __init__(self, x: Any) -> None:
        super().__init__(checks.point("x", x)[None])

    def __repr__(self) -> str:
        return f"PointMass({self.samples[0]})"


class Uniform(Distribution):
    """The uniform law on the box from `low` to `high`."""

    stored = ("low", "high")

    def __init__(self, low: Any, high: Any) -> None:
        self.low, self.high = checks.interval(low, high)
        self.dim = len(self.low)

    def draw(self, rng: Rng, n: int) -> Floats:
        return rng.uniform(self.low, self.high, (n, self.dim))

    def quadrature(self, rng: Rng, n: int) -> Floats:
        return self.low + (self.high - self.low) * uniform_points(rng, n, self.dim)

    def wide_quadrature(self, rng: Rng, n: int) -> tuple[Floats, Floats]:
        return self.quadrature(rng, n), np.ones(n)

    def log_density_and_score(self, x: Floats) -> tuple[Floats, Floats]:
        inside = ((x >= self.low) & (x <= self.high)).all(1)
        return np.where(inside, -np.log(self.high - self.low).sum(), -np.inf), np.zeros_like(x)

    def has_edge(self, domain: Domain) -> bool:
        fills_circle = np.isclose(self.high - self.low, domain.period, 1e-14, 0)
        fills_box = (np.array([self.low, self.high]) == domain.walls).all(0)
        return not np.where(domain.wraps, fills_circle, fills_box).all()


class Barenblatt(Distribution):
    """The solution of dp/dt = Laplacian(p^m) at time `age` after a unit mass at `centre`.

    p is proportional to (1 - |x - centre|^2 / radius^2)^(1 / (m - 1)).
    """

    stored = ("m", "dim", "age", "centre")

    def __init__(self, m: float, dim: int, age: float, centre: Any = 0.0) -> None:
        self.m, self.age = checks.exponent("m", m), checks.positive("age", age)
        self.dim = checks.count("dim", np.asarray(dim).item(), most=checks.MAX_DIMENSION)
        self.centre = checks.point("centre", centre)
        if len(self.centre) not in (1, self.dim):
            raise ValueError(f"centre must have dimension {dim}, found {len(self.centre)}")
        self._power, half = 1 / (self.m - 1), self.dim / 2
        # The volume under the profile on the unit ball.
        log_volume = half * np.log(np.pi) - np.log(special.poch(self._power + 1, half))
        growth = self.dim * (self.m - 1) + 2
        log_reach = np.log(2 * self.m * self._power * growth * self.age) - (self.m - 1) * log_volume
        self.radius = float(np.exp(log_reach / growth))
        self._log_peak = -log_volume - self.dim * np.log(self.radius)

    def draw(self, rng: Rng, n: int) -> Floats:
        return self._from_uniform(rng.random((n, self.dim + 1)))

    def quadrature(self, rng: Rng, n: int) -> Floats:
        return self._from_uniform(uniform_points(rng, n, self.dim + 1))

    def _from_uniform(self, u: Floats) -> Floats:
        directions = special.ndtri(u[:, 1:])
        squares = special.betaincinv(self.dim / 2, self._power + 1, u[:, :1])
        lengths = np.sqrt(squares / (directions**2).sum(1, keepdims=True))
        return self.centre + self.radius * lengths * directions

    def log_density_and_score(self, x: Floats) -> tuple[Floats, Floats]:
        u = (x - self.centre) / self.radius
        depth = 1 - (u**2).sum(1, keepdims=True)
        inside, safe = depth > 0, np.where(depth > 0, depth, 1.0)
        log_density = np.where(inside, self._log_peak + self._power * np.log(safe), -np.inf)
        return log_density[:, 0], inside * -2 * self._power * u / (self.radius * safe)

    def has_edge(self, domain: Domain) -> bool:
        return True
