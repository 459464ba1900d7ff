"""The default sampler: it finds the modes, runs Markov chains there, and keeps the best n draws."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Floats, Rng
from driftwell.particles.kernels import spreads
from driftwell.particles.log_density import LogDensity, ScoredPoints
from driftwell.particles.loop import State
from driftwell.particles.stein import stein_discrepancy
from driftwell.sampling.chains import Chains
from driftwell.sampling.modes import MOST_MODES, ModeFinder
from driftwell.sampling.thinning import representatives

# The first effective sample size gives means to 0.01 standard deviations. Under the second,
# the run has stalled.
AIMED_SIZE, LEAST_SIZE = 10_000, 2_000
# Short rounds refit the mixture first. Later ones grow, and keep a bounded number of states.
WARM_UP_MOVES, FIRST_MOVES, MOST_MOVES = (4, 8), 32, 1_024
KEPT_STATES = 64
# The mean score may miss zero by this many standard errors.
STEIN_LIMIT = 6.0
# Necks with the first share of the draws get components, and with the second the run has stalled.
NOTABLE_NECK, HARMFUL_NECK = 0.003, 0.01
MOST_NECK_ROUNDS = 8
# Draws this many standard deviations from every mode suggest an improper density.
ESCAPE = 300.0


class SamplerReport(NamedTuple):
    """Holds the effective sample size behind a state, and what to tell the user if it is last."""

    effective_size: float | None = 0.0
    advice: str = "Let the run go on for longer."


def chain_count(n: int, dim: int) -> int:
    return 2 * int(np.clip(max(n / 2, 2 * dim), 128, 2_048))


def sampler_states(
    target: LogDensity, start: Floats, n: int, quantities: Callable[[Floats], Floats], rng: Rng
) -> Iterator[State]:
    """Yields the states of one run, each with a `SamplerReport` as its memory.

    `quantities` maps draws to the columns whose averages and quantiles the n particles must match.
    """
    size = chain_count(n, target.dim)

    def state(points: ScoredPoints, effective_size: float = 0.0) -> State:
        divergence = np.nan_to_num(stein_discrepancy(points.x, points.score, most=256))
        particles = np.resize(points.x, (n, target.dim))
        return State(particles, divergence, None, SamplerReport(effective_size))

    finder = ModeFinder(target, size, rng)
    yield from map(state, finder.find_first(start))
    yield from map(state, finder.find_others(start))

    chains = Chains(target, finder.components, size, rng)
    for moves in WARM_UP_MOVES:
        chains.refit(*_pooled(chains.advance(moves, moves)))
        yield state(chains.points)
    moves, neck_rounds = max(FIRST_MOVES, 2 ** int(np.ceil(np.log2(2 * n / size)))), 0
    while True:
        draws = chains.advance(moves, min(moves, max(KEPT_STATES, 4 * n // size)))
        pool, scores = _pooled(draws)
        effective_size = _effective_size(draws.x)
        # Stein's identity does not hold if the density jumps to zero at a boundary.
        is_unbiased = chains.met_boundary or _has_zero_mean(draws.score)
        neck_share, necks = chains.necks(pool, scores)
        adds_necks = neck_share > NOTABLE_NECK and neck_rounds < MOST_NECK_ROUNDS
        wanted = min(max(AIMED_SIZE, 2 * n), 0.6 * len(pool))
        is_enough = is_unbiased and effective_size > wanted and moves * size >= AIMED_SIZE
        if (is_enough and not adds_necks) or moves >= MOST_MOVES:
            break
        yield state(chains.points, effective_size)
        chains.refit(pool, scores)
        if adds_necks:
            chains.components += necks
            neck_rounds += 1
        else:
            moves = min(moves * (2 if 2 * effective_size > AIMED_SIZE else 4), MOST_MOVES)
    last = state(target(pool[representatives(quantities(pool), n, rng)]), effective_size)
    is_mixed = is_unbiased and effective_size > LEAST_SIZE
    if advice := _advice(finder, chains, pool, is_mixed, neck_share):
        last = last._replace(memory=SamplerReport(effective_size, advice))
    yield last._replace(status="stalled" if advice else "converged")


def _advice(
    finder: ModeFinder, chains: Chains, pool: Floats, is_mixed: bool, neck_share: float
) -> str | None:
    """Says why the run fell short, or returns None if it did not."""
    distances = (np.abs(mode.standardise(pool)).max(1) for mode in finder.components)
    if not is_mixed and np.quantile(np.min(list(distances), axis=0), 0.9) > ESCAPE:
        return "They keep spreading: the density may be improper, with no finite mass."
    # Along a curved ridge there is no end of modes, but chains reach them all by themselves.
    if not finder.is_complete and not chains.are_connected():
        return (
            f"The search for modes was still finding new ones, and follows {MOST_MODES} at most: "
            "remove the model's symmetries, by ordering labels or fixing signs."
        )
    if not is_mixed or neck_share > HARMFUL_NECK:
        return "A funnel or a sharp ridge is the usual cause: reparametrise the model, or try NUTS."
    return None


def _pooled(draws: ScoredPoints) -> tuple[Floats, Floats]:
    return np.concatenate(draws.x), np.concatenate(draws.score)


def _effective_size(x: Floats) -> float:
    """Estimates the least effective sample size of x (moves, chains, d) from the chains' means."""
    # Tails are cut, since heavy ones have no variance to compare with.
    z, chains = ((x - np.median(x[-1], axis=0)) / spreads(x[-1])).clip(-6, 6), x.shape[1]
    sizes = [chains * v.var((0, 1)) / (v.mean(0).var(0) + 1e-300) for v in (z, z**2)]
    # Noise in the ratio would make the least of many columns look too small.
    return float(np.min(sizes) * (1 + 3 / np.sqrt(chains)))


def _has_zero_mean(scores: Floats) -> bool:
    means = scores.mean(0)
    return not (np.abs(means.mean(0)) > STEIN_LIMIT * means.std(0) / np.sqrt(len(means))).any()
