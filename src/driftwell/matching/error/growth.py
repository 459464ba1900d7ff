"""The error that grows through a mean field, measured between independent solves.

A flow's residual is taken against the mean field of its own law. Where that field amplifies small
errors, as near the onset of order, a flow can be consistent with itself and yet far from the truth.
Two solves then drift apart, and the gap between their mean fields is the residual that is missing.
"""

import numpy as np

from driftwell.core.arrays import Floats, generator, stack, take, to_host
from driftwell.equations.base import Equation
from driftwell.matching.error.residual_integral import Error
from driftwell.matching.paths.flow import Flow
from driftwell.matching.paths.integration import AUDIT
from driftwell.matching.paths.points import Ensemble
from driftwell.matching.paths.residual import Crowd, energy_of, residual_at
from driftwell.matching.track import Sweep

# A gap is one draw of a random size, and so counts this many times over.
SAFETY = 4.0
# Two solves may be close by chance. If their gap is this share of their residuals or more, errors
# may be growing, and it takes a third to be sure.
QUIET = 0.1
COMPARED_TIMES = 8


class Growth:
    """Compares each sweep of an interacting equation with the two before it."""

    def __init__(self, equation: Equation) -> None:
        self._equation = equation
        self._sweeps: list[Sweep] = []
        self._errors: list[Error] = []
        #: Whether enough solves have been compared for their errors to be believed.
        self.is_measured = not equation.interacts

    def add(self, sweep: Sweep) -> None:
        own, error = sweep.error.estimate, sweep.error
        for index in range(len(self._sweeps))[-2:] if self._equation.interacts else ():
            other = self._sweeps[index]
            both = own + other.error.estimate
            gaps = mean_field_gaps(self._equation, sweep.flow, other.flow)
            if gaps[-1] > QUIET * both:
                # A lasting shift, which does no further harm, would add to that energy for ever.
                gaps = np.minimum(gaps, law_gaps(sweep.flow, other.flow))
            # Each answers for the gap in proportion to its residual.
            ends, shares = sweep.error.times[1:], SAFETY * gaps / both
            error = error.at_least(ends, own * shares)
            self._errors[index] = self._errors[index].at_least(ends, other.error.estimate * shares)
            self.is_measured |= len(self._sweeps) > 1 or gaps[-1] < QUIET * both
        self._sweeps.append(sweep)
        self._errors.append(error)

    @property
    def dominates(self) -> bool:
        """Whether the last sweep's error is more than its residual."""
        return self._errors[-1].estimate > self._sweeps[-1].error.estimate

    @property
    def sweeps(self) -> list[Sweep]:
        """All so far, with errors that take the growth in."""
        return [s._replace(error=e) for s, e in zip(self._sweeps, self._errors, strict=True)]


def mean_field_gaps(equation: Equation, flow: Flow, other: Flow) -> Floats:
    """The energy of the gap between two flows' mean fields, up to each window's end in `flow`."""
    flows, weights = (flow, other), flow.start.weights
    # The same points follow both flows, so that the noise of a finite crowd cancels.
    clouds = [Ensemble.even(each.start, generator(0)).cloud for each in flows]
    times, energies = [each.start.time for each in flows], []
    for window in flow.windows:
        for k, each in enumerate(flows):
            t = max(float(window.clock.end), times[k])
            branches = range(len(each.start.parts))
            clouds[k] = stack(
                [each.move(b, take(clouds[k], b), times[k], t, AUDIT) for b in branches]
            )
            times[k] = t
        crowds = [Crowd.of(c.position, f.start.weights) for c, f in zip(clouds, flows, strict=True)]
        cloud, energy = window.pose(1.0).enter(clouds[0]), 0.0
        cloud, end = cloud._replace(score=-cloud.position), np.float64(1 - 1e-9)
        for b, weight in enumerate(weights):
            given = equation, window.branch(b), end, take(cloud, b)
            first, second = to_host([residual_at(*given, crowd) for crowd in crowds])
            gap = first.missing_rate - second.missing_rate
            energy += weight * energy_of(gap, first.stiffness).mean()
        energies.append(energy)
    return np.nan_to_num(np.cumsum(energies), nan=1e30, posinf=1e30)


def law_gaps(flow: Flow, other: Flow) -> Floats:
    """The largest divergence between two flows' laws, up to each window's end in `flow`.

    It is E[4 - 4 sech(r / 2)] for the log ratio r, which is KL while that is small, and is bounded.
    """
    ends = np.array([max(float(window.clock.end), other.start.time) for window in flow.windows])
    times = np.unique(np.quantile(ends, np.linspace(0, 1, COMPARED_TIMES), method="higher"))
    start, gaps = flow.start, np.zeros(len(times))
    for b, x in enumerate(Ensemble.even(start, generator(0)).cloud.position):
        for k, (t, points) in enumerate(zip(times, flow.trajectories(b, x, times), strict=True)):
            ratio = other.log_density(t, points) - flow.log_density(t, points)
            gaps[k] += start.weights[b] * np.mean(4 * (1 - 1 / np.cosh(ratio.clip(-99, 99) / 2)))
    return np.maximum.accumulate(gaps)[np.searchsorted(times, ends)]
