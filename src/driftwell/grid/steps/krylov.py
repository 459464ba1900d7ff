"""Applies exp(t A) for all t in a span at once, by Arnoldi's method.

Up to two dimensions it runs on (1 - shift A)^-1, so that no stiffness matters. In three, where a
factorisation would cost too much, it runs on A.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import SuperLU, splu

from driftwell.core.arrays import Floats, slices
from driftwell.core.threads import compiled_code_threads, core_count
from driftwell.grid.history import History, spline_through
from driftwell.grid.limits import Meter, Unstable

# A subspace has at most so many vectors, with A and with the inverse, and so many numbers in all.
MOST_VECTORS, MOST_NUMBERS = (48, 120), 4e7
# A subspace is tested each time that it has grown by this many vectors, or by this share.
TEST_EVERY, TEST_SHARE = 12, 0.2
# Early in a span, the error may be up to this many times larger.
EARLY_SLACK = 100.0
# The shift is this share of the span that is aimed at.
SHIFT = 1 / 40
# Times are sampled evenly within each of so many octaves, and more densely if a spline needs that.
OCTAVES, LEAST_SAMPLES, MOST_SAMPLES = 5, 8, 256
# A solve and a factorisation cost this many products with A.
SOLVE_COST, FACTOR_COST = 8, 200


def exponential_pieces(
    matrix: sparse.csr_array,
    masses: Floats,
    y: Floats,
    start: float,
    end: float,
    tol: float,
    implicit: bool,
    meter: Meter,
) -> Iterator[History]:
    """Yields y from `start` to `end`, with an error of about `tol` in all its entries together.

    `masses` is the diagonal of the mass matrix.
    """
    t, span = start, end - start
    # Diffusion is symmetric in these units, which keeps the subspace's rates stable.
    units = np.ones(len(y)) if implicit else np.sqrt(masses)
    if not implicit:
        blocks = _row_blocks(sparse.diags_array(1 / units) @ matrix @ sparse.diags_array(units))
    # Errors are spread over more entries than y is, and this allows for that.
    tol /= np.abs(y).sum() + np.linalg.norm(units) * np.linalg.norm(y / units) / 4
    while t < end:
        if not np.abs(y).sum() < 10:
            raise Unstable("ripples grow on every mesh")
        span = end - t if span > 0.7 * (end - t) else span
        with compiled_code_threads() as threads:
            shift = SHIFT * span * implicit
            if implicit:
                meter.spend(len(y), FACTOR_COST)
                step = partial(_solve, factorised(sparse.eye_array(len(y)) - shift * matrix))
            else:
                step = partial(_multiply, blocks, threads)
            piece, span = _longest_piece(step, shift, y / units, span, tol, meter)
        if piece is None:
            if not span > 1e-12 * end:
                raise Unstable("its time steps shrink without end")
            continue
        reached = end if piece.times[-1] >= (end - t) * (1 - 1e-12) else t + piece.times[-1]
        yield History(np.r_[t + piece.times[:-1], reached], piece.coefficients, piece.basis * units)
        y, t, span = piece.coefficients[-1] @ piece.basis * units, reached, 2 * (reached - t)


def _row_blocks(matrix: sparse.csr_array) -> list[tuple[slice, sparse.csr_array]]:
    """Products are limited by memory, so the indices are short and each core takes some rows."""
    matrix = sparse.csr_array((matrix.data, *sparse.safely_cast_index_arrays(matrix)), matrix.shape)
    size = -(-matrix.shape[0] // core_count())
    return [(rows, matrix[rows]) for rows in slices(matrix.shape[0], size)]


def _multiply(
    blocks: list[tuple[slice, sparse.csr_array]], threads: Executor, known: Floats, new: Floats
) -> Floats:
    """Writes to `new` what A adds to the `known` vectors, and returns its parts along those."""

    def projected(rows: slice, block: sparse.csr_array) -> Floats:
        new[rows] = block @ known[-1]
        return known[:, rows] @ new[rows]

    def subtracted(rows: slice, _: sparse.csr_array) -> None:
        new[rows] -= parts @ known[:, rows]

    def on_all(function: Callable[..., Any]) -> list[Any]:
        others = [threads.submit(function, *block) for block in blocks[1:]]
        return [function(*blocks[0]), *(job.result() for job in others)]

    parts = np.sum(on_all(projected), 0)
    on_all(subtracted)
    return parts


def _solve(factors: SuperLU, known: Floats, new: Floats) -> Floats:
    """Does as `_multiply` with the inverse, whose vectors must be made orthogonal twice."""
    new[:], total = factors.solve(known[-1]), np.zeros(len(known))
    for _ in range(2):
        total += (parts := known @ new)
        new -= parts @ known
    return total


def factorised(matrix: sparse.sparray) -> SuperLU:
    """Returns the LU factors, in an ordering for the symmetric pattern of spectral elements."""
    return splu(sparse.csc_array(matrix), "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})


def _longest_piece(
    step: Callable[[Floats, Floats], Floats],
    shift: float,
    y: Floats,
    span: float,
    tol: float,
    meter: Meter,
) -> tuple[History | None, float]:
    """Returns as much of the span as one subspace gives, or else None and a shorter span."""
    most = int(min(MOST_VECTORS[bool(shift)], len(y), MOST_NUMBERS / len(y)))
    norm, due = np.linalg.norm(y), 2 * TEST_EVERY
    basis, hessenberg = np.empty((most + 1, len(y))), np.zeros((most + 1, most))
    basis[0] = y / norm
    for size in range(1, most + 1):
        meter.spend(len(y), SOLVE_COST if shift else 1.5)
        meter.steps += 1
        hessenberg[:size, size - 1] = step(basis[:size], basis[size])
        hessenberg[size, size - 1] = rest = np.linalg.norm(basis[size])
        basis[size] /= rest + 1e-300
        is_exact = size == len(y) or not rest > 1e-15 * np.abs(hessenberg).max()
        if size < min(due, most) and not is_exact:
            continue
        due += max(TEST_EVERY, int(TEST_SHARE * size))
        reduced = _reduced(hessenberg[:size, :size], shift)
        times, rows = _sampled(reduced, span, LEAST_SAMPLES)
        fewer = size if is_exact else size - 2
        earlier = _sampled(_reduced(hessenberg[:fewer, :fewer], shift), span, LEAST_SAMPLES)[1]
        gaps = np.linalg.norm(rows - np.pad(earlier, ((0, 0), (0, size - fewer))), axis=1)
        # Early errors lie in fast modes, which die out.
        allowed = tol / (times / span).clip(1 / EARLY_SLACK)
        if (good := int(np.cumprod(gaps <= allowed).sum())) == len(times) or is_exact:
            break
    if good <= (LEAST_SAMPLES if shift else 2):
        return None, span / 2**OCTAVES
    times, rows = _densely_sampled(reduced, times[good - 1], allowed[good - 1])
    return History.compressed(times, norm * rows, tol / 10, basis[:size]), span


def _reduced(hessenberg: Floats, shift: float) -> Floats:
    """Returns A in the subspace."""
    return (np.eye(len(hessenberg)) - np.linalg.inv(hessenberg)) / shift if shift else hessenberg


def _densely_sampled(matrix: Floats, span: float, tol: float) -> tuple[Floats, Floats]:
    """A spline through half of the samples is hundreds of times worse than one through all."""
    count = 2 * LEAST_SAMPLES
    while True:
        times, rows = _sampled(matrix, span, count)
        misses = spline_through(times[::2], rows[::2])(times[1::2]) - rows[1::2]
        if count >= MOST_SAMPLES or np.linalg.norm(misses, axis=1).max() < 100 * tol:
            return times, rows
        count *= 2


def _sampled(matrix: Floats, span: float, count: int) -> tuple[Floats, Floats]:
    """Returns times, and the first column of exp(t matrix) at each. Squaring doubles a step."""
    step, times, rows = span / 2**OCTAVES / count, [0.0], [np.eye(len(matrix))[0]]
    with np.errstate(all="ignore"):
        propagator = linalg.expm(step * matrix)
        for octave in range(OCTAVES + 1):
            if octave > 1:
                step, propagator = 2 * step, propagator @ propagator
            for _ in range(count):
                times.append(times[-1] + step)
                rows.append(propagator @ rows[-1])
    return np.array(times), np.nan_to_num(rows, nan=1e100).clip(-1e100, 1e100)
