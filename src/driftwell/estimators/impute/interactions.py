"""Finds the few products of columns, such as a b or a², that other columns depend on.

A Gaussian mixture can only imitate such a term piece by piece, which weakens it. Subtracting it
is an additive coupling layer: a map with unit Jacobian, so that a mixture for what is left is a
joint law of the rows. A `response` column is never a `factor`, which makes the map easy to undo.
"""

from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.particles.kernels import with_ones

# These bound the time of the search, and the number of gaps that need a Markov chain.
MOST_TERMS, MOST_FACTORS, MOST_ROWS = 6, 40, 2_000
# So many of the terms that look best on all rows are tested on those with their response.
SHORTLIST = 8
# So many rows' worth of belief that a slope is zero. It tames a product that is almost linear in
# the columns, as an indicator's square is, and takes about 0.1% off a true slope on 200 rows.
RIDGE = 0.2
# With fewer rows a column, the linear terms already take all that the rows can tell.
FEWEST_ROWS_A_COLUMN = 4


class Interactions(NamedTuple):
    """The columns `responses` (c,) hold the products of `pairs` (2, t) times `slopes` (t, c).

    Factors are clipped to their `ends` (2, d), since a polynomial extrapolates badly.
    """

    pairs: np.ndarray
    responses: np.ndarray
    slopes: Floats
    ends: Floats

    def removed(self, x: Floats) -> Floats:
        return self._shifted(x, -1)

    def restored(self, x: Floats) -> Floats:
        return self._shifted(x, 1)

    def products(self, x: Floats) -> Floats:
        left, right = (x[:, columns].clip(*self.ends[:, columns]) for columns in self.pairs)
        return left * right

    def refitted(self, x: Floats, seen: np.ndarray, weights: Floats) -> Interactions:
        """Fits the slopes by least squares to the completed rows in which a response was `seen`."""
        weights = weights * seen[:, self.responses].any(1, keepdims=True)
        products = self.products(x)
        design = np.c_[products, with_ones(np.delete(x, self.responses, 1))]
        ridges = RIDGE * (np.arange(design.shape[1]) < products.shape[1])
        slopes = _regression(design, x[:, self.responses], weights, ridges)
        return self._replace(slopes=slopes[: products.shape[1]])

    def _shifted(self, x: Floats, sign: int) -> Floats:
        x = x.copy()
        x[:, self.responses] += sign * self.products(x) @ self.slopes
        return x


def find_interactions(
    x: Floats, seen: np.ndarray, weights: Floats, is_number: np.ndarray, floors: Floats
) -> Interactions:
    """Adds one term at a time to a Gaussian model of the complete rows x, while one is significant.

    Each step takes the response and the product that raise the likelihood most. Its test is robust
    to uneven variance, at Foster and George's threshold of 2 log(candidates).
    """
    ends = np.array([x.min(0), x.max(0)])
    x, seen, weights, dim = x[:MOST_ROWS], seen[:MOST_ROWS], weights[:MOST_ROWS], x.shape[1]
    found = Interactions(np.empty((2, 0), int), np.empty(0, int), np.empty((0, 0)), ends)
    if len(x) < FEWEST_ROWS_A_COLUMN * dim:
        return found
    # On a wide table, the factors are sought among the columns that are most tied to the others.
    unexplained = _residuals(x, floors)[0].var(0) / (x.var(0) + floors)
    factors = np.argsort(np.where(is_number, unexplained, 0), kind="stable")[:MOST_FACTORS]
    pairs = np.sort(factors)[np.array(np.triu_indices(len(factors)))]
    products = found._replace(pairs=pairs).products(x)
    products -= products.mean(0)
    for _ in range(MOST_TERMS):
        rest = found.removed(x)
        is_open = (is_number & ~np.isin(np.arange(dim), found.pairs))[:, None]
        is_open = is_open & (np.arange(dim)[:, None, None] != pairs).all(1)
        is_open &= ~np.isin(pairs, found.responses).any(0)
        gains = np.where(is_open, _screened(rest, seen, products, floors), 0)
        best = np.argsort(gains, axis=None)[::-1][: min(SHORTLIST, is_open.sum())]
        terms = list(zip(*np.unravel_index(best, gains.shape), strict=True))
        tests = [
            _test(rest, j, products[:, k], weights[:, 0] * seen[:, j], floors[j]) for j, k in terms
        ]
        ratios = [ratio * (z > 2 * np.log(max(is_open.sum(), 2))) for ratio, z in tests]
        if not any(ratios):
            break
        response, pair = terms[np.argmax(ratios)]
        found = found._replace(
            pairs=np.unique(np.c_[found.pairs, pairs[:, pair]], axis=1),
            responses=np.union1d(found.responses, [response]),
        ).refitted(x, seen, weights)
    return found


def _screened(x: Floats, seen: np.ndarray, products: Floats, floors: Floats) -> Floats:
    """Returns about the gain in log likelihood from each product, for each response."""
    errors, solver = _residuals(x, floors)
    unfitted = ((products - (x - x.mean(0)) @ (solver @ products)) ** 2).sum(0)
    explained = (errors.T @ products) ** 2 / ((errors**2).sum(0)[:, None] + floors.min())
    return seen.sum(0)[:, None] * np.log1p(explained / (unfitted + RIDGE))


def _test(
    x: Floats, response: int, product: Floats, weights: Floats, floor: float
) -> tuple[float, float]:
    """Returns one term's likelihood ratio and robust Wald statistic, on rows with `weights`."""
    if np.count_nonzero(weights) < 2 * x.shape[1]:
        return 0.0, 0.0
    others, pair = np.c_[np.delete(x, response, 1), np.ones(len(x))], np.c_[x[:, response], product]
    y, term = (pair - others @ _regression(others, pair, weights[:, None])).T
    score, spreads = weights @ (term * y), weights * (term**2 + RIDGE / weights.sum())
    errors = (y - term * score / spreads.sum()) ** 2 + floor
    ratio = weights.sum() * np.log(weights @ (y**2 + floor) / (weights @ errors))
    return ratio, score**2 / (spreads @ errors)


def _regression(
    design: Floats, targets: Floats, weights: Floats, ridges: Floats | float = 0.0
) -> Floats:
    """Solves weighted least squares. Columns may be collinear, as a category's indicators are."""
    weighted = design.T * weights.T
    gram = weighted @ design + ridges * np.eye(len(weighted))
    return np.linalg.lstsq(gram, weighted @ targets, rcond=1e-10)[0]


def _residuals(x: Floats, floors: Floats) -> tuple[Floats, Floats]:
    """Returns each column's residual on all the others, and the matrix that regresses on all."""
    centred = x - x.mean(0)
    inverse = np.linalg.inv(centred.T @ centred + floors.min() * len(x) * np.eye(len(floors)))
    solver = inverse @ centred.T
    return solver.T / np.diag(inverse), solver
