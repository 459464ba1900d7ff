"""`sample` draws particles from a log density."""

from collections.abc import Callable
from itertools import islice
from typing import Any

import jax
import numpy as np

from driftwell.core import checks
from driftwell.core.arrays import Floats, Rng, Seed, concatenate, generator, slices
from driftwell.core.devices import on_devices
from driftwell.core.errors import SolveError
from driftwell.core.threads import serial_blas
from driftwell.particles.divergences import REVERSE_KL
from driftwell.particles.fields import checked_method
from driftwell.particles.log_density import LogDensity
from driftwell.particles.loop import follow, warn_if_short
from driftwell.particles.particle_flow import ParticleFlow
from driftwell.particles.stein import SVGD
from driftwell.sampling.flattening import PytreeLayout, flattened
from driftwell.sampling.modes import ImproperError, ModeFinder
from driftwell.sampling.posterior import Posterior
from driftwell.sampling.sampler import SamplerReport, chain_count, sampler_states

MOST_DIMENSIONS, MOST_VALUES, MOST_KERNEL_STEPS = 1_000, 10**7, 2_000
# The particles match the averages of this many quantities, the first of each array before the rest.
MOST_MATCHED = 128


def sample(
    log_density: Callable[..., Any],
    init: Any = None,
    n: int | None = None,
    method: SVGD | None = None,
    seed: Seed = 0,
    progress: bool = True,
    *,
    particles: Any = None,
    trajectory: bool = False,
    devices: Any = None,
) -> Posterior:
    """Returns n particles that represent the law with this log density, normalised or not.

    Args:
        log_density: a function of one point, written in `jax.numpy`.
        init: one point, as any pytree of arrays.
        n: None is 256, or the number of `particles`.
        method: None fits a Gaussian to each mode, and corrects its draws by MCMC.
            `SVGD` and `NadarayaWatson` follow their kernel's field alone.
        particles: starting particles in place of `init`, along every leaf's first axis.
        trajectory: whether to keep the particles after every step.
        devices: "all", JAX devices or a mesh, over which the particles are split.

    Warns:
        AccuracyWarning: if the particles have not reached the target.
    """
    if (init is None) == (particles is None):
        raise ValueError("give either init, which is one point, or particles")
    if not callable(log_density):
        raise ValueError(f"log_density must be a function, found {log_density!r:.80}")
    many = init is None
    start, layout = flattened("particles" if many else "init", particles if many else init, many)
    n = (len(start) if many else 256) if n is None else n
    target = target_of(lambda x: log_density(layout.unflatten(x)), layout.dim, n, method)
    rng, shaped = generator(seed), layout.unflatten
    with on_devices(devices):
        return posterior_of(target, layout, shaped, start, n, method, rng, progress, trajectory)


def target_of(log_density: Callable[..., Any], dim: int, n: int, method: SVGD | None) -> LogDensity:
    """Checks the settings, and traces a log density of one flat point."""
    checks.count("the number of parameters", dim, most=MOST_DIMENSIONS)
    if checks.count("n", n, most=MOST_VALUES // dim) <= dim:
        raise ValueError(f"{n} particles cannot spread over {dim} dimensions: use more than {dim}")
    checked_method(log_density, REVERSE_KL, method)
    return LogDensity(log_density, dim, chain_count(n, dim) if method is None else n)


def posterior_of(
    target: LogDensity,
    layout: PytreeLayout,
    shaped: Callable[[Floats], Any],
    start: Floats,
    n: int,
    method: SVGD | None,
    rng: Rng,
    progress: bool,
    trajectory: bool = False,
) -> Posterior:
    """Runs the method. `shaped` turns flat rows into the user's draws, and `layout` names them."""
    try:
        if method is None:
            states = sampler_states(target, start, n, lambda x: _quantities(shaped, x), rng)
        else:
            flow = ParticleFlow(target, method=method)
            states = islice(flow.states(_distinct(target, start, n, rng)), MOST_KERNEL_STEPS)
        with serial_blas():
            run, last = follow(states, progress, trajectory)
    except ImproperError as error:
        raise SolveError(
            f"the density is improper, with no finite mass: nothing holds "
            f"{', '.join(layout.labels()[error.coordinates]):.200} in place. "
            "Add a prior, or remove a redundant parameter"
        ) from None
    kernel_report = SamplerReport(None, "Change the bandwidth, or leave out `method`.")
    size, advice = last.memory if method is None else kernel_report
    warn_if_short(run, advice)
    return Posterior(**vars(run), draws=shaped(run.particles), effective_size=size)


def _distinct(target: LogDensity, start: Floats, n: int, rng: Rng) -> Floats:
    """Returns n distinct particles, since a kernel's field never separates equal ones."""
    if len(np.unique(start, axis=0)) == len(start) == n:
        return start
    finder = ModeFinder(target, chain_count(n, target.dim), rng)
    list(finder.find_first(start))
    return finder.components[0].place(rng.standard_normal((n, target.dim)))


def _quantities(shaped: Callable[[Floats], Any], x: Floats) -> Floats:
    """Returns the columns of the draws at x that thinning matches, a block at a time."""

    def columns(block: Floats) -> Floats:
        leaves = [
            leaf.reshape(len(block), -1)[:, :MOST_MATCHED]
            for leaf in jax.tree.leaves(shaped(block))
        ]
        ranks = np.concatenate([np.arange(leaf.shape[1]) for leaf in leaves])
        return np.concatenate(leaves, axis=1)[:, np.argsort(ranks, kind="stable")[:MOST_MATCHED]]

    return concatenate([columns(x[rows]) for rows in slices(len(x), 1024)])
