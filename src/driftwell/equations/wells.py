"""Finds the wells of a potential with sharp ridges, such as a mixture's negative log density."""

from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.equations.drift_diffusion import DriftDiffusion
from driftwell.equations.first_step import start_of
from driftwell.equations.rates import drift_at, drift_rates, force_at, is_reversible

# So many points of the start descend, for at most so many steps.
POINTS, MOST_STEPS = 512, 300
MOST_WELLS = 32
# A point has arrived once a step gains this little, and two are in one well if this close, in nats.
ARRIVED, SAME_WELL = 1e-10, 1e-2
# The potential is integrated on so many points between two wells, since a ridge can be sharp.
NODES = 2_048
# Curvatures are differences over this share of a well's width.
OFFSET = 1e-3
# A ridge is sharp if it curves this many times more than its well. A quartic's curves half as much.
SHARP = 3.0


class Wells(NamedTuple):
    """Near each well, the steady log p = peak - (x - mean) . precision (x - mean) / 2."""

    means: Floats  # (k, d)
    precisions: Floats  # (k, d, d)
    peaks: Floats  # (k,)

    def neighbours(self) -> tuple[Floats, Floats]:
        """Returns the way from each well to the nearest, and its length in standard deviations."""
        gaps = self.means - self.means[:, None]
        lengths = np.sqrt((gaps @ self.precisions * gaps).sum(2))
        nearest = np.arange(len(gaps)), lengths.argsort(1)[:, 1]
        return gaps[nearest], lengths[nearest]


def wells_of(equation: DriftDiffusion) -> Wells | None:
    """Returns None unless the start falls into a few wells, with sharp ridges between them."""
    varies = equation.depends_on_time or equation.diffusion.depends_on_state
    if varies or not equation.domain.is_whole_space:
        return None
    x = start_of(equation, 1.0, may_unroll=False).draw(np.random.default_rng(0), POINTS)
    if not is_reversible(equation, 0.0, x):
        return None
    with np.errstate(all="ignore"):
        if (found := _distinct_minima(equation, x)) is None:
            return None
        means, times = found
        widths = np.sqrt(times[:, None] * equation.diffusion.diagonals_at(0.0, means))
        precisions = np.array(
            [_curvature(equation, *each) for each in zip(means, widths, strict=True)]
        )
        peaks = np.array([_slopes(equation, means[0], mean - means[0]).mean() for mean in means])
    scaled = np.nan_to_num(precisions * widths[:, None] * widths[:, :, None])
    is_well = (np.linalg.eigvalsh(scaled)[:, 0] > OFFSET) & np.isfinite(peaks)
    wells = Wells(means[is_well], precisions[is_well], peaks[is_well])
    return wells if is_well.sum() > 1 and _has_sharp_ridges(equation, wells) else None


def _has_sharp_ridges(equation: DriftDiffusion, wells: Wells) -> bool:
    gaps, lengths = wells.neighbours()
    slopes = [_slopes(equation, *each) for each in zip(wells.means, gaps, strict=True)]
    return bool(np.median(NODES * np.diff(slopes).max(1) / lengths**2) > SHARP)


def _distinct_minima(equation: DriftDiffusion, x: Floats) -> tuple[Floats, Floats] | None:
    """Descends in Barzilai and Borwein's steps. It also returns a relaxation time of each well."""
    metric = np.linalg.inv(equation.diffusion.matrices_at(0.0, x[:1])[0])
    rate = max(drift_rates(equation, 0.0, x).mean(), 1 / equation.t1)
    times, drift = np.full(len(x), 0.1 / rate), drift_at(equation, 0.0, x)
    for _ in range(MOST_STEPS):
        pull = (drift @ metric * drift).sum(1)
        if not (is_moving := times * pull > ARRIVED).any():
            break
        x = x + (is_moving * times)[:, None] * drift
        last, drift = drift, drift_at(equation, 0.0, x)
        # A step at most doubles, so that few points leap out of their own basin.
        growth = 1 / np.maximum(1 - (drift @ metric * last).sum(1) / pull, 0.5)
        times = np.where(is_moving, times * growth, times)
    is_left, chosen = times * pull <= ARRIVED, list[int]()
    while is_left.any() and len(chosen) <= MOST_WELLS:
        chosen.append(k := int(is_left.argmax()))
        is_left &= ((x - x[k]) @ metric * (x - x[k])).sum(1) > SAME_WELL * times[k]
    return (x[chosen], times[chosen]) if 1 < len(chosen) <= MOST_WELLS else None


def _curvature(equation: DriftDiffusion, mean: Floats, widths: Floats) -> Floats:
    steps = np.diag(OFFSET * widths)
    before, after = (force_at(equation, 0.0, mean + sign * steps) for sign in (-1, 1))
    slopes = (before - after) / (2 * OFFSET * widths[:, None])
    return (slopes + slopes.T) / 2


def _slopes(equation: DriftDiffusion, start: Floats, gap: Floats) -> Floats:
    """Returns the steady log density's slope along a line, for a length of one."""
    line = start + (np.arange(NODES)[:, None] + 0.5) / NODES * gap
    return force_at(equation, 0.0, line) @ gap
