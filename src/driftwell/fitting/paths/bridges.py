"""Transition densities by guided bridges, in any dimension.

The time between two points is cut into steps. The SDE is linearised along paths that join the
points, and that linear SDE steers simulated paths to the second one (Schauer, van der Meulen and
van Zanten, 2017). Their importance weights average to the density. For a linear SDE all weights
are equal and exact.
"""

import numpy as np

from driftwell.core.arrays import Array, namespace, take
from driftwell.fitting.data.base import Rows, Terms
from driftwell.fitting.method import Method, Pilot, Settings, Survey
from driftwell.fitting.model.sde import ParametricSDE
from driftwell.fitting.paths.averaging import WeightSums, extrapolated, in_row_blocks, paired_kicks
from driftwell.fitting.paths.bridge_steps import inner_step, last_step, steered
from driftwell.fitting.paths.linear_guide import Ends, Guide, between, guide_along
from driftwell.fitting.paths.noise import MOST_POINTS, Noise
from driftwell.fitting.paths.pieces import Pieces

# So many pairs of opposite paths are simulated at a time, at most. The guide averages over so many.
MOST_PAIRS, REFERENCE_PAIRS = 16, 4
# The guides of one block of rows hold about so many numbers in each of their fields.
NUMBERS_AT_A_TIME = 2**21


class GaussianLaw(Method):
    """Is exact for a linear SDE with constant coefficients, from a point or a Gaussian."""

    runs_on_host = True

    def __str__(self) -> str:
        return "the exact Gaussian law"

    def terms(self, sde: ParametricSDE, rows: Rows, survey: Survey, settings: Settings) -> Terms:
        def of_block(rows: Rows) -> Terms:
            ends = _ends(sde, rows)[0]
            return Terms(guide_along(sde, ends, _line(ends, 1, 1), 1).log_density, 0 * rows.time)

        return in_row_blocks(of_block, rows, NUMBERS_AT_A_TIME // sde.dim**2)


class Bridges(Method):
    """Serves the steps of a series, and samples of a law whose start is a point or a Gaussian."""

    numbers, structure, runs_on_host = ("_noise",), ("_steps", "_pairs", "_rounds"), True

    def __init__(self, noise: Noise, steps: int, paths: int, pilot: Pilot | None) -> None:
        self.pilot = pilot
        self._noise, self._steps, self._pairs = noise, steps, min(paths // 2, MOST_PAIRS)
        self._rounds = paths // 2 // self._pairs

    def __str__(self) -> str:
        return f"{2 * self._pairs * self._rounds} guided bridges of {self._steps} steps"

    def terms(self, sde: ParametricSDE, rows: Rows, survey: Survey, settings: Settings) -> Terms:
        fitting = NUMBERS_AT_A_TIME // (self._steps * sde.dim**2) + 1
        size = min(MOST_POINTS // self._pairs, fitting)
        return in_row_blocks(lambda block: self._block(sde, *block), (rows, survey.found), size)

    def _block(self, sde: ParametricSDE, rows: Rows, pieces: Pieces | None) -> Terms:
        backend, xp, (ends, log_stretch) = sde.backend, sde.backend.xp, _ends(sde, rows)
        ends = ends._replace(mesh=pieces and pieces.mesh(self._steps))

        def run(number: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            """The first run only finds paths to linearise along. The second is the coarse one."""
            reference, logs, _ = state
            steps, rounds = self._steps >> (number < 2), xp.where(number == 0, 1, self._rounds)
            guide = guide_along(sde, ends, reference, steps)

            def one_round(
                round_: Array, found: tuple[WeightSums, Array]
            ) -> tuple[WeightSums, Array]:
                key = rows.number[0], xp.minimum(number, 1), round_
                weights, paths = self._paths(sde, ends, guide, steps, key, found[1])
                return found[0].with_pairs(weights), paths

            empty = WeightSums.empty(0 * rows.time), 0 * reference
            sums, paths = backend.fori_loop(0, rounds, one_round, empty)
            places = np.arange(self._steps + 1) / 2
            reference = backend.cond(number == 0, lambda: between(paths, places), lambda: reference)
            return (
                reference,
                backend.put(logs, number, sums.log_mean(rounds * self._pairs)),
                guide.other_turns,
            )

        state = (
            _line(ends, self._steps, 2 * REFERENCE_PAIRS),
            xp.zeros((3, len(rows.time))),
            0 * rows.time,
        )
        _, logs, turns = backend.fori_loop(0, 3, run, state)
        doubt = xp.maximum(xp.tanh(turns), pieces.has_more if pieces else 0)
        return Terms(extrapolated(logs[1], logs[2]) + turns - log_stretch, doubt)

    def _paths(
        self, sde: ParametricSDE, ends: Ends, guide: Guide, steps: Array, key: tuple, kept: Array
    ) -> tuple[Array, Array]:
        """Returns one round's log weights, and `kept` with some of its paths written into it."""
        backend, xp = sde.backend, sde.backend.xp
        shape = len(ends.time), self._pairs, sde.dim
        chosen = np.r_[:REFERENCE_PAIRS, self._pairs : self._pairs + REFERENCE_PAIRS]

        def step(k: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            x, logs, kept = state
            kicks = paired_kicks(self._noise, key, shape, steps < self._steps, k)
            x, gain = inner_step(sde, *ends.step(k, steps), take(guide.steps, k), x, kicks)
            return x, logs + gain, backend.put(kept, k + 1, x[:, chosen])

        x = xp.repeat(ends.mean[:, None], 2 * self._pairs, 1)
        logs = xp.zeros(x.shape[:2])
        if guide.start is not None:
            shift, logs = steered(guide.start, x, paired_kicks(self._noise, key, shape, False, -1))
            x = sde.walls.reflect(x + shift)
        x, logs, kept = backend.fori_loop(
            0, steps - 1, step, (x, logs, backend.put(kept, 0, x[:, chosen]))
        )
        last = *ends.step(steps - 1, steps), take(guide.steps, steps - 1)
        return logs + last_step(sde, *last, x, ends.target), backend.put(
            kept, steps, ends.target[:, None]
        )


def _line(ends: Ends, steps: int, copies: int) -> Array:
    xp = namespace(ends.target)
    return xp.repeat(xp.linspace(ends.mean, ends.target, steps + 1)[:, :, None], copies, 2)


def _ends(sde: ParametricSDE, rows: Rows) -> tuple[Ends, Array]:
    """Also returns what is to be taken off each log density."""
    xp, (target, log_stretch) = sde.backend.xp, sde.at_rest(rows.time, rows.x)
    if rows.previous_x is None:
        start = sde.start.as_gaussian()
        assert start is not None
        time, mean, factor = 0 * rows.time, start[0] + 0 * target, start[1] + 0 * target[:, None]
    else:
        time, factor = rows.previous_time, None
        mean = sde.at_rest(time, rows.previous_x)[0]
    span = rows.time - time
    if sde.walls.wraps.any():
        # The path is taken round each circle as often as the drift suggests.
        pace = (sde.coefficients(time, mean).drift + sde.coefficients(rows.time, target).drift) / 2
        turns = xp.round((mean + span[:, None] * pace - target) / sde.walls.period)
        target = target + sde.walls.wraps * turns * sde.walls.period
    is_inside = sde.walls.contains(target) & sde.walls.contains(mean)
    return Ends(time, span, mean, factor, target), xp.where(is_inside, log_stretch, np.inf)
