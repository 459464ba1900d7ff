"""One axis of a spectral grid: its nodes, its derivative, and the way back to a density."""

from abc import ABC, abstractmethod
from functools import cache

import numpy as np

from driftwell.core.arrays import Array, Floats, namespace
from driftwell.fitting.model.backends import backend_of
from driftwell.grid.meshes.rules import lobatto, polynomials

# A power at a wall is aliased into the highest moments, so only this share of them is read.
CLEAN_SHARE = 0.75


class Axis(ABC):
    """Nodes with quadrature `weights`. Masses at the nodes stand for a law."""

    nodes: Array
    weights: Array
    derivative: Array

    @abstractmethod
    def shares(self, x: Array) -> Array:
        """Returns each node's share of a unit mass at x, along a new last axis."""

    @abstractmethod
    def modes(self, x: Array, powers: Array | None, is_zero: Array) -> tuple[Array, Array]:
        """Returns the matrix from masses to a series, and that series' densities at points x.

        The modes come in order of rising frequency. Near each end, the density goes as the
        distance to it, raised to that end's entry of `powers`. None stands for zeros. Where
        `is_zero` holds, a wall absorbs, which adds one to that power.
        """

    @abstractmethod
    def projection(self, x: Array) -> Array:
        """Returns the matrix from masses to the density at points x that has their moments."""

    @abstractmethod
    def last_modes(self, count: int) -> Array:
        """Returns for each of the last modes the matrix that keeps its part of the masses."""

    @abstractmethod
    def midpoint_rule(self, count: int) -> tuple[Array, Array]:
        """Returns points along the axis, and their weights."""


class Line(Axis):
    """Gauss-Lobatto nodes in s on [-1, 1], with x = centre + scale sinh(y(s)) between `ends`.

    y is linear in s if `evenness` is zero. Nearer to one, Kosloff and Tal-Ezer's map spreads the
    nodes more evenly, which allows longer explicit steps.
    """

    def __init__(
        self, size: int, centre: Array, scale: Array, ends: Array, evenness: float
    ) -> None:
        self._rule, self._centre, self._scale = lobatto(size - 1), centre, scale
        self._xp, self._evenness = namespace(ends), evenness
        low, high = self._xp.arcsinh((ends - centre) / scale)
        self._middle, self._half = (low + high) / 2, (high - low) / 2
        self._s = 2 * self._rule.nodes - 1
        nodes, slope = self._placed(self._s)
        self.nodes = self._xp.concatenate([ends[:1], nodes[1:-1], ends[1:]])
        self.weights = 2 * self._rule.weights * slope
        self.derivative = self._rule.derivative / 2 / slope[:, None]

    def _placed(self, s: Array) -> tuple[Array, Array]:
        """Returns x and dx/ds."""
        xp, slope = self._xp, self._scale * self._half
        if even := self._evenness:
            slope = slope * even / np.arcsin(even) / xp.sqrt(1 - (even * s) ** 2)
            s = xp.arcsin(even * s) / np.arcsin(even)
        y = self._middle + self._half * s
        return self._centre + self._scale * xp.sinh(y), slope * xp.cosh(y)

    def _reference(self, x: Array) -> Array:
        xp = self._xp
        s = (xp.arcsinh((x - self._centre) / self._scale) - self._middle) / self._half
        # This keeps the whole derivative of a point on an end, where `clip` would halve it.
        s = xp.where(xp.abs(s) > 1 + 1e-12, xp.sign(s), s)
        return xp.sin(s * np.arcsin(self._evenness)) / self._evenness if self._evenness else s

    def shares(self, x: Array) -> Array:
        size = len(self._s)
        return _jacobi(self._reference(x), 0.0, 0.0, size) @ _lagrange_in_legendre(size)

    def modes(self, x: Array, powers: Array | None, is_zero: Array) -> tuple[Array, Array]:
        # The series is of the density times the distance to each end at which that is not zero
        # already, which leaves out any atom on a wall.
        xp, s, size = self._xp, self._reference(x), len(self._s)
        low, high = (0.0, 0.0) if powers is None else powers
        count = size - 2 if powers is None else round(CLEAN_SHARE * size)
        values = _jacobi(xp.concatenate([self._s, s]), low + 1, high + 1, count)
        below, above = (xp.maximum(gap, np.finfo(float).eps) for gap in (1 + s, 1 - s))
        envelope = below ** (low + is_zero[0]) * above ** (high + is_zero[1]) / self._placed(s)[1]
        distances = xp.where(is_zero[:, None], 1, np.stack([1 + self._s, 1 - self._s])).prod(0)
        return values[:size].T * distances, values[size:] * envelope[:, None]

    def projection(self, x: Array) -> Array:
        s, size = self._reference(x), len(self._s)
        modes = _jacobi(s, 0.0, 0.0, size) / self._placed(s)[1][:, None]
        return modes @ _jacobi(self._s, 0.0, 0.0, size).T

    def last_modes(self, count: int) -> Array:
        return _last_legendre_modes(len(self._s), count)

    def midpoint_rule(self, count: int) -> tuple[Array, Array]:
        # This substitution tames a power of the distance to either end.
        angles = np.pi * (np.arange(count) + 0.5) / count
        x, slope = self._placed(-np.cos(angles))
        return x, slope * np.sin(angles) * np.pi / count


