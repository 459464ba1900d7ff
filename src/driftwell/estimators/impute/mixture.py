"""A Gaussian mixture that is fitted to rows with gaps, and gives the law of each row's gaps."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Floats, Rng
from driftwell.particles.kernels import LEAST_EXPONENT

# A component's covariance is drawn towards the pooled one by this many rows, and so many a column.
PRIOR_ROWS, PRIOR_ROWS_A_COLUMN = 2.0, 0.5
# This share of the scatter between components gives a slope to those that sit on single points.
TREND = 0.003
# The ridge is this many times each column's unexplained variance, times columns over rows. It
# leaves an exact relation between columns exact.
RIDGE, MOST_RIDGE = 4.0, 0.4
# Past this size, LAPACK's speed outweighs the cost of calling it for each matrix.
LARGEST_SWEPT = 12


class GapPatterns(NamedTuple):
    """The `rows` with m gaps. Row i lacks the columns `lacks[:, patterns[i]]`."""

    rows: np.ndarray
    patterns: np.ndarray
    lacks: np.ndarray


class IncompleteRows:
    """Rows (n, d) with NaN for gaps, grouped so that each pattern of gaps is factored once."""

    def __init__(self, x: Floats) -> None:
        self.gaps, self.groups = np.isnan(x), []
        self.values, counts = np.where(self.gaps, 0.0, x), self.gaps.sum(1)
        packed = np.ascontiguousarray(np.packbits(self.gaps, axis=1))
        keys = packed.view(f"V{packed.shape[1]}")[:, 0]
        for count in np.unique(counts[counts > 0]):
            rows = np.flatnonzero(counts == count)
            columns = np.nonzero(self.gaps[rows])[1].reshape(len(rows), count)
            _, firsts, patterns = np.unique(keys[rows], return_index=True, return_inverse=True)
            self.groups.append(GapPatterns(rows, patterns, columns[firsts].T))


class Conditional(NamedTuple):
    """For each row, the Gaussian mixture that its gaps follow, given its observed cells."""

    shares: Floats  # (n, k)
    means: Floats  # (n, d, k)
    covs: list[Floats]  # for each group, (m, m, patterns, k)
    groups: list[GapPatterns]
    log_density: Floats  # (n,), up to a constant for each pattern

    def moments(self) -> Floats:
        """Returns each cell's mean and mean square, with shape (2, n, d)."""
        squares = self.means**2
        for (rows, patterns, lacks), cov in zip(self.groups, self.covs, strict=True):
            squares[rows, lacks[:, patterns]] += np.einsum("aapk->apk", cov)[:, patterns]
        return np.array([np.einsum("ndk,nk->nd", v, self.shares) for v in (self.means, squares)])

    def chosen(self, rng: Rng) -> np.ndarray:
        """Draws a component for each row."""
        return (self.shares.cumsum(1)[:, :-1] < rng.random((len(self.shares), 1))).sum(1)

    def drawn(self, chosen: np.ndarray, rng: Rng) -> Floats:
        """Draws each row's gaps from its `chosen` component."""
        x = self.means[np.arange(len(chosen)), :, chosen]
        for cells, cov in self._gap_covs(chosen):
            x[cells] += (np.linalg.cholesky(cov) @ rng.standard_normal((*cov.shape[:2], 1)))[..., 0]
        return x

    def covs_along(self, chosen: np.ndarray, axes: Floats) -> Floats:
        """Returns each row's covariance under its `chosen` component, times `axes` (d, a)."""
        found = np.zeros((len(chosen), *axes.shape))
        for cells, cov in self._gap_covs(chosen) if axes.size else ():
            found[cells] = cov @ axes[cells[1]]
        return found

    def _gap_covs(self, chosen: np.ndarray) -> Iterator[tuple[tuple[np.ndarray, ...], Floats]]:
        for (rows, patterns, lacks), covs in zip(self.groups, self.covs, strict=True):
            cells = rows[:, None], lacks.T[patterns]
            yield cells, covs[:, :, patterns, chosen[rows]].transpose(2, 0, 1)


