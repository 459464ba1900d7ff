"""The error that grows through a mean field, measured between independent solves.

A flow's residual is taken against the mean field of its own law. Where that field amplifies small
errors, as near the onset of order, a flow can be consistent with itself and yet far from the truth.
Two solves then drift apart, and the gap between their mean fields is the residual that is missing.
"""

from dataclasses import replace

import numpy as np

from driftwell.core.arrays import Floats, generator, stack, take
from driftwell.equations.base import Equation
from driftwell.matching.paths.flow import Flow
from driftwell.matching.paths.integration import BLOCK, MODERATE
from driftwell.matching.paths.points import WeightedPoints
from driftwell.matching.paths.residual import LawSamples, energy_of, residuals
from driftwell.solution.error import Error

# A gap is one draw of a random size, and so counts this many times over.
SAFETY = 4.0
# Two solves may be close by chance. If their gap is this share of their residuals or more, errors
# may be growing, and it takes a third to be sure.
SMALL_GAP = 0.1
COMPARED_TIMES = 8


def amplification(equation: Equation, flow: Flow, other: Flow) -> tuple[Floats, bool]:
    """Returns by what factor each flow's error may exceed its estimate, and if that is negligible.

    The factors hold up to the end of each window in `flow`.
    """
    both = flow.error.estimate + other.error.estimate
    gaps = _mean_field_gaps(equation, flow, other)
    if gaps[-1] > SMALL_GAP * both:
        # A lasting shift, which does no further harm, would add to that energy for ever.
        gaps = np.minimum(gaps, _law_gaps(flow, other))
    return SAFETY * gaps / both, bool(gaps[-1] < SMALL_GAP * both)


def with_estimate_floor(error: Error, times: Floats, estimates: Floats) -> Error:
    """Takes the pointwise maximum with rising `estimates`, which are given at other `times`."""
    other = estimates[np.searchsorted(times, error.times).clip(max=len(times) - 1)]
    return replace(error, estimates=np.maximum(error.estimates, other))


def _mean_field_gaps(equation: Equation, flow: Flow, other: Flow) -> Floats:
    """Integrates the energy of the gap between two flows' mean fields, over `flow`'s windows."""
    flows, times, energies = (flow, other), [flow.t0, other.t0], []
    # The same points follow both flows, so that the noise of a finite sample cancels.
    points = [WeightedPoints.quasi_random(each.start, generator(0)).points for each in flows]
    for window in flow.windows:
        for i, each in enumerate(flows):
            span = times[i], max(times[i], window.span.end)
            components = range(len(each.start.weights))
            moved = [each.move(k, take(points[i], k), *span, MODERATE) for k in components]
            points[i], times[i] = stack(moved), span[1]
        laws = [LawSamples.of(points[i].position, flows[i].start.weights) for i in (0, 1)]
        z = window.map_at(1.0).to_z(points[0])
        found = residuals(equation, window, np.full(2, 1 - 1e-9), z.with_plain_score(), laws)
        gap = energy_of(found.rate[0] - found.rate[1], found.diffusivity[0])
        energies.append(flow.start.weights @ gap.mean(1))
    return np.nan_to_num(np.cumsum(energies), nan=1e30, posinf=1e30)


def _law_gaps(flow: Flow, other: Flow) -> Floats:
    """Returns the largest divergence between two flows' laws, up to each window's end in `flow`.

    It is E[4 - 4 sech(r / 2)] for the log ratio r, which is KL while that is small, and is bounded.
    """
    ends, gaps = np.maximum(flow.error.times[1:], other.t0), []
    times = np.unique(np.quantile(ends, np.linspace(0, 1, COMPARED_TIMES), method="higher"))
    for t, (x, weights) in zip(times, flow.quadrature(times, BLOCK, generator(0)), strict=True):
        ratio = other.log_density(t, x) - flow.log_density(t, x)
        gaps.append(weights @ (4 - 4 / np.cosh(ratio.clip(-99, 99) / 2)))
    return np.maximum.accumulate(gaps)[np.searchsorted(times, ends)]
