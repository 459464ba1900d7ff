"""The default sampler: flow to each mode, correct the particles there, and keep the best n."""

from collections.abc import Callable, Iterator

import numpy as np

from driftwell.core.arrays import Floats
from driftwell.particles.kernels import spreads
from driftwell.particles.log_density import LogDensity
from driftwell.particles.loop import State
from driftwell.particles.stein import rough_discrepancy
from driftwell.sampling.chains import Chains, Draws
from driftwell.sampling.modes import Cloud, ModeFinder
from driftwell.sampling.thinning import representatives

# The draws from which the n are picked give means to about 0.01 standard deviations.
AIMED_SIZE, ENOUGH_SIZE = 10_000, 2_000
WARM_UP_MOVES, FIRST_MOVES, MOST_MOVES = (4, 8), 32, 1_024
KEPT_STATES = 64
# Stein's identity for the mean may miss by this many standard errors.
STEIN_LIMIT = 6.0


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

    A state's memory is the effective sample size behind it.
    """
    size = chain_count(n, target.dim)

    def state(cloud: Cloud, effective_size: float = 0.0) -> State:
        divergence = np.nan_to_num(rough_discrepancy(cloud.x, cloud.score))
        return State(np.resize(cloud.x, (n, target.dim)), divergence, None, effective_size)

    finder = ModeFinder(target, size, rng)
    yield from map(state, finder.begin(start))
    yield from map(state, finder.explore(np.r_[start[:size], finder.scatter()]))

    chains = Chains(target, finder.bumps, size, rng)
    for moves in WARM_UP_MOVES:
        chains.refit(chains.advance(moves, moves))
        yield state(chains.cloud)
    moves = max(FIRST_MOVES, 2 ** int(np.ceil(np.log2(2 * n / size))))
    while True:
        draws = chains.advance(moves, min(moves, max(KEPT_STATES, 4 * n // size)))
        effective_size, unbiased = _judge(draws, chains)
        wanted = min(max(AIMED_SIZE, 2 * n), 0.6 * draws.x[..., 0].size)
        if (
            unbiased and effective_size > wanted and moves * size >= AIMED_SIZE
        ) or moves >= MOST_MOVES:
            break
        yield state(chains.cloud, effective_size)
        chains.refit(draws)
        moves *= 2 if 2 * effective_size > AIMED_SIZE else 4
        moves = min(moves, max(MOST_MOVES, moves // 4))
    pool = draws.x.reshape(-1, target.dim)
    chosen = Cloud.at(target, pool[representatives(quantities(pool), n, rng)])
    reached = unbiased and effective_size > ENOUGH_SIZE
    yield state(chosen, effective_size)._replace(status="converged" if reached else "stalled")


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
