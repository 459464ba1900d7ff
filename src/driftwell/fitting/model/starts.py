"""Initial laws whose numbers may depend on the parameters."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special

from driftwell.core.arrays import Array, namespace
from driftwell.core.pytrees import Compilable
from driftwell.fitting.model.backends import backend_of
from driftwell.fitting.model.small_matrices import cholesky
from driftwell.tracing.traced import Traced

# A Gaussian is summed out to this many standard deviations.
REACH = 7.0
# For each coordinate: from points, of any shape, to their shares of each node on a new last axis.
Shares = Sequence[Callable[[Array], Array]]


class Start(Compilable, ABC):
    """A law on R^dim."""

    dim: int

    @abstractmethod
    def particles(self, normals: Array) -> tuple[Array, Array]:
        """Turns standard normal points (n, dim) into points of the law, with relative weights."""

    @abstractmethod
    def on_grid(self, shares: Shares, points: int) -> Array:
        """Returns the mass at each node, by a rule with so many points along each coordinate."""

    def log_density(self, x: Array) -> Array:
        raise NotImplementedError

    @property
    def has_density(self) -> bool:
        """Whether `log_density` is that of the law. Only known numbers can tell."""
        return False

    def as_gaussian(self) -> tuple[Array, Array] | None:
        """Returns the mean and a factor of the covariance, if the law is normal or one point."""
        return None


class Points(Start):
    """Equal masses on the rows of `samples`."""

    numbers, structure = ("samples",), ("dim",)

    def __init__(self, samples: Array) -> None:
        self.samples, self.dim = samples, samples.shape[1]

    def particles(self, normals: Array) -> tuple[Array, Array]:
        return _some_rows(self.samples, len(normals))

    def on_grid(self, shares: Shares, points: int) -> Array:
        shape = (-1,) + (1,) * (self.dim - 1)
        weights = np.full(len(self.samples), 1 / len(self.samples)).reshape(shape)
        return _spread(shares, [x.reshape(shape) for x in self.samples.T], weights)

    def as_gaussian(self) -> tuple[Array, Array] | None:
        is_one = len(self.samples) == 1
        return (self.samples[0], np.zeros((self.dim, self.dim))) if is_one else None


class Gaussians(Start):
    """A mixture with weights (k,), means (k, d) and semi-definite covariances (k, d, d)."""

    numbers, structure = ("weights", "means", "covs", "_factors"), ("dim",)

    def __init__(self, weights: Array, means: Array, covs: Array) -> None:
        self.weights, self.means, self.covs, self.dim = weights, means, covs, means.shape[1]
        self._factors = cholesky(covs).factor

    @property
    def has_density(self) -> bool:
        return bool(np.diagonal(self.covs, axis1=1, axis2=2).all())

    def particles(self, normals: Array) -> tuple[Array, Array]:
        part = np.arange(len(normals)) % len(self.weights)
        x = self.means[part] + (self._factors[part] @ normals[:, :, None])[:, :, 0]
        return x, self.weights[part] * len(self.weights)

    def on_grid(self, shares: Shares, points: int) -> Array:
        z = np.linspace(-REACH, REACH, points)
        sizes = np.exp(-(z**2) / 2) / np.exp(-(z**2) / 2).sum()
        along, weights = np.ix_(*[z] * self.dim), reduce(np.multiply.outer, [sizes] * self.dim)

        def masses(part: tuple[Array, Array]) -> Array:
            mean, factor = part
            rows = range(self.dim)
            x = [mean[i] + sum(factor[i, j] * along[j] for j in range(i + 1)) for i in rows]
            return _spread(shares, x, weights)

        backend = backend_of(self.means)
        return backend.xp.tensordot(
            self.weights, backend.map(masses, (self.means, self._factors)), 1
        )

    def log_density(self, x: Array) -> Array:
        return special.logsumexp(cholesky(self.covs).log_normal(x - self.means), b=self.weights)

    def as_gaussian(self) -> tuple[Array, Array] | None:
        return (self.means[0], self._factors[0]) if len(self.weights) == 1 else None


class Formula(Start):
    """A log density, with `draws` that show where it lies, and `ends` (2, d) that hold its mass."""

    numbers, structure = ("formula", "draws", "ends"), ("dim", "_is_normalised")

    def __init__(self, formula: Traced, draws: Array, ends: Array, is_normalised: bool) -> None:
        self.formula, self.draws, self.ends = formula, draws, ends
        self.dim, self._is_normalised = draws.shape[1], is_normalised

    @property
    def has_density(self) -> bool:
        return self._is_normalised

    def particles(self, normals: Array) -> tuple[Array, Array]:
        return _some_rows(self.draws, len(normals))

    def on_grid(self, shares: Shares, points: int) -> Array:
        s, sizes = _gauss_legendre(2 * points if self.dim == 1 else points)
        # This substitution tames a power of the distance to either end.
        s, sizes = (1 + np.sin(np.pi * s / 2)) / 2, sizes * np.cos(np.pi * s / 2)
        spots = zip(*self.ends, np.ix_(*[s] * self.dim), strict=True)
        x = [low + (high - low) * spot for low, high, spot in spots]
        backend = backend_of(self.ends)
        rows = backend.xp.stack(backend.xp.broadcast_arrays(*x), -1).reshape(-1, self.dim)
        logs = backend.received(_log_densities(self, rows)).reshape((len(s),) * self.dim)
        weights = backend.xp.exp(logs - logs.max()) * reduce(np.multiply.outer, [sizes] * self.dim)
        return _spread(shares, x, weights / weights.sum())

    def log_density(self, x: Array) -> Array:
        value = self.formula(x)
        return jnp.where(jnp.isnan(value), -np.inf, value)


class Independent(Start):
    """Independent laws, whose coordinates follow one another."""

    numbers, structure = ("parts",), ("dim",)

    def __init__(self, parts: list[Start]) -> None:
        self.parts, self.dim = parts, sum(part.dim for part in parts)

    @property
    def has_density(self) -> bool:
        return all(part.has_density for part in self.parts)

    def _with_columns(self) -> list[tuple[Start, slice]]:
        ends = np.cumsum([part.dim for part in self.parts])
        return [(p, slice(end - p.dim, end)) for p, end in zip(self.parts, ends, strict=True)]

    def particles(self, normals: Array) -> tuple[Array, Array]:
        rng, points, weights = np.random.default_rng(0), [], np.ones(len(normals))
        for part, own in self._with_columns():
            # Parts take their rows in turn, which would tie them to each other.
            order = rng.permutation(len(normals))
            x, sizes = part.particles(normals[:, own])
            points.append(x[order])
            weights = weights * sizes[order]
        return namespace(x).hstack(points), weights

    def on_grid(self, shares: Shares, points: int) -> Array:
        masses = (part.on_grid(shares[own], points) for part, own in self._with_columns())
        return reduce(lambda a, b: namespace(a).tensordot(a, b, 0), masses)

    def log_density(self, x: Array) -> Array:
        return jnp.stack([part.log_density(x[own]) for part, own in self._with_columns()]).sum()

    def as_gaussian(self) -> tuple[Array, Array] | None:
        found = [pair for part in self.parts if (pair := part.as_gaussian())]
        if len(found) < len(self.parts):
            return None
        means, factors = zip(*found, strict=True)
        xp, columns = namespace(means[0]), (own for _, own in self._with_columns())
        padded = (
            xp.pad(factor, ((0, 0), (own.start, self.dim - own.stop)))
            for factor, own in zip(factors, columns, strict=True)
        )
        return xp.concatenate(means), xp.concatenate(list(padded))


_gauss_legendre = cache(np.polynomial.legendre.leggauss)
_log_densities = jax.jit(lambda start, x: jax.vmap(start.log_density)(x))


def _some_rows(samples: Array, count: int) -> tuple[Array, Array]:
    order = np.random.default_rng(0).permutation(len(samples))
    return samples[np.resize(order, count)], np.ones(count)


def _spread(shares: Shares, coordinates: list[Array], weights: Array) -> Array:
    """Sums a nested rule, in which coordinate i varies along the first i + 1 axes alone."""
    masses, dim = weights, len(coordinates)
    for i in reversed(range(dim)):
        at_nodes = shares[i](coordinates[i].reshape(coordinates[i].shape[: i + 1]))
        flat = masses.reshape(*masses.shape[: i + 1], -1)
        shape = (*masses.shape[:i], at_nodes.shape[-1], *masses.shape[i + 1 :])
        masses = (at_nodes.mT @ flat).reshape(shape)
    return masses
