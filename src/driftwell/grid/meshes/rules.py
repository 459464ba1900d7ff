"""Gauss-Lobatto rules on [0, 1], and the polynomials through their nodes."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre
from scipy import special

from driftwell.core.arrays import Floats


class Rule(NamedTuple):
    """Nodes and weights, with the matrices that act on values at the nodes.

    Attributes:
        to_series: it gives the coefficients of the Legendre series through the values.
        derivative: it gives that series' slope at the nodes.
    """

    nodes: Floats
    weights: Floats
    to_series: Floats
    derivative: Floats


@lru_cache(256)
def lobatto(degree: int, low: float = 0.0, high: float = 0.0) -> Rule:
    """Returns the rule for the weight s^low (1 - s)^high, whose nodes include both ends."""
    roots, sizes = special.roots_jacobi(degree - 1, high + 1, low + 1)
    inner = (roots + 1) / 2
    sizes = sizes / sizes.sum() * special.beta(low + 2, high + 2) / (inner * (1 - inner))
    first = special.beta(low + 1, high + 2) - sizes @ (1 - inner)
    last = special.beta(low + 2, high + 1) - sizes @ inner
    nodes = np.r_[0, inner, 1]
    to_series = np.linalg.inv(polynomials(nodes, degree))
    return Rule(nodes, np.r_[first, sizes, last], to_series, slopes(nodes, degree) @ to_series)


def polynomials(s: Floats, degree: int) -> Floats:
    """Evaluates Legendre's polynomials on [0, 1], along a new last axis."""
    return legendre.legvander(2 * s - 1, degree)


def slopes(s: Floats, degree: int) -> Floats:
    return polynomials(s, degree - 1) @ _differentiation(degree)


@lru_cache
def antiderivative(degree: int) -> Floats:
    """Returns the matrix from values at the plain rule's nodes to their integrals from 0 there."""
    rule = lobatto(degree)
    series = legendre.legint(rule.to_series, lbnd=-1, scl=0.5)
    return polynomials(rule.nodes, degree + 1) @ series


@lru_cache
def _differentiation(degree: int) -> Floats:
    return 2 * legendre.legder(np.eye(degree + 1))
