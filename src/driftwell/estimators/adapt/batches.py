"""Adapts each batch of a source by itself, and pools what was found."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Floats, Rng
from driftwell.estimators.adapt.adaptation import Adaptation
from driftwell.estimators.adapt.diagnosis import Finding
from driftwell.estimators.adapt.inputs import places_among
from driftwell.estimators.adapt.row_map import RowMap
from driftwell.estimators.adapt.shares import Shares
from driftwell.estimators.adapt.weights import Rows


class Batch(NamedTuple):
    """One batch's `finding` and map. `classes` indexes those of the source that it holds."""

    finding: Finding
    row_map: RowMap
    classes: np.ndarray


class Batches(NamedTuple):
    """The fitted `parts`, the classes' `shares` of the target, and each source row's weight."""

    parts: list[Batch]
    shares: Shares
    weights: Floats

    def moved(self, x: Floats, labels: np.ndarray | None, batches: np.ndarray) -> Floats:
        moved = x.copy()
        for index in np.unique(batches):
            part, rows = self.parts[index], batches == index
            own = None if labels is None else places_among(part.classes, labels[rows])
            moved[rows] = part.row_map(x[rows], own)
        return moved


def fit_batches(
    x: Floats,
    weights: Floats,
    labels: np.ndarray,
    batches: np.ndarray,
    adapt: Callable[[Rows], Adaptation],
    rng: Rng,
) -> Batches:
    """Adapts the rows of positive weight. Each batch keeps its total weight."""
    parts, result, count = [], np.zeros(len(x)), labels.max() + 1
    estimates, bounds, says = [], [], []
    for index in range(batches.max() + 1):
        rows = np.flatnonzero((batches == index) & (weights > 0))
        classes, own = np.unique(labels[rows], return_inverse=True)
        found = adapt(Rows.of(x[rows], weights[rows], own, rng))
        parts.append(Batch(found.finding, found.row_map, classes))
        result[rows] = (
            weights[rows] * found.ratios / np.average(found.ratios, weights=weights[rows])
        )
        estimates.append(np.eye(count)[:, classes] @ found.shares.estimate)
        # A batch that lacks a class says nothing sure of any share.
        is_whole = len(classes) == count
        bounds.append(found.shares.bounds if is_whole else np.tile([0.0, 1.0], (count, 1)))
        says.append(weights[rows].sum() * (1 if is_whole else 1e-9))
    pooled = Shares(np.average(estimates, 0, says), np.average(bounds, 0, says))
    return Batches(parts, pooled, result)
