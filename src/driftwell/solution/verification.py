"""Compares a solution's draws with an independent simulation."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from driftwell.core import checks
from driftwell.core.arrays import Floats, Rng
from driftwell.core.errors import warn_of_shortfall
from driftwell.equations.drift_diffusion import DriftDiffusion
from driftwell.equations.fokker_planck import between_fixed_walls
from driftwell.equations.paths.absorbed_paths import simulate_survivors
from driftwell.equations.paths.simulated_paths import paths_of
from driftwell.equations.paths.simulation import TooStiffError, simulate
from driftwell.solution.result import Result

# Slanted directions show errors in the dependence between coordinates.
RANDOM_DIRECTIONS = 16
FALSE_ALARM_RATE = 1e-3
# The probabilities that are compared, from each end of each direction.
LEVELS = np.geomspace(2e-4, 0.5, 20)
# A KL divergence overlooks a rare event. Its probability must be right to this times sqrt(tol),
# which is a fifth at the usual tolerance.
TAIL_ALLOWANCE = 6.0
# Student's t for eight replicas, at about the false alarm rate.
REPLICA_ERRORS = 6.0
# A simulation that leaves a probability this uncertain confirms nothing.
LARGEST_DOUBT = 0.15
MOST_SIMULATION_STEPS = 300_000
# The compared times are these shares of the horizon, or of the time until so little mass is left.
SHARES, LEAST_SURVIVAL = np.array([0.03, 0.1, 0.25, 0.5, 1]), 0.15


@dataclass(frozen=True, repr=False)
class Verification:
    """Gaps between a solution and a simulation, the worst over directions, at each of `times`.

    Attributes:
        distances: Kolmogorov-Smirnov distances, along the axes and random directions.
        mean_errors: gaps between means, in standard deviations.
        sd_errors: relative gaps between standard deviations.
        noise: the distance that sampling alone exceeds once in a thousand checks.
        allowance: the distance that a KL divergence of `tol` permits, by Pinsker's inequality.
        finding: in words, the worst gap that noise and `tol` do not explain, or None.
        is_conclusive: False if the simulation is too noisy, or its step too coarse, to tell.
    """

    times: Floats
    distances: Floats
    mean_errors: Floats
    sd_errors: Floats
    noise: float
    allowance: float
    finding: str | None
    is_conclusive: bool

    @property
    def distance(self) -> float:
        return float(self.distances.max())

    @property
    def moment_error(self) -> float:
        """The worst of `mean_errors` and `sd_errors`."""
        return float(max(self.mean_errors.max(), self.sd_errors.max()))

    @property
    def agrees(self) -> bool:
        """Whether the simulation confirms the means, spreads and probabilities, tails included."""
        return self.is_conclusive and self.finding is None

    def __bool__(self) -> bool:
        return self.agrees

    def __repr__(self) -> str:
        finding = f", finding={self.finding!r}" if self.finding else ""
        return (
            f"Verification(agrees={self.agrees}, distance={self.distance:.3f}, "
            f"noise={self.noise:.3f}, mean_error={self.mean_errors.max():.3f}, "
            f"sd_error={self.sd_errors.max():.3f}{finding})"
        )


class _Average(NamedTuple):
    """Some statistic's mean over the solution's draws, and over each replica of the simulation."""

    name: str
    own: float
    replicas: Floats
    spread: float
    is_probability: bool = False

    @property
    def doubt(self) -> float:
        """The noise that a mean field shares out among all paths of a replica."""
        count = len(self.replicas)
        return REPLICA_ERRORS * self.replicas.std() / np.sqrt(count - 1) if count > 1 else 0.0

    def excess(self, tol: float, sampling_noise: float) -> float:
        """Divides the gap by what is allowed. A KL divergence shifts a mean by sqrt(2 KL) sd."""
        simulated, allowed = self.replicas.mean(), np.sqrt(2 * tol) * self.spread
        if self.is_probability:
            allowed = min(allowed, TAIL_ALLOWANCE * np.sqrt(tol) * max(self.own, simulated))
        noise = max(sampling_noise * self.spread, self.doubt)
        return abs(self.own - simulated) / (allowed + noise + 1e-300)


def verify(result: Result, sde: DriftDiffusion, n: int | None, rng: Rng) -> Verification:
    """Compares with a simulation, and refines that while a gap shrinks with its time step."""
    n = paths_of(sde).usual_count(sde.dim) if n is None else checks.count("n", n, 100, 10**6)
    gap = np.inf
    for fineness in (1, 4, 16):
        check = compare_with_simulation(result, sde, n, rng, MOST_SIMULATION_STEPS, fineness)
        if not check.finding or check.moment_error > gap / 2:
            break
        gap = check.moment_error
    else:
        check = replace(check, is_conclusive=False)
    if not check.is_conclusive:
        warn_of_shortfall(
            "verify cannot tell: the gap still shrinks with the simulation's own step."
            if check.finding
            else "verify cannot tell: the interaction amplifies the simulation's own noise to "
            f"{check.noise:.2f} in probability. Raise n."
        )
    return check


def compare_with_simulation(
    result: Result, sde: DriftDiffusion, n: int, rng: Rng, most_steps: int, fineness: int = 1
) -> Verification:
    """Simulates n paths once, with `fineness` times the usual steps, and compares at five times."""
    path, sde = result.path.between_fixed_walls(), between_fixed_walls(sde)
    if sde.loses_mass:
        return _compare_survivors(replace(result, path=path), sde, n, rng, most_steps, fineness)
    times = np.minimum(path.t0 + (path.t1 - path.t0) * SHARES, path.t1)
    simulated = simulate(sde, times, n, rng, fineness * most_steps, path.error.times[1:], fineness)
    own_rng = np.random.default_rng([rng.integers(2**31)])
    own = path.snapshots(times, simulated[0, ..., 0].size, own_rng)
    return compare(times, own, simulated, result.names, result.tol, rng)


def _compare_survivors(
    result: Result, sde: DriftDiffusion, n: int, rng: Rng, most_steps: int, fineness: int
) -> Verification:
    """Compares the mass that is left, and its law, while there is enough of it."""
    path = result.path
    known = np.union1d(np.linspace(path.t0, path.t1, 1_001), path.error.times)
    left = np.array([path.fates(t)[0] for t in known])
    if sde.interacts or left.max() > 1 + 1e-6:
        raise TooStiffError(
            "paths that end cannot be simulated with an interaction, or with growth"
        )
    end = known[max(1, int(np.sum(left >= LEAST_SURVIVAL)) - 1)]
    times = path.t0 + (end - path.t0) * SHARES
    survivors = simulate_survivors(sde, times, n, rng, fineness * most_steps, fineness)
    count, own_rng = min(map(len, survivors)), np.random.default_rng([rng.integers(2**31)])
    simulated = np.array([x[None, :count] for x in survivors])
    check = compare(
        times, path.snapshots(times, count, own_rng), simulated, result.names, result.tol, rng
    )
    own, shares = (
        np.array([path.fates(t)[0] for t in times]),
        np.array(list(map(len, survivors))) / n,
    )
    gaps = np.abs(own - shares) / np.sqrt(np.abs(own * (1 - own)) + 1 / n)
    check = replace(check, mean_errors=np.maximum(check.mean_errors, gaps))
    if gaps.max() <= np.sqrt(2 * result.tol) - special.ndtri(FALSE_ALARM_RATE / 10) / np.sqrt(n):
        return check
    k = gaps.argmax()
    finding = (
        f"at t = {times[k]:.4g}, the mass that is left is {own[k]:.4g} in the solution "
        f"and {shares[k]:.4g} in the simulation"
    )
    return replace(check, finding=finding)


def compare(
    times: Floats, own: Floats, simulated: Floats, names: tuple[str, ...], tol: float, rng: Rng
) -> Verification:
    """Compares draws `own` (times, n, d) with `simulated` (times, replicas, n / replicas, d)."""
    _, n, dim = own.shape
    slanted = rng.standard_normal((RANDOM_DIRECTIONS * (dim > 1), dim))
    labels = [*names, *["a blend of the variables"] * len(slanted)]
    rows, averages = [], []
    for t, a, replicas in zip(times, own, simulated, strict=True):
        b = replicas.reshape(-1, dim)
        widths = b.std(0)
        distance = 0.0
        for label, direction in zip(labels, np.r_[np.eye(dim), slanted / widths], strict=True):
            first, second = np.sort(a @ direction), np.sort(replicas @ direction)
            distance = max(distance, _distance(first, np.sort(second, axis=None)))
            averages += [(t, average) for average in _averages(label, first, second)]
        mean_error = (np.abs(a.mean(0) - b.mean(0)) / widths).max()
        rows.append((distance, mean_error, np.abs(a.std(0) / widths - 1).max()))
    sampling_noise = -special.ndtri(FALSE_ALARM_RATE / 2 / len(averages)) * np.sqrt(2 / n)
    t, worst = max(averages, key=lambda pair: pair[1].excess(tol, sampling_noise))
    finding = None
    if worst.excess(tol, sampling_noise) > 1:
        finding = (
            f"at t = {t:.4g}, {worst.name} is {worst.own:.4g} in the solution "
            f"and {worst.replicas.mean():.4g} in the simulation"
        )
    doubt = max(average.doubt for _, average in averages if average.is_probability)
    noise = max(doubt, np.sqrt(np.log(2 * len(times) * len(labels) / FALSE_ALARM_RATE) / n))
    distances, mean_errors, sd_errors = np.array(rows).T
    verdict = finding, bool(finding or doubt <= LARGEST_DOUBT)
    margins = float(noise), float(np.sqrt(tol / 2))
    return Verification(times, distances, mean_errors, sd_errors, *margins, *verdict)


def _distance(first: Floats, second: Floats) -> float:
    """Returns the Kolmogorov-Smirnov distance between two sorted sets of one size."""
    ranks = np.searchsorted(second, first) - np.arange(len(first))
    return max(ranks.max(), 1 - ranks.min()) / len(first)


def _averages(label: str, own: Floats, replicas: Floats) -> Iterator[_Average]:
    """Yields the mean, the variance and tail probabilities of sorted values along a direction."""
    both = np.sort(np.r_[own, replicas.ravel()], kind="stable")
    centre = both.mean()
    yield _Average(f"the mean of {label}", own.mean(), replicas.mean(1), both.std())
    first, second, squares = ((x - centre) ** 2 for x in (own, replicas, both))
    yield _Average(f"the variance of {label}", first.mean(), second.mean(1), squares.std())
    ranks = (LEVELS * len(both)).astype(int)
    for side, limits in (("<", both[ranks]), (">", both[-1 - ranks])):
        below = [np.searchsorted(x, limits) / len(x) for x in (own, *replicas)]
        shares = np.array(below) if side == "<" else 1 - np.array(below)
        for limit, share, others in zip(limits, shares[0], shares[1:].T, strict=True):
            level = (share + others.mean()) / 2
            spread = np.sqrt(level * (1 - level))
            yield _Average(f"P({label} {side} {limit:.4g})", share, others, spread, True)
