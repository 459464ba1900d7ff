"""Keeps a window so short that nothing happens between the few times at which it is looked at."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import NamedTuple

import jax
import numpy as np

from driftwell.core.arrays import Floats, Scalar, slices, take, to_host
from driftwell.equations.base import Equation
from driftwell.equations.events import (
    Path,
    events,
    just_inside,
    space_events,
    time_events,
    unseen_pulse,
)
from driftwell.matching import chebyshev
from driftwell.matching.frame import PathPoints
from driftwell.matching.paths.points import MeanField, WeightedPoints
from driftwell.matching.paths.residual import residual_at
from driftwell.matching.paths.window import Window

# A window ends after this many events at the latest. After this many such windows, a search stops.
MOST_EVENTS, MOST_FULL_SEARCHES = 1_024, 30
# If they all fall in this share of it, they are rounding noise, and cannot be told apart.
ROUNDING_SPAN = 1e-7
# A law that moves fewer widths than this overlaps itself from one check to the next.
SHORT_TRAVEL = 4.0
# In a window, the velocity is a quartic in time, to this share of its range. The networks can
# follow that. A polynomial with more terms leaves only what is too small to move the law.
FEW_TERMS, MISFIT, MANY_TERMS = 5, 3e-3, 12
NODES = (1 - np.cos(np.pi * (np.arange(20) + 0.5) / 20)) / 2
SHRINKING = 0.7

_FITS = [np.linalg.pinv(chebyshev.basis(NODES, terms)) for terms in (FEW_TERMS, MANY_TERMS)]
Rates = Callable[[Floats], Floats]


class Cut(NamedTuple):
    """A time at which a window must end, and whether the equation jumps there."""

    time: float
    is_jump: bool = False


class ChangeSearch:
    """Searches a window for jumps and pulses, by evaluating the equation at each of its events.

    It remembers what it has searched, so that a shortened window is not searched again.

    Attributes:
        has_obstacles: whether the equation may have features in space that are narrow.
    """

    def __init__(self, equation: Equation, tol: float) -> None:
        self._equation = equation
        # A miss of this many widths in a window costs under a thousandth of the tolerance.
        self._harmless = np.sqrt(tol) / 30
        in_time = time_events(equation)
        self._has_events = bool(in_time.arguments)
        # These are the events of the last search, and the last span that passed at rest.
        self._event_times, self._passed = np.empty(0), (np.nan, np.nan)
        self.has_obstacles = bool(space_events(equation).arguments)
        self._opaque, self._full_searches, self._gave_up = in_time.opaque, 0, False

    @property
    def doubts(self) -> tuple[str, ...]:
        return unseen_pulse(self._equation, self._opaque, self._gave_up)

    def cut(
        self, window: Window, tails: WeightedPoints, bulk: WeightedPoints, moves: bool
    ) -> Cut | None:
        """Returns where a window must end, or None if it is short enough.

        The points are those of the law at its start. A window whose frame `moves` is taken to
        have passed with a frame at rest.
        """
        equation, (start, end) = self._equation, map(float, window.span[:2])
        if moves:
            centres = np.stack([window.map_at(s).mean for s in (0.25, 0.5, 0.75, 1.0)], axis=1)
            travel = np.abs(window.map_at(0.0).to_z(PathPoints(centres)).position).max()
            if travel <= SHORT_TRAVEL or not (self.has_obstacles or self._has_events):
                return None
        elif self._passed[0] == start < end <= self._passed[1] or not equation.depends_on_time:
            return None
        z = tails.entering(window).with_plain_score()
        mean_field = MeanField.of(equation, bulk)
        cuts = []
        for k, weights in enumerate(tails.weights):
            rates = self._rates(window, k, take(z, k), mean_field)
            searches = (moves or self._has_events) and not self._gave_up
            found = events(equation, _path(window.component(k)), start, end) if searches else ()
            cuts.append(self._first_cut(start, end, rates, weights / weights.sum(), found))
        cut = min(filter(None, cuts), default=None)
        if not moves and not (cut and cut.is_jump):
            self._passed = start, cut.time if cut else end
        return cut

    def shortened(self, start: float, end: float, share: float) -> float:
        """Returns an earlier end for a window. An event nearby is preferred: it may be a kink."""
        latest, times = start + share * (end - start), self._event_times
        near = times[(times <= latest) & (times > start + share * (latest - start))]
        return float(near[-1]) if len(near) else latest

    def _rates(self, window: Window, k: int, z: PathPoints, mean_field: MeanField) -> Rates:
        """Returns a function of times that gives the residual dz/dt there, as (times, n, d)."""
        (equation, z), own = jax.device_put((self._equation, z)), window.component(k)

        def rates(times: Floats) -> Floats:
            local = window.span.local_time(times)
            pairs = zip(local, mean_field.samples(window, local), strict=True)
            found = to_host([residual_at(equation, own, s, z, law).rate for s, law in pairs])
            dt_ds = window.span.time_and_rate(local)[1]
            return np.nan_to_num(found, posinf=0, neginf=0) / dt_ds[:, None, None]

        return rates

    def _first_cut(
        self, start: float, end: float, rates: Rates, shares: Floats, found: Iterable[Floats]
    ) -> Cut | None:
        least = self._allowed(rates(start + NODES * (end - start)), shares, end - start)[0]
        times = []
        for sides in islice(found, MOST_EVENTS):
            if (np.abs(np.diff(rates(sides), axis=0)) > least).any():
                return Cut(float(sides[0]), is_jump=True)
            times.append(float(sides[0]))
        self._event_times, reach = np.array(times), end
        if len(times) == MOST_EVENTS:
            self._full_searches += 1
            is_flicker = times[-1] - times[0] < ROUNDING_SPAN * (end - start)
            self._gave_up = is_flicker or self._full_searches > MOST_FULL_SEARCHES
            reach = end if self._gave_up else times[-1]
        while reach - start > 1e-13 * reach and not self._is_smooth(rates, shares, start, reach):
            reach = self.shortened(start, reach, SHRINKING)
        return Cut(reach) if reach < end else None

    def _allowed(self, values: Floats, shares: Floats, span: float) -> list[Scalar]:
        """Returns how far rates may be from a polynomial of few terms, and from one of many."""
        harmless = self._harmless / span
        return [np.maximum(harmless, MISFIT * shares @ np.ptp(values, axis=0)), harmless]

    def _is_smooth(self, rates: Rates, shares: Floats, start: float, end: float) -> bool:
        """Fits polynomials at the nodes, and tries them at the ends, at each event and between."""
        values = rates(start + NODES * (end - start))
        allowed = self._allowed(values, shares, end - start)
        edges = np.r_[0, (self._event_times[self._event_times < end] - start) / (end - start), 1]
        ends = (just_inside(start, end) - start) / (end - start)
        further = np.r_[ends, edges[1:-1], (edges[1:] + edges[:-1]) / 2]
        for local_times in (NODES, *(further[rows] for rows in slices(len(further), len(NODES)))):
            found = values if local_times is NODES else rates(start + local_times * (end - start))
            for fit, most in zip(_FITS, allowed, strict=True):
                fitted = np.tensordot(chebyshev.basis(local_times, len(fit)) @ fit, values, 1)
                if (shares @ np.abs(found - fitted) > most).any():
                    return False
        return True


def _path(window: Window) -> Path:
    """Returns the path of two points in the bulk, which no symmetry singles out."""
    (means, scales), span = window.frame, window.span
    z = np.random.default_rng(0).uniform(-1, 1, (2, means.shape[1]))
    series = means[:, None] + z @ scales.mT

    def path(times: Floats) -> tuple[Floats, Floats]:
        s = span.local_time(times)
        slopes = chebyshev.slopes(s, len(series)) / span.time_and_rate(s)[1][:, None]
        values = chebyshev.basis(s, len(series))
        return np.tensordot(values, series, 1), np.tensordot(slopes, series, 1)

    return path
