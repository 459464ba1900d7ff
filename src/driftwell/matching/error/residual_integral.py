"""The error of a flow, measured on paths and at times that training never saw."""

from dataclasses import dataclass

import numpy as np

from driftwell.core.arrays import Floats, concatenate, take
from driftwell.equations.base import Equation
from driftwell.equations.drift_diffusion import DriftDiffusion
from driftwell.equations.start import Start
from driftwell.matching.error.tail_forces import unseen_force
from driftwell.matching.frame import Cloud
from driftwell.matching.paths.flow import Flow
from driftwell.matching.paths.integration import BLOCK
from driftwell.matching.paths.points import Ensemble, carry_branches
from driftwell.matching.paths.residual import Crowd, energy_of, residual_at
from driftwell.matching.paths.window import Window

# Standard errors added to the bound's mean.
CONFIDENCE = 3.0
# A path's residual counts in full up to about this size, and logarithmically beyond. A larger
# one comes from ripples in the score, which barely change the density.
SATURATION = 0.1
# Float32 networks and the integrator's tolerance leave about this much in any result.
ROUNDING = 1e-12


@dataclass(frozen=True, repr=False)
class Error:
    """How far a solution is from the truth, as a KL divergence in nats.

    `bounds` and `estimates` hold the figures reached by each of `times`.
    """

    times: Floats
    bounds: Floats | None
    estimates: Floats

    @property
    def kl_bound(self) -> float | None:
        """An upper confidence limit on KL(solution, truth) at the worst time, if one exists."""
        return None if self.bounds is None else float(self.bounds.max())

    @property
    def estimate(self) -> float:
        """A figure from the same residual that exists for every equation."""
        return float(self.estimates.max())

    @property
    def figure(self) -> float:
        """What `tol` is compared with: the bound if there is one, or else the estimate."""
        return self.estimate if self.kl_bound is None else self.kl_bound

    def at(self, times: Floats) -> dict[str, Floats]:
        """The figures that hold at `times`: those of the next window's end."""
        reached = np.searchsorted(self.times, times)
        bounds = {} if self.bounds is None else {"kl_bound": self.bounds[reached]}
        return bounds | {"error_estimate": self.estimates[reached]}

    def tightened(self, times: Floats, bounds: Floats) -> "Error":
        """Takes in another bound, which is known at some of `self.times` and at the last."""
        assert self.bounds is not None
        other = np.maximum.accumulate(bounds)[np.searchsorted(times, self.times)]
        least = np.minimum(self.bounds, other)
        return Error(self.times, least, np.minimum(self.estimates, least))

    def at_least(self, times: Floats, estimates: Floats) -> "Error":
        """Takes in a further error, which never falls, and is known at other `times`."""
        other = estimates[np.searchsorted(times, self.times).clip(max=len(times) - 1)]
        return Error(self.times, self.bounds, np.maximum(self.estimates, other))

    def __repr__(self) -> str:
        bound = "None" if self.kl_bound is None else f"{self.kl_bound:.2g}"
        return f"Error(kl_bound={bound}, estimate={self.estimate:.2g})"


class Audit:
    """Integrates the residual along its own paths, window by window."""

    def __init__(
        self, equation: Equation, start: Start, rng: np.random.Generator, blocks: int, times: int
    ) -> None:
        self._equation, self._branch_weights, self._rng = equation, start.weights, rng
        self._times_in_window = times
        self._paths = Ensemble.wide(start, rng, blocks * BLOCK)
        self._peers = Ensemble.even(start, rng) if equation.interacts else None
        self._integrals = np.zeros((2, *self._paths.weights.shape))
        self._history = [(start.time, ROUNDING, ROUNDING)]
        self._start = start

    @property
    def error(self) -> Error:
        times, bounds, estimates = np.array(self._history).T
        first, bounded = self._start.error, self._equation.has_bound and self._start.certain
        return Error(times, first + bounds if bounded else None, first + estimates)

    def add(self, window: Window) -> None:
        cloud = window.pose(0.0).enter(self._paths.cloud)
        blocks = cloud.position.shape[1] // BLOCK
        # Stratified at random, so that each path's sum is an unbiased integral over time.
        shifts = (self._rng.permutation(blocks) + self._rng.random(blocks)) / blocks
        ends = []
        for index, shift in enumerate(shifts):
            rows = slice(None), slice(index * BLOCK, (index + 1) * BLOCK)
            block, s = take(cloud, rows), 0.0
            for phase in (np.arange(self._times_in_window) + shift) / self._times_in_window:
                block, s = self._carried(window, block, rows, s, phase), phase
                crowd = (
                    self._peers.crowd(window, s, self._branch_weights) if self._peers else Crowd()
                )
                for b in range(len(self._branch_weights)):
                    found = residual_at(self._equation, window.branch(b), s, take(block, b), crowd)
                    energies = np.array([found.bound_energy, found.energy])
                    self._integrals[:, b, rows[1]] += energies / self._times_in_window
            ends.append(self._carried(window, block, rows, s, 1.0))
        self._paths = self._paths._replace(cloud=window.pose(1.0).leave(concatenate(ends, axis=1)))
        self._peers = self._peers and self._peers.through(window)
        self._charge_unseen_force(window, found.stiffness)
        self._history.append((float(window.clock.end), *self._summary()))

    def wrap(self, flow: Flow) -> None:
        """Goes on around the circles, from the end of an unrolled flow."""
        self._paths = self._paths.wrapped(flow, flow.end)

    def _charge_unseen_force(self, window: Window, stiffness: Floats) -> None:
        equation, pose = self._equation, window.pose(1 - 1e-9)
        if self._peers and isinstance(equation, DriftDiffusion) and equation.has_pair_force:
            force = unseen_force(
                equation, pose.time, self._peers, self._paths, self._branch_weights
            )
            energies = energy_of(pose.pace * pose.inverse @ force, np.asarray(stiffness))
            self._integrals[1] += energies[:, None]

    def _carried(
        self, window: Window, block: Cloud, rows: tuple[slice, slice], s_from: float, s_to: float
    ) -> Cloud:
        """A path that is followed badly counts as an error of the flow: d^2 / 2 for d widths."""
        block, misses = carry_branches(window, block, s_from, s_to)
        self._integrals[:, *rows] += np.minimum(misses, 1e50) ** 2 / 2
        return block

    def _summary(self) -> tuple[float, float]:
        exact, floored = np.nan_to_num(self._integrals, nan=1e100, posinf=1e100)
        # KL is convex, so a mixture's is at most the weighted sum of its branches'.
        bounds = self._branch_weights @ (self._paths.weights * exact)
        estimates = self._branch_weights @ (self._paths.weights * np.log1p(floored / SATURATION))
        return upper_limit(bounds), SATURATION * estimates.mean() + ROUNDING


def upper_limit(values: Floats) -> float:
    """An upper confidence limit on the mean."""
    return float(values.mean() + CONFIDENCE * values.std() / np.sqrt(len(values)) + ROUNDING)
