"""The default sampler: flow to each mode, correct the particles there, and keep the best n."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.particles.kernels import spreads
from driftwell.particles.log_density import LogDensity
from driftwell.particles.loop import State
from driftwell.particles.stein import rough_discrepancy
from driftwell.sampling.chains import Chains, Draws
from driftwell.sampling.climbing import Cloud
from driftwell.sampling.modes import MOST_MODES, ModeFinder
from driftwell.sampling.thinning import representatives

# The draws from which the n are picked give means to about 0.01 standard deviations.
AIMED_SIZE, ENOUGH_SIZE = 10_000, 2_000
WARM_UP_MOVES, FIRST_MOVES, MOST_MOVES = (4, 8), 32, 1_024
KEPT_STATES = 64
# Stein's identity for the mean may miss by this many standard errors.
STEIN_LIMIT = 6.0
# Shares of the draws in necks: above the first those get bumps, and above the second the run fails.
NOTABLE_NECK, HARMFUL_NECK = 0.003, 0.01
MOST_DEEPENINGS = 8
# Draws that have spread this much beyond the modes are taken to be leaving for good.
ESCAPE = 300.0


class Verdict(NamedTuple):
    """The effective sample size behind a state, and why a run fell short if it did."""

    effective_size: float
    shortfall: str | None = None


def chain_count(n: int, dim: int) -> int:
    return 2 * int(np.clip(max(n / 2, 2 * dim), 128, 2_048))


def sampler_states(
    target: LogDensity,
    start: Floats,
    n: int,
    quantities: Callable[[Floats], Floats],
    rng: np.random.Generator,
) -> Iterator[State]:
    """`quantities` gives the columns whose averages and quantiles the n particles must match.

    A state's memory is a `Verdict`.
    """
    size = chain_count(n, target.dim)

    def state(cloud: Cloud, effective_size: float = 0.0) -> State:
        divergence = np.nan_to_num(rough_discrepancy(cloud.x, cloud.score))
        return State(np.resize(cloud.x, (n, target.dim)), divergence, None, Verdict(effective_size))

    finder = ModeFinder(target, size, rng)
    yield from map(state, finder.begin(start))
    yield from map(state, finder.explore(start))

    chains = Chains(target, finder.bumps, size, rng)
    for moves in WARM_UP_MOVES:
        chains.refit(chains.advance(moves, moves))
        yield state(chains.cloud)
    moves = max(FIRST_MOVES, 2 ** int(np.ceil(np.log2(2 * n / size))))
    deepenings = 0
    while True:
        draws = chains.advance(moves, min(moves, max(KEPT_STATES, 4 * n // size)))
        effective_size, unbiased = _judge(draws, chains)
        neck_share, necks = chains.necks(draws)
        deepens = neck_share > NOTABLE_NECK and deepenings < MOST_DEEPENINGS
        wanted = min(max(AIMED_SIZE, 2 * n), 0.6 * draws.x[..., 0].size)
        is_enough = unbiased and effective_size > wanted and moves * size >= AIMED_SIZE
        if (is_enough and not deepens) or moves >= MOST_MOVES:
            break
        yield state(chains.cloud, effective_size)
        chains.refit(draws)
        if deepens:
            chains.bumps += necks
            deepenings += 1
        else:
            moves *= 2 if 2 * effective_size > AIMED_SIZE else 4
            moves = min(moves, max(MOST_MOVES, moves // 4))
    pool = draws.x.reshape(-1, target.dim)
    chosen = Cloud.at(target, pool[representatives(quantities(pool), n, rng)])
    is_mixed = unbiased and effective_size > ENOUGH_SIZE
    shortfall = _shortfall(finder, chains, pool, is_mixed, neck_share)
    yield state(chosen)._replace(
        status="stalled" if shortfall else "converged", memory=Verdict(effective_size, shortfall)
    )


def _shortfall(
    finder: ModeFinder, chains: Chains, pool: Floats, is_mixed: bool, neck_share: float
) -> str | None:
    distances = (np.abs(bump.standardise(pool)).max(1) for bump in finder.bumps)
    if not is_mixed and np.quantile(np.min(list(distances), axis=0), 0.9) > ESCAPE:
        return "They keep spreading: the density may be improper, with no finite mass."
    # Along a curved ridge there is no end of modes, but chains reach them all by themselves.
    if not finder.is_complete and not chains.are_joined():
        return (
            f"The search for modes was still finding new ones, and follows {MOST_MODES} at most: "
            "remove the model's symmetries, by ordering labels or fixing signs."
        )
    if not is_mixed or neck_share > HARMFUL_NECK:
        return "A funnel or a sharp ridge is the usual cause: reparametrise the model, or try NUTS."
    return None


def _judge(draws: Draws, chains: Chains) -> tuple[float, bool]:
    """The least effective sample size, and whether the mean score is zero, as it must be.

    Both come from how much the chains' own averages differ, which also shows chains that are stuck.
    """
    count = draws.x.shape[1]
    z = (draws.x - np.median(draws.x[-1], axis=0)) / spreads(draws.x[-1])
    # Tails are cut, since heavy ones have no variance to compare with.
    z = z.clip(-6, 6)
    sizes = [count * v.var((0, 1)) / (v.mean(0).var(0) + 1e-300) for v in (z, z**2)]
    pulls = draws.score.mean(0)
    misses = np.abs(pulls.mean(0)) > STEIN_LIMIT * pulls.std(0) / np.sqrt(count)
    # Noise in the ratio would make the least of many columns look too small.
    return float(np.min(sizes) * (1 + 3 / np.sqrt(count))), chains.met_boundary or not misses.any()
