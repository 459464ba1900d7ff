"""Moves one set of samples onto another, and keeps the map."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np

from driftwell.core import checks
from driftwell.core.arrays import Floats, Rng, Seed, generator
from driftwell.core.devices import on_devices
from driftwell.core.errors import Status
from driftwell.core.files import PathLike
from driftwell.particles import transport_file
from driftwell.particles.divergences import REVERSE_KL, FDivergence, as_divergence
from driftwell.particles.fields import at_points, checked_method
from driftwell.particles.global_moves import affine_move, sliced_move
from driftwell.particles.kernels import ranked_rows, spreads
from driftwell.particles.local_linear import LocalLinear, require_fittable
from driftwell.particles.loop import Run, State, follow, warn_if_short
from driftwell.particles.moves import AffineMove, Move, applied
from driftwell.particles.narrowing import kernel_moves
from driftwell.particles.two_sample import compare_samples

MOST_COLUMNS = 4_096
# Steps end by themselves once only noise is left. These bound a run in which they do not.
MOST_SLICED_STEPS, MOST_KERNEL_STEPS = 60, 200
# A step is fitted on a fresh draw of this many rows, so its cost does not grow with the data.
SLICED_ROWS, KERNEL_ROWS, JUDGED_ROWS = 16_384, 4_096, 16_384


@dataclass(frozen=True, repr=False, eq=False)
class Transport(Run):
    """Holds a fitted map. Call it on new points, of shape (d,) or (n, d).

    It has the attributes of a `Run` too, such as `particles` and `status`.
    """

    moves: tuple[Move, ...]

    def __call__(self, x: Any) -> Floats:
        return at_points(partial(applied, self.moves), x, self.particles.shape[1])

    def save(self, path: PathLike) -> None:
        """Writes numbers and names only. The file replaces `path` whole or not at all."""
        transport_file.write(self, self.moves, path)


def transport(
    source: Any,
    target: Any,
    divergence: str | FDivergence = "reverse_kl",
    method: LocalLinear | None = None,
    seed: Seed = 0,
    progress: bool = True,
    *,
    trajectory: bool = False,
    devices: Any = None,
) -> Transport:
    """Moves the rows of `source` until they cannot be told from those of `target`.

    Args:
        source, target: shapes (n, d) and (m, d).
        divergence: what the kernel steps descend, and what `history` holds.
        method: None matches moments and quantiles first, and then follows the local-linear
            field. A `LocalLinear` follows that field alone.
        trajectory: whether to keep the particles after every step.
        devices: "all", JAX devices or a mesh, over which the particles are split.

    Warns:
        AccuracyWarning: if the two sets can still be told apart.
    """
    kind = as_divergence(divergence)
    if callable(target):
        raise ValueError("target must be samples, found a function: for a density use dw.sample")
    checked_method(target, kind, method)
    source, target = checks.sample_pair(source=source, target=target)
    checks.count("the number of columns", source.shape[1], most=MOST_COLUMNS)
    if method is not None and method.bandwidth is not None:
        require_fittable(KERNEL_ROWS, source.shape[1])
    with on_devices(devices):
        states = _states(source, target, kind, method, generator(seed))
        run, last = follow(states, progress, trajectory)
    warn_if_short(run, "A map cannot split identical rows, and misses detail in many dimensions.")
    return Transport(**vars(run), moves=last.memory)


def fitted_transport(source: Floats, target: Floats, rng: Rng) -> Transport:
    """Fits a transport quietly, as one part of a larger job, which Ctrl-C must end too."""
    run, last = follow(_states(source, target, REVERSE_KL, None, rng), progress=False)
    if run.status == "interrupted":
        raise KeyboardInterrupt
    return Transport(**vars(run), moves=last.memory)


def _states(
    source: Floats, target: Floats, divergence: FDivergence, method: LocalLinear | None, rng: Rng
) -> Iterator[State]:
    """Yields the state after each move, with the whole map so far as its memory."""
    centre, units = target[0] + (target - target[0]).mean(0), spreads(target)
    zero = np.zeros_like(units)
    into = AffineMove(centre, np.diag(1 / units), zero)
    out = AffineMove(zero, np.diag(units), centre)
    q, p = into(source), into(target)
    # Draws go by rank, so that the order of the rows does not matter.
    ranks = ranked_rows(q), ranked_rows(p)

    def draw(size: int, rng: Rng = rng) -> tuple[Floats, Floats]:
        own, other = (rng.permutation(rank)[:size] for rank in ranks)
        return q[own], p[other]

    def proposals() -> Iterator[Move]:
        if method is None:
            yield affine_move(q, p)
            for _ in range(MOST_SLICED_STEPS):
                if (sliced := sliced_move(*draw(SLICED_ROWS), rng)) is None:
                    break
                yield sliced
        rows = partial(draw, KERNEL_ROWS)
        steps = kernel_moves(method or LocalLinear(), divergence, rows, units, rng)
        yield from islice(steps, MOST_KERNEL_STEPS)

    moves: tuple[Move, ...] = (into,)
    for move in chain(proposals(), [None]):
        distance, are_alike = compare_samples(
            *draw(JUDGED_ROWS, np.random.default_rng(0)), divergence
        )
        status: Status = "converged" if are_alike else "stalled"
        yield State(out(q), distance, None if move else status, (*moves, out))
        if move:
            q, moves = move(q), (*moves, move)
