"""Where windows may begin and end."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core.arrays import Array, Floats
from driftwell.core.devices import in_blocks
from driftwell.equations.base import Equation, Law
from driftwell.matching import chebyshev
from driftwell.matching.frame import Clock

# The forcing is scanned at this many even times.
SCAN = 8192
# A shorter pulse has its time among the equation's numbers, so the scan crowds in on each of them.
MOST_NUMBERS, OFFSETS = 32, np.outer([-1, 1], np.geomspace(1e-9, 1e-3, 128)).ravel()


@dataclass(frozen=True)
class Timeline:
    """`forcing` holds f at fixed points on the scanned `times`, each column scaled to its range."""

    start: float
    end: float
    time_scale: float
    longest_warp: float
    jumps: Floats
    times: Floats
    forcing: Floats

    def clock(self, t: float, length: float) -> Clock:
        """A window from t that is no longer than `length` and has a smooth forcing."""
        since = t - self.jumps[self.jumps <= t].max(initial=self.start)
        age = since + self.time_scale
        stop = self.jumps[self.jumps > t].min(initial=self.end)
        length = min(length, age * np.expm1(self.longest_warp))
        while not self._is_smooth(t, min(t + length, stop)):
            length *= 0.7
        # Share out what is left, so that the last window is no sliver.
        pieces = np.ceil((stop - t) / length / 1.1)
        end = stop if pieces <= 1 else t + ((stop - t) / 2 if pieces == 2 else length)
        return Clock(*map(np.float64, (t, end, np.log1p((end - t) / age))))

    def progress(self, t: float) -> float:
        """A guess at the share of the windows that lie before t."""
        elapsed, whole = t - self.start, self.end - self.start
        warped = np.log1p(elapsed / self.time_scale) / np.log1p(whole / self.time_scale)
        return float(elapsed / whole + warped) / 2

    def _is_smooth(self, start: float, end: float) -> bool:
        inside = (self.times > start) & (self.times < end)
        if inside.sum() < 8:
            return True
        basis = chebyshev.basis((self.times[inside] - start) / (end - start), 5)
        values = self.forcing[inside]
        return bool(np.abs(values - basis @ np.linalg.lstsq(basis, values)[0]).max() < 3e-3)


def scan_timeline(
    equation: Equation, start: float, time_scale: float, longest_warp: float, x: Floats, law: Law
) -> Timeline:
    """Looks at the equation's velocity at a few points x, with the law held still."""
    if not equation.driven:
        return Timeline(
            start, equation.t1, time_scale, longest_warp, np.empty(0), np.empty(0), np.empty((0, 1))
        )
    times = _scanned_times(equation, start)
    values = _forcing(equation, times, x, law)
    span = np.ptp(values, axis=0)
    span = np.where(span > 1e-9 * np.abs(values).max(0), span, np.inf)
    changes = np.abs(np.diff(values, axis=0) / span).max(1)
    slopes = changes / np.diff(times)
    beside = np.minimum(np.r_[0, slopes[:-1]], np.r_[slopes[1:], 0])
    cells = np.flatnonzero((changes > 1e-3) & (slopes > 20 * beside))
    jumps = np.empty(0)
    if len(cells):
        low, high = times[cells], times[cells + 1]
        for _ in range(45):
            middle = (low + high) / 2
            found = _forcing(equation, middle, x, law)
            gaps = [np.abs((found - values[side]) / span).max(1) for side in (cells, cells + 1)]
            low, high = np.where(gaps[0] < gaps[1], (middle, high), (low, middle))
        margin = 1e-9 * equation.t1
        jumps = high[(high > start + margin) & (high < equation.t1 - margin)]
    return Timeline(start, equation.t1, time_scale, longest_warp, jumps, times, values / span)


def _scanned_times(equation: Equation, start: float) -> Floats:
    leaves = (np.ravel(leaf) for leaf in jax.tree.leaves(equation))
    numbers = np.concatenate([n for n in leaves if n.dtype.kind in "if" and len(n) < SCAN])
    inside = numbers[(numbers >= start) & (numbers < equation.t1)]
    centres = np.array(list(dict.fromkeys(inside))[:MOST_NUMBERS])
    near = (centres[:, None] + equation.t1 * OFFSETS).clip(start, equation.t1)
    return np.unique(np.r_[np.linspace(start, equation.t1, SCAN), near.ravel()])


def _forcing(equation: Equation, times: Floats, x: Floats, law: Law) -> Floats:
    values = in_blocks(lambda block: _velocities(equation, block, x, law), times, SCAN)
    return np.nan_to_num(values).reshape(len(times), -1)


@jax.jit
def _velocities(equation: Equation, times: Array, x: Array, law: Law) -> Array:
    return jnp.asarray(jax.lax.map(lambda t: equation.velocity(t, x, law), times))
