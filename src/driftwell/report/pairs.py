"""Chooses pairs of variables and times that are worth a look, and draws their joint densities."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm

from driftwell.core.arrays import Floats
from driftwell.report.drawing import COLOUR_MAP
from driftwell.report.slices import Slice, edges_around, middles

MOST_PAIRS, FRAMES, BINS = 3, 6, 72
# Dependence is judged from a table with so many equally likely classes of each variable.
CLASSES = 4
CONTOUR_MASSES = (0.9, 0.5)
# Frames share an axis unless the last one would fill less than this share of it.
LEAST_FILLING = 0.2

Pair = tuple[int, int]


def telling_slices(slices: Sequence[Slice]) -> list[Slice]:
    """Spaces the frames half by time and half by how far the law moves, to catch a quick start."""
    quantiles = np.array([np.quantile(each.points[:, :8], [0.1, 0.5, 0.9], 0) for each in slices])
    scaled = quantiles / (np.ptp(quantiles, axis=(0, 1)) + 1e-300)
    moved = np.r_[0, np.linalg.norm(np.diff(scaled, axis=0), axis=(1, 2)).cumsum()]
    progress = moved / (moved[-1] + 1e-300) + np.linspace(0, 1, len(slices))
    places = np.interp(np.linspace(0, progress[-1], FRAMES), progress, np.arange(len(slices)))
    # No frame is repeated where the law jumps from one slice to the next.
    steps = np.arange(FRAMES)
    chosen = np.maximum.accumulate(places.round().astype(int) - steps).clip(
        max=len(slices) - FRAMES
    )
    return [slices[k] for k in np.unique((chosen + steps).clip(0))]


def telling_pairs(slices: Sequence[Slice]) -> list[Pair]:
    """Returns all pairs of up to three variables, and of more those that are most dependent.

    The measure is Pearson's chi-squared, which sees a ring or a cross as well as a correlation.
    """
    dim = slices[0].points.shape[1]
    pairs = list(combinations(range(dim), 2))
    if len(pairs) <= MOST_PAIRS:
        return pairs
    dependence = np.sum([_dependence(each.points) for each in slices], axis=0)
    return sorted(sorted(pairs, key=lambda pair: -dependence[pair])[:MOST_PAIRS])


def _dependence(x: Floats) -> Floats:
    cuts = np.quantile(x, np.arange(1, CLASSES) / CLASSES, axis=0)
    classes = (x > cuts[:, None]).sum(0)
    members = np.eye(CLASSES, dtype=np.float32)[classes].reshape(len(x), -1)
    members -= members.mean(0)
    excess = (members.T @ members / len(x)).reshape(x.shape[1], CLASSES, x.shape[1], CLASSES)
    return (excess**2).sum((1, 3))


def frame_edges(slices: Sequence[Slice], pair: Pair) -> list[tuple[Floats, ...]]:
    """Returns the edges along both variables, for each slice."""

    def along(axis: int) -> list[Floats]:
        shared, own = (
            edges_around(slices, axis, BINS),
            [edges_around([s], axis, BINS) for s in slices],
        )
        is_lost = np.ptp(own[-1]) < LEAST_FILLING * np.ptp(shared)
        return own if is_lost else [shared] * len(slices)

    return list(zip(*map(along, pair), strict=True))


def draw_pair(
    axes: Axes, law: Slice, pair: Pair, edges: Sequence[Floats], names: Sequence[str]
) -> None:
    """Shades a pair's density, with contours around the densest half and nine tenths of it."""
    density, (across, up) = law.density(pair, edges), edges
    box = across[0], across[-1], up[0], up[-1]
    shading: dict[str, Any] = {
        "cmap": COLOUR_MAP,
        "norm": PowerNorm(0.7, 0),
        "interpolation": "bilinear",
    }
    axes.imshow(density.T, origin="lower", extent=box, aspect="auto", **shading)
    falling = np.sort(density, axis=None)[::-1]
    levels = np.unique(np.interp(CONTOUR_MASSES, falling.cumsum() / falling.sum(), falling))
    # In a flat law the contours would trace only noise.
    if falling[-1] < falling[0] / 2:
        lines: dict[str, Any] = {"colors": "darkorange", "linewidths": 0.8}
        axes.contour(middles(across), middles(up), density.T, levels, **lines)
    axes.set_xlabel(names[pair[0]], parse_math=False)
    axes.set_ylabel(names[pair[1]], parse_math=False)
