"""Moves one set of samples onto another, and keeps the map."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from driftwell.core import checks
from driftwell.core.arrays import Floats, Seed, generator
from driftwell.core.devices import on_devices
from driftwell.core.files import PathLike
from driftwell.particles import transport_file
from driftwell.particles.divergences import FDivergence, as_divergence
from driftwell.particles.fields import at_points, paired
from driftwell.particles.global_moves import affine_move, sliced_move
from driftwell.particles.kernels import ranked_rows, spreads
from driftwell.particles.local_linear import LocalLinear, require_fittable
from driftwell.particles.loop import Run, State, follow, warn_if_short
from driftwell.particles.moves import AffineMove, Move, applied
from driftwell.particles.narrowing import kernel_moves
from driftwell.particles.two_sample import compare_samples

MOST_COLUMNS = 4_096
MOST_SLICED_STEPS, MOST_KERNEL_STEPS = 60, 200
# A step is fitted on a fresh draw of this many rows, so its cost does not grow with the data.
SLICED_ROWS, KERNEL_ROWS, JUDGED_ROWS = 16_384, 4_096, 16_384


@dataclass(frozen=True, repr=False, eq=False)
class Transport(Run):
    """A fitted map. Call it on new points, of shape (d,) or (n, d)."""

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
        raise ValueError(
            "target must be samples, found a function: for a log density use dw.sample"
        )
    paired(target, kind, method)
    source, target = checks.sample_pair(source=source, target=target)
    checks.count("the number of columns", source.shape[1], most=MOST_COLUMNS)
    if method is not None and method.bandwidth is not None:
        require_fittable(KERNEL_ROWS, source.shape[1])
    with on_devices(devices):
        result = _followed(source, target, kind, method, generator(seed), progress, trajectory)
    warn_if_short(
        result, "A map cannot split identical rows, and misses detail in many dimensions."
    )
    return result


def fitted_transport(
    source: Floats,
    target: Floats,
    divergence: FDivergence,
    method: LocalLinear | None,
    rng: np.random.Generator,
) -> Transport:
    """A transport that is one step of a larger job, which Ctrl-C must end too."""
    result = _followed(source, target, divergence, method, rng)
    if result.status == "interrupted":
        raise KeyboardInterrupt
    return result


def _followed(
    source: Floats,
    target: Floats,
    divergence: FDivergence,
    method: LocalLinear | None,
    rng: np.random.Generator,
    progress: bool = False,
    trajectory: bool = False,
) -> Transport:
    run, last = follow(_states(source, target, divergence, method, rng), progress, trajectory)
    return Transport(**vars(run), moves=last.memory)


def _states(
    source: Floats,
    target: Floats,
    divergence: FDivergence,
    method: LocalLinear | None,
    rng: np.random.Generator,
) -> Iterator[State]:
    """Each state's memory is the whole map so far."""
    centre, units = target[0] + (target - target[0]).mean(0), spreads(target)
    zero = np.zeros_like(units)
    into, out = (
        AffineMove(centre, np.diag(1 / units), zero),
        AffineMove(zero, np.diag(units), centre),
    )
    q, p = into(source), into(target)
    # Draws go by rank, so that the order of the rows does not matter.
    ranks = ranked_rows(q), ranked_rows(p)

    def draw(size: int, rng: np.random.Generator = rng) -> tuple[Floats, Floats]:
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
    pending = proposals()
    while True:
        gap = compare_samples(*draw(JUDGED_ROWS, np.random.default_rng(0)), divergence)
        state = State(out(q), gap.divergence, None, (*moves, out))
        try:
            move = next(pending)
        except StopIteration:
            yield state._replace(status="converged" if gap.are_alike else "stalled")
            return
        yield state
        q, moves = move(q), (*moves, move)
