"""A grid's error, from the gap to a solve with a lower degree, a smaller box and longer steps."""

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.equations.start import Start, combined
from driftwell.grid.marching import Stage
from driftwell.grid.meshes.adaptation import Demand
from driftwell.grid.meshes.mesh import Mesh
from driftwell.grid.slab import Slab, slab_at
from driftwell.solution.error import Error

COMPARED_TIMES = 8
# An upper limit counts on this power of the gain from a higher degree.
CAUTION = 2 / 3
# Rounding alone leaves about this KL divergence.
ROUNDING = 1e-15


def gaps_between(finer: list[Stage], coarser: list[Stage]) -> Floats:
    """Returns the largest divergence in each slab, which is nearly the coarser one's error."""
    others = [stage.slab for stage in coarser]
    return np.array(
        [
            max(
                _divergence(slab, slab_at(others, t, True), t)
                for t in slab.telling_times(COMPARED_TIMES)
            )
            for slab, *_ in finer
        ]
    )


def _divergence(slab: Slab, other: Slab, t: float) -> float:
    """What each side has absorbed counts as one more place where mass can be."""
    fates = [each.fates_at(t) for each in (slab, other)]
    values = [each.values(t) * own[0] for each, own in zip((slab, other), fates, strict=True)]
    return divergence(slab.mesh, values[0], other.mesh, values[1]) + hellinger(
        fates[0][1:], fates[1][1:], 1.0
    )


def divergence(mesh: Mesh, values: Floats, other: Mesh, others: Floats) -> float:
    """Compares two densities, of which the first has the larger box."""
    return hellinger(mesh.spread(values), other.samples_on(mesh, others), mesh.weights)


def hellinger(first: Floats, second: Floats, weights: Floats | float) -> float:
    """This is four times Hellinger's squared distance, which is the KL divergence if small."""
    roots = [np.sign(each) * np.sqrt(np.abs(each)) for each in (first, second)]
    return float(2 * (weights * (roots[0] - roots[1]) ** 2).sum())


def shrinkage(finer: list[Demand], coarser: list[Demand]) -> float:
    """Returns the factor by which the elements' highest terms have shrunk."""
    sizes = [
        max(each.errors.sum() for demand in demands for each in demand.profiles)
        for demands in (finer, coarser)
    ]
    return max(sizes[0] / (sizes[1] + 1e-300), finer[0].accuracy / coarser[0].accuracy)


def error_of(start: Start, stages: list[Stage], gaps: Floats, gain: float, t1: float) -> Error:
    """The estimate takes the error to have shrunk by `gain`, and its limit by less."""
    starts = [
        piece.times[0] for slab, *_ in stages for piece in slab.masses if piece.times[0] < slab.end
    ]
    times = np.unique(np.r_[starts, stages[-1].slab.end, t1])
    slabs = np.searchsorted([slab.end for slab, *_ in stages[:-1]], times)
    leaks = [demand.leaks.sum() * slab.fates_at(slab.start)[0] for slab, demand, *_ in stages]
    # What is left when a march ends early is only extrapolated.
    last = stages[-1].slab
    lost = (np.cumsum(leaks) + ROUNDING)[slabs] + (times > last.end) * last.fates_at(last.end)[0]

    def from_start(errors: Floats) -> Floats:
        return combined(np.maximum.accumulate(errors)[slabs] + lost, start.error)

    return Error(times, None, from_start(gaps * gain), from_start(gaps * gain**CAUTION))
