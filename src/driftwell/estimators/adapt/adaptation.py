"""Decides whether to move a source's rows or only to weigh them, and does it."""

from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Floats, Rng
from driftwell.estimators.adapt.calibration import fit_calibration
from driftwell.estimators.adapt.diagnosis import Finding, diagnose
from driftwell.estimators.adapt.features import kernel_features
from driftwell.estimators.adapt.maps import CLEAR, FittedMap, published_map, simplest_map
from driftwell.estimators.adapt.overlap import Overlap, fit_overlap
from driftwell.estimators.adapt.row_map import UNMOVED, RowMap
from driftwell.estimators.adapt.shares import Shares, predict_classes
from driftwell.estimators.adapt.weights import Rows, class_weights, resampled
from driftwell.particles.global_moves import differ

# Fewer rows than these would pass any test of equality.
FEWEST_TO_JUDGE = 20
ALIKE = Finding("none", "no test tells the target from the source")
OTHER_SHARES = Finding("sampling", "other shares of the classes explain the target")
ASSUMED = "as was assumed, and not tested"


class Adaptation(NamedTuple):
    """What was found, the map of source rows, and the classes' `shares` of the target.

    `ratios` has a factor for each row's weight, with which the moved source is like the target.
    """

    finding: Finding
    row_map: RowMap
    shares: Shares
    ratios: Floats


def fit_adaptation(source: Rows, target: Rows, assume: str | None, rng: Rng) -> Adaptation:
    """Moves the rows only if the measurements have changed, or if `assume` says that they have."""
    x, labels, z = source.drawn, source.drawn_labels, target.drawn
    overlap = fit_overlap(x, z)
    predictions = predict_classes(overlap.features(x), labels, overlap.features(z))
    by_class = predictions.if_classes_were_selected()
    # A linear classifier, since bumps fade beyond the source's rows.
    linear = predict_classes(overlap.features.whitened(x), labels, overlap.features.whitened(z))
    by_row = linear.if_rows_were_selected(overlap.ratios(overlap.own), overlap.uncovered)
    if not differ(x, z, rng):
        shares = Shares.around(_own_shares(source), 0.0).spanning(by_class, by_row)
        return Adaptation(ALIKE, UNMOVED, shares, np.ones(len(source.x)))
    are_used, own = predictions.are_informative(), _own_shares(source)
    if are_used and not by_class.allows(own):
        like = x[resampled(class_weights(labels, by_class.estimate), rng)]
        if len(like) >= FEWEST_TO_JUDGE and not differ(like, z, rng):
            ratios = _class_ratios(source, by_class.estimate)
            return Adaptation(OTHER_SHARES, UNMOVED, by_class.spanning(by_row), ratios)
    finding = Finding("sampling", ASSUMED)
    if assume != "sampling":
        # Labels that the columns do not predict would only be matched to noise.
        used = source if are_used else source.unlabelled()
        calibration = fit_calibration(x, used.drawn_labels, z, rng)
        finding = diagnose(x, z, overlap, calibration.misfit)
        if assume == "measurement" and finding.change != assume:
            finding = Finding("measurement", ASSUMED)
        if finding.change == "measurement":
            fitted = simplest_map(used, target, calibration, rng)
            if are_used:
                return _moved(finding, source, target, fitted, calibration.shares)
            return _unweighted(finding, source, fitted.row_map)
        if finding.change == "unclear" and are_used:
            by_row = by_row.spanning(calibration.shares)
    return Adaptation(finding, UNMOVED, by_row.spanning(by_class), _row_ratios(source, overlap))


def fit_published(source: Rows, target: Rows) -> Adaptation:
    """Moves the rows by the paper's method, which takes the classes' shares to be unchanged."""
    finding = Finding("measurement", "as the published method assumes")
    return _moved(finding, source, target, published_map(source, target))


def left_alone(source: Rows) -> Adaptation:
    """Stands for an adaptation where there is no target."""
    return _unweighted(Finding("none", "there was no target"), source, UNMOVED)


def _unweighted(finding: Finding, source: Rows, row_map: RowMap) -> Adaptation:
    """Keeps the source's shares, with bounds that say that the target's are unknown."""
    own = _own_shares(source)
    unknown = Shares.around(own, float(len(own) > 1))
    return Adaptation(finding, row_map, unknown, np.ones(len(source.x)))


def _moved(
    finding: Finding, source: Rows, target: Rows, fitted: FittedMap, *rivals: Shares
) -> Adaptation:
    """Bounds the map's shares by a classifier of the moved rows, and by the `rivals`."""
    labels, z = source.drawn_labels, target.drawn
    moved = fitted.row_map(source.drawn, labels)
    features = kernel_features(moved, z)
    seen = predict_classes(features(moved), labels, features(z))
    if fitted.is_exact and seen.accuracy() > CLEAR:
        # No other shares could fit classes that stand apart.
        rivals = ()
    shares = Shares.around(fitted.shares, 0.0).spanning(seen.if_classes_were_selected(), *rivals)
    return Adaptation(finding, fitted.row_map, shares, _class_ratios(source, fitted.shares))


def _own_shares(source: Rows) -> Floats:
    return np.bincount(source.labels, source.weights) / source.weights.sum()


def _class_ratios(source: Rows, shares: Floats) -> Floats:
    # A class that seems absent keeps the weight of half a row, so that a classifier knows it.
    return (np.maximum(shares, 0.5 / len(source.x)) / _own_shares(source))[source.labels]


def _row_ratios(source: Rows, overlap: Overlap) -> Floats:
    scores = overlap.scores(source.x)
    scores[source.draw] = overlap.own
    return overlap.ratios(scores)
