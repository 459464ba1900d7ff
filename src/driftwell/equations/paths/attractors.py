"""Finds where an SDE's mass can come to rest, however long it would take to get there.

Newton's method finds the drift's zeros, near and far. Paths from those and from the start then
show the attractors. Each path has its own time step, so the result is a guide and no sample.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from driftwell.core.arrays import Array, Floats, Rng
from driftwell.core.devices import in_blocks
from driftwell.distributions.domains import Domain
from driftwell.equations import diffusion
from driftwell.equations.drift_diffusion import DriftDiffusion
from driftwell.equations.rates import drift_at, slopes_and_drift

# Compiled code takes so many groups of paths, of this size, through so many steps.
GROUPS_AT_ONCE, GROUP_SIZE, STEPS = 4, 32, 300
# A step is about this share of the time in which the coefficients change, and at most that.
USUAL_CHANGE, LARGEST_CHANGE = 0.2, 0.5
# A group runs off if this many paths go this much further in the second half than in the first.
LEAST_RUNAWAYS, RUNAWAY_FACTOR = 4, 1e3
# Newton's method starts from so many points, up to this many widths of the law away.
SEEDS, REACH, NEWTON_STEPS = 256, 1e4, 48
MOST_ZEROS = 24
# With so many zeros in the outer reaches, the wells go on for ever.
MOST_DISTANT_ZEROS = 4
RUNS_OFF = "the equation has no steady law: its mass runs off to infinity"


class Attractors(NamedTuple):
    """Where paths end up.

    Attributes:
        groups: points (GROUP_SIZE, d) from the start, and then from each of the `zeros`.
        runs_off: whether some paths go to infinity. Their groups are left out, but for the first.
    """

    groups: list[Floats]
    zeros: Floats
    runs_off: bool


def attractors_of(equation: DriftDiffusion, rng: Rng) -> Attractors:
    domain = equation.domain
    start = domain.fold(equation.initial.draw(rng, GROUP_SIZE))
    # No step passes a wall that absorbs, which gives a law with no width its scale.
    exits = np.where(domain.absorbs, np.abs(domain.walls[:, None] - start).mean(1), np.inf)
    longest = np.minimum(domain.high - domain.low, np.where(exits > 0, exits, np.inf).min(0))
    noises = rng.standard_normal((STEPS, GROUPS_AT_ONCE * GROUP_SIZE, equation.dim))
    walk = partial(_walked, equation, longest, noises)

    def ends_of(groups: Floats, is_first: bool = True) -> tuple[Floats, Array]:
        middles, ends = in_blocks(walk, groups, GROUPS_AT_ONCE)
        before = np.median(np.abs(middles - groups), 1, keepdims=True)
        is_far = (np.abs(ends - groups) > RUNAWAY_FACTOR * before) & ~domain.wraps & (before > 0)
        is_lost = (is_far | (np.abs(ends) > 1e100)).any(2).sum(1) >= LEAST_RUNAWAYS
        # Paths that set out from beside an unstable point grow as fast, but not for long.
        if is_first and is_lost.any():
            again = np.flatnonzero(is_lost)
            ends[again], is_lost[again] = ends_of(ends[again], False)
        return domain.fold(ends), is_lost

    (first,), (runs_off,) = ends_of(start[None])
    if runs_off:
        return Attractors([start], start[:0], True)
    centre, widths = np.median(first, 0), first.std(0)
    radii = np.geomspace(1, REACH, SEEDS)[:, None]
    region = _reachable(equation, first)
    seeds = region.fold(centre + widths * radii * rng.standard_normal((SEEDS, equation.dim)))
    zeros = _zeros(equation, seeds, widths)
    # Paths from a zero on a wall might never leave it, and no others come there.
    zeros = zeros[
        (np.abs(zeros - region.walls[:, None]) > 1e-3 * widths).all((0, 2)) & region.contains(zeros)
    ]
    distances = np.abs((zeros - centre) / (widths + 1e-300)).max(1, initial=0)
    is_endless = (distances > REACH / 10).sum() > MOST_DISTANT_ZEROS
    zeros = zeros[:0] if is_endless else zeros
    # A well is no steady state if there is a way down, or a plain, beyond its rim.
    ends, lost = ends_of(np.r_[seeds[None, -GROUP_SIZE:], zeros[:, None].repeat(GROUP_SIZE, 1)])
    return Attractors([first, *ends[1:][~lost[1:]]], zeros, bool(is_endless or lost.any()))


def _reachable(equation: DriftDiffusion, x: Floats) -> Domain:
    """Adds a wall at zero where neither noise nor drift passes, as for a price or a population."""
    domain, signs = equation.domain, np.sign(x[0])
    if not equation.diffusion.depends_on_state:
        return domain
    faces = np.where(np.eye(equation.dim)[:, None], 0, x).reshape(-1, equation.dim)
    both = drift_at(equation, 0.0, faces), equation.diffusion.diagonals_at(0.0, faces) + 0 * faces
    drift, noise = (np.einsum("ini->ni", each.reshape(-1, *x.shape)) for each in both)
    is_closed = ((np.sign(x) == signs) & (noise == 0) & (signs * drift >= 0)).all(0) & ~domain.wraps
    low = np.where(is_closed & (signs > 0), domain.low.clip(0), domain.low)
    high = np.where(is_closed & (signs < 0), domain.high.clip(max=0), domain.high)
    return Domain(low, high, np.where(is_closed, "no_flux", domain.boundaries))


def _zeros(equation: DriftDiffusion, x: Floats, widths: Floats) -> Floats:
    """Returns zeros of b - div D. If there are many, it returns some that lie far apart."""
    units, domain = widths + 1e-300, equation.domain
    with np.errstate(all="ignore"):
        for _ in range(NEWTON_STEPS):
            slopes, drift = slopes_and_drift(equation, 0.0, x)
            slopes, drift = np.nan_to_num(slopes * units / units[:, None]), drift / units
            is_sound = np.linalg.slogdet(slopes)[0] != 0
            slopes[~is_sound] = np.eye(len(units))
            step = np.linalg.solve(slopes, drift[:, :, None])[:, :, 0]
            x = domain.fold(np.nan_to_num(x - units * step))
            if not (is_moving := is_sound & ~(np.abs(step).max(1) < 1e-4)).any():
                break
    left, found = x[is_sound & ~is_moving], list[Floats]()
    gaps = np.full(len(left), np.inf)
    while len(found) < MOST_ZEROS and gaps.max(initial=0) > 0.1:
        found.append(left[gaps.argmax()])
        gaps = np.minimum(gaps, np.abs((left - found[-1]) / units).max(1))
    return np.reshape(found, (-1, len(units)))


@jax.jit
def _walked(
    equation: DriftDiffusion, longest: Array, noises: Array, groups: Array
) -> tuple[Array, Array]:
    """Returns where the paths are after half of the steps, and after all of them."""
    x = groups.reshape(-1, equation.dim)

    def coefficients(x: Array) -> tuple[Array, Array]:
        variances = diffusion.diagonals(equation.diffusion(0.0, x))
        return equation.drift(0.0, x), jnp.broadcast_to(jnp.sqrt(2 * variances), x.shape)

    def step(state: tuple[Array, Array], noise: Array) -> tuple[tuple[Array, Array], Array]:
        (x, dt), (drift, spread) = state, coefficients(state[0])
        kick = diffusion.multiply(diffusion.square_root(2 * equation.diffusion(0.0, x)), noise)
        guess = x + dt * drift + jnp.sqrt(dt) * kick
        new = guess + dt / 2 * (equation.drift(0.0, guess) - drift)

        # Each coordinate is moved alone. The products of slopes there and back have no units.
        drifts, spreads = jax.vmap(coefficients)(jnp.where(np.eye(x.shape[1])[:, None], guess, x))
        slopes = jnp.abs(drifts - drift) * dt / (jnp.abs(guess - x).T[:, :, None] + 1e-300)
        move = dt * jnp.abs(drift) + jnp.sqrt(dt) * spread + 1e-300
        changes = [
            jnp.sqrt((slopes * slopes.T).sum(0)),
            jnp.sqrt(dt) * jnp.abs(jnp.einsum("ini->ni", spreads) - spread) / move,
            move / longest,
        ]
        if equation.killing:
            changes += [dt * jnp.abs(equation.killing.on_rows(0.0, x))[:, None]]
        change = jnp.concatenate(changes, 1).max(1, keepdims=True)
        x = jnp.where(change < LARGEST_CHANGE, equation.fold(new), x)
        return (x, dt * jnp.clip(jnp.nan_to_num(USUAL_CHANGE / change, posinf=4), 0.25, 4)), x

    first: tuple[Array, Array] = x, jnp.full((len(x), 1), 1e-20)
    paths = jax.lax.scan(step, first, noises)[1]
    return paths[STEPS // 2].reshape(groups.shape), paths[-1].reshape(groups.shape)