class Circle(Axis):
    """An odd number of even nodes around a circle, with Fourier's series."""

    def __init__(self, size: int, ends: Array) -> None:
        self._size, self._origin, self._period = size | 1, ends[0], ends[1] - ends[0]
        self.nodes, self.weights = self.midpoint_rule(self._size)
        turns = (np.arange(self._size) + 0.5) / self._size
        self._to_series = self._waves(turns).T
        slopes = self._waves(turns, np.pi / 2) * 2 * np.pi * ((np.arange(self._size) + 1) // 2)
        self.derivative = slopes @ self._to_series / self._size / self._period

    def _waves(self, turns: Array, phase: float = 0.0) -> Array:
        k = np.arange(self._size)
        angles = 2 * np.pi * turns[..., None] * ((k + 1) // 2) + k % 2 * np.pi / 2 + phase
        return np.where(k, np.sqrt(2), 1) * namespace(turns).cos(angles)

    def shares(self, x: Array) -> Array:
        return self._waves((x - self._origin) / self._period) @ self._to_series / self._size

    def modes(self, x: Array, powers: Array | None, is_zero: Array) -> tuple[Array, Array]:
        return self._to_series, self._waves((x - self._origin) / self._period) / self._period

    def projection(self, x: Array) -> Array:
        return self.shares(x) * self._size / self._period

    def last_modes(self, count: int) -> Array:
        waves = self._to_series[-count:]
        return waves[:, :, None] * waves[:, None] / self._size

    def midpoint_rule(self, count: int) -> tuple[Array, Array]:
        step = self._period / count
        return self._origin + step * (np.arange(count) + 0.5), step * np.ones(count)


def _jacobi(s: Array, low: Array | float, high: Array | float, count: int) -> Array:
    """Evaluates the orthonormal polynomials for the weight (1 + s)^low (1 - s)^high."""
    backend, xp = backend_of(s), namespace(s)
    k, total, log_gamma = np.arange(1, count + 1), low + high, backend.special.gammaln
    middle = 2 * k + total
    shifts = xp.append((low - high) / (total + 2), (low**2 - high**2) / (middle * (middle + 2)))
    products = k * (k + low) * (k + high) * (k + total) / (middle**2 - 1)
    links = xp.append(0.0, 2 * xp.sqrt(products) / middle)
    log_mass = (total + 1) * np.log(2) + log_gamma(low + 1.0) + log_gamma(high + 1.0)
    first = xp.exp((log_gamma(total + 2.0) - log_mass) / 2)

    def following(pair: tuple[Array, Array], terms: tuple[Array, ...]) -> tuple[tuple, Array]:
        (before, now), (shift, back, ahead) = pair, terms
        return (now, ((s - shift) * now - back * before) / ahead), now

    start, terms = (0 * s, first + 0 * s), (shifts[:-1], links[:-1], links[1:])
    return xp.moveaxis(backend.scan(following, start, terms)[1], 0, -1)


@cache
def _lagrange_in_legendre(size: int) -> Floats:
    return lobatto(size - 1).to_series / np.sqrt(np.arange(size) + 0.5)[:, None]


@cache
def _last_legendre_modes(size: int, count: int) -> Floats:
    rule = lobatto(size - 1)
    shapes = polynomials(rule.nodes, size - 1).T[-count:] * rule.weights
    return shapes[:, :, None] * (rule.to_series[-count:] / rule.weights)[:, None]
