"""Steps through time where the operator changes, with time itself or through a mean field."""

from collections import deque
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from scipy import integrate, sparse

from driftwell.core.arrays import Floats
from driftwell.equations.events import just_inside
from driftwell.grid.history import History
from driftwell.grid.limits import Meter, Unresolved
from driftwell.grid.steps.generator import Generator
from driftwell.grid.steps.krylov import FACTOR_COST, SOLVE_COST, factorised

# A spline needs some steps between two stops, and a piece is compressed at this many.
LEAST_STEPS, PIECE_STEPS = 8, 48
# The steppers control an error of lower order than they make, so this power of `tol` is enough.
ORDER_RATIO = 0.75
# One evaluation of the equation costs this many products with its matrix.
RATE_COST = 6


def stepped_pieces(
    generator: Generator, y: Floats, stops: Floats, tol: float, implicit: bool, meter: Meter
) -> Iterator[History]:
    """Yields y between the first and the last of the `stops`. No step crosses one of them."""
    is_apart = np.diff(stops[:-1], prepend=-np.inf) > 1e4 * np.spacing(stops[:-1])
    for start, end in pairwise(np.r_[stops[:-1][is_apart], stops[-1]]):
        times, rows = [start], [y]
        for t, y in _steps(generator, rows[0], start, end, tol, implicit, meter):
            times.append(t)
            rows.append(y)
            if len(times) == PIECE_STEPS + LEAST_STEPS:
                whole = np.array(times[:PIECE_STEPS]), np.array(rows[:PIECE_STEPS])
                yield History.compressed(*whole, tol / 100)
                del times[: PIECE_STEPS - 1], rows[: PIECE_STEPS - 1]
        yield History.compressed(np.array(times), np.array(rows), tol / 100)


def _steps(
    generator: Generator,
    y: Floats,
    start: float,
    end: float,
    tol: float,
    implicit: bool,
    meter: Meter,
) -> Iterator[tuple[float, Floats]]:
    """The stepper's own time runs from 0 to 1, so that no units matter."""
    span, inside = end - start, just_inside(start, end)

    def rate(s: float, y: Floats) -> Floats:
        meter.spend(len(y), RATE_COST + SOLVE_COST * implicit)
        return span * generator.rate(float(np.clip(start + s * span, *inside)), y)

    def jacobian(s: float, y: Floats) -> object:
        meter.spend(len(y), FACTOR_COST / 3)
        return span * generator.matrix(float(np.clip(start + s * span, *inside)), y)

    known = deque[tuple[Floats, object]](maxlen=4)

    def factors(matrix: sparse.csc_array) -> object:
        """SciPy asks for the same factors again at each step that `max_step` has cut short."""
        for entries, found in known:
            if np.array_equal(entries, matrix.data):
                return found
        meter.spend(len(y), 1.5 * FACTOR_COST)
        known.append((matrix.data, factorised(matrix)))
        return known[-1][1]

    rtol = tol**ORDER_RATIO
    options = {"rtol": rtol, "atol": rtol / len(y), "max_step": 1 / LEAST_STEPS}
    options["first_step"] = options["max_step"]
    if implicit:
        stepper = integrate.Radau(rate, 0.0, y, 1.0, jac=jacobian, **options)
        stepper.lu = factors
    else:
        stepper = integrate.RK45(rate, 0.0, y, 1.0, **options)
    while stepper.status == "running":
        if stepper.step():
            raise Unresolved("its time steps shrink without end")
        meter.steps += 1
        if stepper.status == "finished":
            yield end, stepper.y
        # A last sliver of a step would make the spline ring.
        elif 1 - stepper.t > 0.05 * stepper.step_size:
            yield start + stepper.t * span, stepper.y
