"""A grid's error, from the gap to a solve with a lower degree, a smaller box and longer steps."""

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.equations.start import Start
from driftwell.grid.marching import Stage
from driftwell.grid.slab import Slab
from driftwell.solution.error import Error

COMPARED_TIMES = 8
# An upper limit counts on this power of the gain from a higher degree.
CAUTION = 2 / 3
# Rounding alone leaves about this KL divergence.
ROUNDING = 1e-15


def gaps_between(finer: list[Stage], coarser: list[Stage]) -> Floats:
    """Returns the largest divergence in each slab, which is nearly the coarser one's error."""
    return np.array(
        [
            max(_divergence(slab, other, t) for t in slab.telling_times(COMPARED_TIMES))
            for (slab, *_), (other, *_) in zip(finer, coarser, strict=True)
        ]
    )


def _divergence(slab: Slab, other: Slab, t: float) -> float:
    """This is four times Hellinger's squared distance, which is the KL divergence if small."""
    mesh = slab.mesh
    scales = np.exp(-mesh.log_weight(mesh.points)[0]).reshape(mesh.point_shape)
    both = mesh.spread(slab.values(t)), other.mesh.densities_on(mesh, other.values(t)) * scales
    roots = [np.sign(each) * np.sqrt(np.abs(each)) for each in both]
    return float(2 * (mesh.weights * (roots[0] - roots[1]) ** 2).sum())


def gain_of(finer: list[Stage], coarser: list[Stage]) -> float:
    """Returns the factor by which the elements' highest terms have shrunk."""
    sizes = [
        max(each.errors.sum() for _, d, *_ in stages for each in d.profiles)
        for stages in (finer, coarser)
    ]
    return max(
        sizes[0] / (sizes[1] + 1e-300), finer[0].demand.accuracy / coarser[0].demand.accuracy
    )


def error_of(start: Start, stages: list[Stage], gaps: Floats, gain: float) -> Error:
    """The estimate takes the error to have shrunk by `gain`, and its limit by less."""
    starts = [
        piece.times[0] for slab, *_ in stages for piece in slab.masses if piece.times[0] < slab.end
    ]
    times = np.unique(np.r_[starts, stages[-1].slab.end])
    slabs = np.searchsorted([slab.end for slab, *_ in stages], times)
    lost = np.cumsum([demand.leaks.sum() for _, demand, *_ in stages]) + ROUNDING

    def from_start(errors: Floats) -> Floats:
        # Distances between laws add up as square roots of KL divergences.
        return (np.sqrt(np.maximum.accumulate(errors) + lost)[slabs] + np.sqrt(start.error)) ** 2

    return Error(times, None, from_start(gaps * gain), from_start(gaps * gain**CAUTION))