class Mixture(NamedTuple):
    """A mixture of k Gaussians in d dimensions."""

    weights: Floats  # (k,)
    means: Floats  # (k, d)
    covs: Floats  # (k, d, d)
    floors: Floats  # (d,): added to every variance
    ridge: float = RIDGE

    def given(self, data: IncompleteRows) -> Conditional:
        """Conditions each component on each row's observed cells o.

        With the precision P, the gaps g have the covariance C = inv(P_gg), and the mean
        m_g - C P_go (x_o - m_o).
        """
        precisions = np.linalg.inv(self.covs)
        offsets = (data.values - self.means[:, None]) * ~data.gaps
        pulls = offsets @ precisions
        logs = -np.einsum("knd,knd->nk", offsets, pulls) / 2
        logs += np.log(self.weights) - np.linalg.slogdet(self.covs)[1] / 2
        means, covs = data.values[:, :, None].repeat(len(self.weights), 2), []
        by_entry = np.ascontiguousarray(precisions.transpose(1, 2, 0))
        for rows, patterns, lacks in data.groups:
            cov, log_determinant = _inverted(by_entry[lacks[:, None], lacks])
            columns = lacks[:, patterns]
            pull = pulls.transpose(1, 2, 0)[rows, columns]
            shift = np.einsum("abnk,bnk->ank", cov[:, :, patterns], pull)
            logs[rows] += (np.einsum("ank,ank->nk", shift, pull) - log_determinant[patterns]) / 2
            means[rows, columns] = self.means.T[columns] - shift
            covs.append(cov)
        top = logs.max(1, keepdims=True)
        shares = np.exp(np.maximum(logs - top, LEAST_EXPONENT))
        total = shares.sum(1, keepdims=True)
        return Conditional(shares / total, means, covs, data.groups, (top + np.log(total))[:, 0])

    def carried(self, old: Mixture, new: Mixture) -> Mixture:
        """Applies the affine map that takes the single Gaussian `old` to `new`."""
        (before,), (after,) = np.linalg.cholesky(old.covs), np.linalg.cholesky(new.covs)
        matrix = np.linalg.solve(before.T, after.T)
        means = new.means + (self.means - old.means) @ matrix
        return self._replace(means=means, covs=matrix.T @ self.covs @ matrix)

    def trained(self, data: IncompleteRows, rounds: int, weights: Floats | float = 1.0) -> Mixture:
        mixture = self
        for _ in range(rounds):
            mixture = mixture.em_step(data, weights)
        return mixture

    def em_step(self, data: IncompleteRows, weights: Floats | float = 1.0) -> Mixture:
        """Takes a step of expectation maximisation. The rows' `weights` have shape (n, 1)."""
        found, (count, dim) = self.given(data), self.means.shape
        shares, unseen = found.shares * weights, np.zeros(dim * dim * count)
        for (rows, patterns, lacks), cov in zip(data.groups, found.covs, strict=True):
            cells = patterns[:, None] * count + np.arange(count)
            masses = np.bincount(cells.ravel(), shares[rows].ravel()).reshape(-1, count)
            entries = (lacks[:, None] * dim + lacks)[..., None] * count + np.arange(count)
            unseen += np.bincount(entries.ravel(), (cov * masses).ravel(), len(unseen))
        rows = np.ascontiguousarray(found.means.transpose(2, 0, 1))
        scatters = unseen.reshape(dim, dim, count).transpose(2, 0, 1)
        return m_step(rows, shares, self.floors, scatters, self.ridge)


def m_step(
    rows: Floats, shares: Floats, floors: Floats, unseen: Floats | float = 0.0, ridge: float = RIDGE
) -> Mixture:
    """Fits a mixture to completed rows (k or 1, n, d), shares (n, k) and the gaps' scatter."""
    masses, dim = shares.sum(0) + 1e-9, rows.shape[2]
    means = (shares.T[:, None] @ rows)[:, 0] / masses[:, None]
    offsets = (rows - means[:, None]) * np.sqrt(shares.T)[:, :, None]
    scatters = offsets.mT @ offsets + unseen
    pooled = scatters.sum(0) / max(len(shares) - len(masses), 1)
    apart = (means - masses @ means / masses.sum()) * np.sqrt(masses / masses.sum())[:, None]
    pooled, crowding = pooled + TREND * apart.T @ apart + np.diag(floors), dim / len(shares)
    pooled += np.diag(min(ridge * crowding, MOST_RIDGE) / np.diag(np.linalg.inv(pooled)))
    prior = PRIOR_ROWS + PRIOR_ROWS_A_COLUMN * dim
    covs = (scatters + prior * pooled) / (masses + prior)[:, None, None]
    return Mixture(masses / masses.sum(), means, covs + np.diag(floors), floors, ridge)


def _inverted(matrices: Floats) -> tuple[Floats, Floats]:
    """Inverts matrices (m, m, ...) by the sweep operator, and gives their log determinants."""
    if len(matrices) > LARGEST_SWEPT:
        stacked = np.moveaxis(matrices, (0, 1), (-2, -1))
        inverses = np.linalg.inv(stacked).astype(float, copy=False)
        return np.moveaxis(inverses, (-2, -1), (0, 1)), np.linalg.slogdet(stacked)[1]
    log_determinant = np.zeros(matrices.shape[2:])
    for index in range(len(matrices)):
        pivot, row = matrices[index, index].copy(), matrices[index].copy()
        log_determinant += np.log(pivot)
        scaled = row / pivot
        matrices -= row[:, None] * scaled
        matrices[index], matrices[:, index], matrices[index, index] = scaled, scaled, -1 / pivot
    return np.negative(matrices, out=matrices), log_determinant
