"""One coordinate's spectral elements.

A density is a continuous polynomial in each element, times a known weight. The weight is a power of
the distance to a wall where the noise dies out, and it steps where D or a potential does.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from driftwell.core.arrays import Array, Floats
from driftwell.grid.meshes import rules

# Coefficients are read this share inside an element, on their own side of any jump or wall.
INSET, INSET_AT_POLE = 1e-13, 1e-10


@dataclass(frozen=True, eq=False)
class Axis:
    """Elements between `edges`. Arrays of shape (elements, degree + 1) hold each one's own nodes.

    Attributes:
        wraps: whether the last edge is joined to the first.
        powers: shape (2,), the weight's exponents at the two ends. Each acts in one element.
        levels: the weight's constant factor in each element.
    """

    edges: Floats
    degree: int
    wraps: bool
    powers: Floats
    levels: Floats

    @cached_property
    def widths(self) -> Floats:
        return np.diff(self.edges)

    @property
    def size(self) -> int:
        """The number of unknowns, since neighbours share a node."""
        return len(self.widths) * self.degree + (not self.wraps)

    @cached_property
    def index(self) -> np.ndarray:
        """The unknown at each element's nodes."""
        firsts = self.degree * np.arange(len(self.widths))
        return (firsts[:, None] + np.arange(self.degree + 1)) % self.size

    @cached_property
    def rule(self) -> rules.Rule:
        """Each element's rule, along a first axis."""
        low, high = map(float, self.powers)
        inner = [rules.lobatto(self.degree)] * (len(self.widths) - 2)
        each = rules.lobatto(self.degree, low, 0.0), *inner, rules.lobatto(self.degree, 0.0, high)
        return rules.Rule(*map(np.array, zip(*each, strict=True)))

    @cached_property
    def points(self) -> Floats:
        x = self.edges[:-1, None] + self.widths[:, None] * self.rule.nodes
        shares = np.full(len(self.edges), INSET)
        shares[[0, -1]] = np.where(self.powers != 0, INSET_AT_POLE, INSET)
        rounding = 8 * np.spacing(np.abs(self.edges))
        x[:, 0] = self.edges[:-1] + shares[:-1] * self.widths + rounding[:-1]
        x[:, -1] = self.edges[1:] - shares[1:] * self.widths - rounding[1:]
        return x

    @cached_property
    def nodes(self) -> Floats:
        """The points in a row, but with those at a pole exactly on it, where a value is tiny."""
        x = self.points.ravel().copy()
        x[[0, -1]] = np.where(self.powers != 0, self.edges[[0, -1]], x[[0, -1]])
        return x

    @cached_property
    def weights(self) -> Floats:
        """The quadrature weights at the points, which include the weight function."""
        return self.rule.weights * (self.widths * self.levels)[:, None]

    @cached_property
    def masses(self) -> Floats:
        """The mass that a value of one gives each unknown."""
        return np.bincount(self.index.ravel(), self.weights.ravel())

    @cached_property
    def spreading(self) -> sparse.csr_array:
        """The matrix that takes the unknowns to the values at the points."""
        return sparse.eye_array(self.size, format="csr")[self.index.ravel()]

    @cached_property
    def gradient(self) -> sparse.csr_array:
        """The matrix that takes the unknowns to the polynomials' slopes at the points."""
        return self._by_element(self.rule.derivative / self.widths[:, None, None])

    @cached_property
    def highest_terms(self) -> sparse.csr_array:
        """The matrix that takes the unknowns to each element's last Legendre coefficient."""
        return self._by_element(self.rule.to_series[:, -1:].copy())

    def covers(self, x: Floats) -> Array:
        return (self.edges[0] <= x) & (x <= self.edges[-1])

    def locate(self, x: Floats) -> tuple[Array, Floats]:
        """Returns each point's element, and its place there from 0 to 1."""
        element = np.searchsorted(self.edges[1:-1], x, side="right")
        return element, ((x - self.edges[element]) / self.widths[element]).clip(0, 1)

    def basis(self, x: Floats, slopes: bool = False) -> tuple[Array, Floats]:
        """Returns the element of each point and its polynomials there, or their slopes."""
        element, s = self.locate(x)
        series = (rules.slopes if slopes else rules.polynomials)(s, self.degree)
        values = series @ rules.lobatto(self.degree).to_series
        for end in np.flatnonzero(self.powers) * (len(self.widths) - 1):
            values[element == end] = series[element == end] @ self.rule.to_series[end]
        return element, values / (self.widths[element, None] if slopes else 1)

    def interpolation(self, x: Floats) -> Floats:
        """Returns the matrix from the unknowns to the polynomials at x, which are zero outside."""
        (element, values), matrix = self.basis(x), np.zeros((len(x), self.size))
        np.put_along_axis(matrix, self.index[element], values * self.covers(x)[:, None], 1)
        return matrix

    def log_weight(self, x: Floats) -> tuple[Floats, Floats]:
        """Returns the log of the weight function, and its slope."""
        logs, slopes = np.log(self.levels)[self.locate(x)[0]], np.zeros(x.shape)
        for end, sign, power in zip((0, -1), (1, -1), self.powers, strict=True):
            if power:
                share = (sign * (x - self.edges[end]) / self.widths[end]).clip(1e-200, 1)
                logs = logs + power * np.log(share)
                slopes += (share < 1) * sign * power / share / self.widths[end]
        return logs, slopes

    def integrals(self, low: float, high: float) -> Floats:
        """Returns the mass that each unknown puts between two places, exactly."""
        ends = np.clip([[low], [high]], self.edges[:-1], self.edges[1:])
        shares, parts = (ends - self.edges[:-1]) / self.widths, self.weights.copy()
        parts[shares[0] >= shares[1]] = 0
        for element in np.flatnonzero((shares[0] < shares[1]) & (np.diff(shares, axis=0)[0] < 1)):
            parts[element] = self._part(int(element), shares[:, element])
        return np.bincount(self.index.ravel(), parts.ravel())

    def _by_element(self, blocks: Floats) -> sparse.csr_array:
        order = np.arange(len(blocks) + 1)
        return sparse.bsr_array((blocks, order[:-1], order)).tocsr() @ self.spreading

    def _part(self, element: int, shares: Floats) -> Floats:
        """Integrates from the pole, if there is one, since the element's rule then scales."""
        is_flipped = element == len(self.widths) - 1 and self.powers[1] != 0
        power = self.powers[1] if is_flipped else self.powers[0] * (element == 0)
        rule, reaches = rules.lobatto(self.degree, float(power)), shares[:, None]
        reaches = 1 - reaches[::-1] if is_flipped else reaches
        s = 1 - reaches * rule.nodes if is_flipped else reaches * rule.nodes
        near, far = reaches ** (power + 1) * (rule.weights @ rules.polynomials(s, self.degree))
        return (far - near) @ self.rule.to_series[element] * (self.widths * self.levels)[element]
