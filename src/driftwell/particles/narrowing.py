"""Takes a transport's kernel steps, whose bandwidth shrinks as the two sets come to agree."""

from collections.abc import Callable, Iterator

import numpy as np

from driftwell.core.arrays import Floats, Rng
from driftwell.particles.divergences import FDivergence
from driftwell.particles.kernel_step import KernelStep, kernel_step, random_anchors
from driftwell.particles.kernels import median_distance, squared_distances
from driftwell.particles.local_linear import FitSettings, LocalLinear
from driftwell.particles.moves import KernelMove

# The field is estimated at this many particles, which bounds the cost of a step.
ANCHORS = 512
# Neighbourhoods are empty in more dimensions, so the kernel sees only the principal axes.
MOST_DIMENSIONS = 8
# With this ridge a step of the squared bandwidth is stable, even on a thin curve.
DAMPING = 0.5
# A field is followed while the estimates from two halves of the data correlate this well.
LEAST_AGREEMENT = 0.3
# The bandwidth shrinks by this factor when the halves disagree, or after so many steps.
NARROWING, STEPS_AT_A_WIDTH = 0.65, 10


def kernel_moves(
    method: LocalLinear,
    divergence: FDivergence,
    draw: Callable[[], tuple[Floats, Floats]],
    units: Floats,
    rng: Rng,
) -> Iterator[KernelMove]:
    """Yields moves until no bandwidth shows a difference. The caller applies each one.

    `draw` returns the current particles and the target, in random order and divided by `units`.
    """
    ridge = 1.0 if method.ridge is None else method.ridge
    settings = FitSettings(divergence, ridge, DAMPING, steps=2, reach=2.0)
    basis, steps = _first_basis(np.concatenate(draw()), units, method.bandwidth), 0
    is_fixed, (q, p) = method.bandwidth is not None, draw()
    while min(len(q), len(p)) >= 4 and basis.size:
        anchors = random_anchors(q, ANCHORS, rng)
        spacing = _spacing(anchors @ basis)
        if not is_fixed and spacing > 0.5:
            return
        may_step = is_fixed or steps < STEPS_AT_A_WIDTH
        if may_step and (step := _agreed_step(anchors, q, p, basis, settings)):
            yield step.as_move(np.linalg.pinv(basis).astype(float))
            (q, p), steps = draw(), steps + 1
        elif is_fixed or spacing == 0:
            return
        else:
            basis, steps = basis / NARROWING, 0


def _first_basis(pooled: Floats, units: Floats, bandwidth: float | None) -> Floats:
    """Returns the matrix (d, k) that maps points to coordinates with a kernel of unit width."""
    basis = np.eye(len(units))[:, np.ptp(pooled, axis=0) > 0]
    if bandwidth is not None:
        return basis * units[:, None] / bandwidth
    if basis.shape[1] > MOST_DIMENSIONS:
        basis = np.linalg.eigh(np.cov(pooled.T))[1][:, -MOST_DIMENSIONS:]
    return basis / (median_distance(pooled @ basis) / 2)


def _agreed_step(
    anchors: Floats, q: Floats, p: Floats, basis: Floats, settings: FitSettings
) -> KernelStep | None:
    """Averages the steps from two halves of the data. Returns None if they are mostly noise."""
    halves = [kernel_step(anchors, q[half::2], p[half::2], basis, settings) for half in (0, 1)]
    # Near p = q, the factor c''(0) turns every divergence's field into grad log(p / q).
    curvature = float(settings.divergence.slopes(np.zeros(()))[1])
    velocities = curvature * np.array([half.velocities for half in halves])
    # No particle moves further than one bandwidth.
    first, second = velocities / np.sqrt(1 + (velocities**2).sum(2, keepdims=True))
    if 2 * (first * second).sum() > LEAST_AGREEMENT * (first**2 + second**2).sum():
        return halves[0]._replace(velocities=(first + second) / 2)
    return None


def _spacing(anchors: Floats) -> float:
    """Returns the median distance from an anchor to the third nearest distinct one."""
    anchors = np.unique(anchors - anchors[0], axis=0)
    nearest = np.sort(squared_distances(anchors[::4], anchors), axis=1)[:, min(3, len(anchors) - 1)]
    return float(np.sqrt(np.median(nearest))) if len(anchors) > 1 else 0.0
