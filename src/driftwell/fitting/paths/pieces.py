"""Cuts each bridge's span at the SDE's jumps and pulses, so that no step passes over one."""

from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Array, namespace
from driftwell.fitting.data.base import Rows
from driftwell.fitting.method import Pilot
from driftwell.fitting.model.sde import ParametricSDE
from driftwell.fitting.model.switches import (
    events_between,
    require_transparent,
    typical_point,
    unsearchable,
)

FEWEST_PIECES, MOST_PIECES = 4, 64
# Cuts that are nearer than this share of a span count as one.
APART = 1e-9


class Pieces(NamedTuple):
    """For each row, the shares of its span (n, k) at which pieces end, padded with ones."""

    ends: Array
    has_more: Array

    def mesh(self, steps: int) -> Array:
        """Returns the shares (steps + 1, n) at which steps meet. Every second one is a mesh too."""
        xp = namespace(self.ends)
        edges = xp.pad(self.ends, ((0, 0), (1, 0)))
        lengths = xp.diff(edges)
        least = xp.maximum(1, steps // (4 * (lengths > 0).sum(1, keepdims=True)))
        own = least * xp.pad((lengths > 0).cumsum(1), ((0, 0), (1, 0)))
        # Each piece has some pairs of steps to itself, and the rest go by length.
        places = 2 * (own + xp.round((steps // 2 - own[:, -1:]) * edges))
        done = (np.arange(steps + 1)[:, None, None] - places[:, :-1]) / xp.maximum(
            xp.diff(places), 1
        )
        return (lengths * xp.clip(done, 0, 1)).sum(-1)


class PiecesPilot(Pilot):
    """Finds up to `room` pieces in each row, from the breakpoints and, if it `searches`, events."""

    structure = ("room", "_searches")

    def __init__(self, room: int, searches: bool) -> None:
        self.room, self._searches = room, searches

    def with_room(self, room: int) -> PiecesPilot:
        return PiecesPilot(min(room, MOST_PIECES), self._searches)

    def __call__(self, sde: ParametricSDE, rows: Rows) -> Pieces:
        xp, ends = sde.backend.xp, rows.time
        begins = 0 * ends if rows.previous_time is None else rows.previous_time
        cuts, has_more = [sde.breakpoints[:, None] + 0 * ends], ends < begins
        if self._searches:
            events, has_more = events_between(sde, typical_point(sde), begins, ends, self.room)
            cuts.append(events)
        shares = xp.sort(xp.clip((xp.vstack(cuts) - begins) / (ends - begins), 0, 1).T)
        is_new = (xp.diff(shares, prepend=0.0) > APART) & (shares < 1 - APART)
        shares = xp.pad(xp.where(is_new, shares, 1), ((0, 0), (0, self.room)), constant_values=1)
        shares = xp.sort(shares)[:, : self.room]
        last = np.arange(self.room) == self.room - 1
        return Pieces(xp.where(last, 1, shares), has_more | (shares[:, -1] < 1))


def pieces_pilot(sde: ParametricSDE, rows: Rows) -> PiecesPilot | None:
    """Returns the pilot with the least room that these rows need. `sde` has known numbers."""
    if not sde.depends_on_time:
        return None
    require_transparent(sde)
    for searches in (True, False)[: 1 + sde.states_breakpoints]:
        for room in FEWEST_PIECES * 2 ** np.arange((MOST_PIECES // FEWEST_PIECES).bit_length()):
            if not (pilot := PiecesPilot(int(room), searches))(sde, rows).has_more.any():
                return pilot
    if sde.states_breakpoints:
        raise ValueError(f"at most {MOST_PIECES - 1} breakpoints may lie within one observed step")
    raise unsearchable(())


def has_short_piece(sde: ParametricSDE, end: float, share: float) -> bool:
    """Tells whether two jumps or events lie within this share of the time up to `end`."""
    rows = Rows(np.zeros(1, int), np.r_[end])
    if not (pilot := pieces_pilot(sde, rows)):
        return False
    ends = PiecesPilot(pilot.room, not sde.states_breakpoints)(sde, rows).ends
    return bool((np.diff(ends[ends < 1]) < share).any())
