"""Tells a change in who was sampled from a change in how they were measured.

Rows that were only selected differently lie where the source has rows too, or beyond them along
one trait, with the other columns following that trait as they do within each set. A new
instrument has no reason to respect those relations.
"""

from typing import Literal, NamedTuple

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.estimators.adapt.overlap import Overlap, uncovered_if_normal, uncovered_share
from driftwell.particles.kernels import spreads

Change = Literal["none", "sampling", "unclear", "measurement"]

# The limits below were chosen on 18 real tables, each with many selections and distortions.
# Weights explain a target if they leave less than this share of it uncovered.
MOST_UNCOVERED = 0.05
# From so many columns on, a classifier sees little but a difference of means.
WIDE = 50
# No two parts of one population are further apart than this squared Mahalanobis distance.
MOST_SHIFT = 50
# Relations bend, so a trait may leave this much of the squared shift, or this share of it.
MOST_OFF_TRAIT, MOST_OFF_SHARE = 1.5, 0.15
# A trait that leaves less than this share rivals even offsets and gains that fit exactly, unless
# nearly all of the target lies beyond the source.
TIGHT_OFF_SHARE, NEARLY_ALL = 0.08, 0.9
# So many columns are tried as the trait.
MOST_TRAITS = 16
# The trait must show all but this much of the target's uncovered share.
MOST_HIDDEN = 0.4
# The log Bayes factor that counts as support, and the most columns that count as independent.
LEAST_SUPPORT, MOST_WITNESSES = 1.3, 8
# A prediction that is closer than one part in so many is put down to luck.
MOST_PRECISION = 20
# Offsets and gains fit exactly if their mean squared misfit is under this.
EXACT_MISFIT = 1.2


class Finding(NamedTuple):
    """The kind of `change` between two tables, and the `reason` for that verdict."""

    change: Change
    reason: str


def diagnose(source: Floats, target: Floats, overlap: Overlap, misfit: float) -> Finding:
    """Judges two sets that differ. `misfit` is that of the best offsets and gains."""
    shift, uncovered = _shift(source, target, overlap.features.whitening), overlap.uncovered
    if uncovered < MOST_UNCOVERED:
        if source.shape[1] >= WIDE and not shift.is_real:
            return Finding("measurement", "the columns' means agree, but not their relations")
        return Finding("sampling", "a reweighting of the source explains the target")
    beyond = f"{uncovered:.0%} of the target lies beyond the source"
    off_share = shift.off_trait / (shift.size + 1e-300)
    is_trait = (
        shift.is_real
        and shift.size < MOST_SHIFT
        and (shift.off_trait < MOST_OFF_TRAIT or off_share < MOST_OFF_SHARE)
        and shift.uncovered > uncovered - MOST_HIDDEN
    )
    if misfit < EXACT_MISFIT:
        # Selection can mimic offsets only where the rows form one smooth cloud, and cannot return
        # the same rows measured twice, which fit far better than two samples could.
        if (
            is_trait
            and shift.support > LEAST_SUPPORT
            and off_share < TIGHT_OFF_SHARE
            and uncovered_if_normal(shift.size) > uncovered - MOST_HIDDEN
            and uncovered < NEARLY_ALL
            and misfit > EXACT_MISFIT / 100
        ):
            both = "another part of the population would explain it, and so would offsets and gains"
            return Finding("unclear", f"{beyond}: {both}")
        return Finding("measurement", f"{beyond}, and offsets and gains largely explain it")
    is_cut = (source.max(0) < target.min(0)) | (target.max(0) < source.min(0))
    if is_cut.any() and uncovered_if_normal(shift.size) < NEARLY_ALL:
        # Sets that are this near would overlap, had they not been cut apart.
        return Finding("sampling", f"{beyond}, but one sharp cut parts them, as a selection would")
    if is_trait and max(shift.support, shift.column_support) > LEAST_SUPPORT:
        return Finding("sampling", f"{beyond}, but it lies where the columns' relations lead")
    return Finding("measurement", f"{beyond}, and the columns' relations do not lead there")


class _Shift(NamedTuple):
    """Describes the difference of two sets' means, in squared Mahalanobis distances.

    The candidates for a trait are the direction of the shift, and the columns that moved most.

    Attributes:
        off_trait: what is left of `size` when all columns follow the best trait.
        uncovered: the share of the target that lies beyond the source along a trait.
        support: the log Bayes factor for a shift along the columns' own covariance, against an
            independent offset for each.
        column_support: the same for a shift that the column that moved most predicts.
    """

    size: float
    is_real: bool
    off_trait: float
    uncovered: float
    support: float
    column_support: float


def _shift(source: Floats, target: Floats, whitening: Floats) -> _Shift:
    units = spreads(source, target)
    own, other = ((x - source.mean(0)) / units for x in (source, target))
    gap, whitening = other.mean(0), whitening * units[:, None]
    size = float(((gap @ whitening) ** 2).sum())
    chance = sum((x @ whitening).var(0).sum() / len(x) for x in (own, other)) + 1e-12
    if size <= 2 * chance:
        return _Shift(size, False, 0.0, 0.0, 0.0, 0.0)
    columns = np.arange(len(gap))[:, None] == np.argsort(-np.abs(gap))[:MOST_TRAITS]
    traits = np.c_[gap, gap[:, None] * columns]
    own, other = own @ traits, other @ traits
    rest = size - (gap @ traits / spreads(own, other)) ** 2
    count = min(whitening.shape[1], MOST_WITNESSES)
    return _Shift(
        size,
        True,
        rest.min() - chance,
        max(map(uncovered_share, own.T, other.T, strict=True)),
        _support(gap, whitening),
        (count - 1) / 2 * np.log(size / max(rest[1], chance, size / MOST_PRECISION))
        - np.log(count),
    )


def _support(gap: Floats, whitening: Floats) -> float:
    """Returns the log Bayes factor for a gap with the whitened covariance, against a round one.

    Each has a free scale, so only the gap's direction counts.
    """
    stretch = (((gap @ whitening) ** 2).sum() + 1e-300) / (gap @ gap + 1e-300)
    surprise = np.log(stretch) - np.log((whitening**2).sum(0)).mean()
    return float(-min(whitening.shape[1], MOST_WITNESSES) / 2 * surprise)
